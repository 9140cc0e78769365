"""The whole path on a real model. It is too small to reason, so replays cover the splitting."""

import json

import pytest

from tests.server.chatting import chat
from tests.servers import Server

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("real"), MODEL, "--default-max-tokens", "16") as server:
        yield server


def ask(server, prompt="What is the capital of France?", **fields):
    return chat(server, prompt, model=MODEL, **{"temperature": 0} | fields)


def test_it_answers_the_same_streamed_and_whole(server):
    whole, streamed = ask(server), ask(server, stream=True)
    assert "Paris" in whole.content and whole.finish == "stop"
    assert (streamed.content, streamed.output_tokens) == (whole.content, whole.output_tokens)
    assert streamed.completion.usage.prompt_tokens_details.cached_tokens > 0
    assert server.openai.models.retrieve(MODEL).context_length == 8192
    assert f"curl {server.url}/v1/chat/completions" in server.log


def test_a_seed_repeats_and_choices_differ(server):
    def stories():
        reply = ask(server, "Tell a story.", temperature=1.5, seed=7, n=2, max_tokens=8)
        return [choice.message.content for choice in reply.completion.choices]

    first = stories()
    assert first == stories() and first[0] != first[1]


def test_length_controls_and_bias_take_effect(server):
    assert ask(server).output_tokens < 12
    assert ask(server, ignore_eos=True).output_tokens == 16
    assert ask(server, min_tokens=12).output_tokens >= 12
    assert ask(server, logit_bias={"49": 100}, max_tokens=3).content == "AAA"


def test_logprobs_cover_exactly_the_content(server, stream):
    reply = ask(server, stream=stream, logprobs=True, top_logprobs=2)
    entries = reply.completion.choices[0].logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == reply.content
    for entry in entries:
        best, second = entry.top_logprobs
        assert entry.token == best.token and 0 >= entry.logprob > second.logprob


def test_a_schema_is_enforced(server, stream):
    cities = {"enum": ["Lyon", "Nice"]}
    schema = {"properties": {"city": cities}, "required": ["city"], "additionalProperties": False}
    wanted = {"type": "json_schema", "json_schema": {"schema": {"type": "object"} | schema}}
    reply = ask(server, stream=stream, response_format=wanted, max_tokens=40)
    assert json.loads(reply.content) in ({"city": "Lyon"}, {"city": "Nice"})
