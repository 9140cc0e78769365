from types import SimpleNamespace

import openai
import pytest
from openai.types import Completion

from tests.server.chatting import sse_data
from tests.server.recordings import CALL, THOUGHT
from thinksplit.frontend.apis.completions import CompletionRequest
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Update
from thinksplit.split.events import Content, Finish

# The client marks the whole route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

RAW = f"<think>\n{THOUGHT}\n</think>\n\n391"
JSON = '{"port": "Oban"}'


def complete(server, prompt="Hi", *, stream=False, model="hybrid", **fields):
    if stream:
        fields["stream_options"] = {"include_usage": True}
    answer = server.openai.completions.create(
        model=model, prompt=prompt, stream=stream, extra_body=fields
    )
    chunks = list(answer) if stream else [answer]
    texts, finishes = {}, {}
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        assert finishes.get(choice.index) is None
        texts[choice.index] = texts.get(choice.index, "") + choice.text
        finishes[choice.index] = choice.finish_reason
    return SimpleNamespace(
        choices=[(texts[index], finishes[index]) for index in range(len(texts))],
        usage=chunks[-1].usage,
    )


def post(server, **fields):
    return server.http.post("/v1/completions", json={"model": "hybrid", "prompt": "Hi"} | fields)


def test_text_goes_in_and_out_untouched(server, stream):
    reply = complete(server, "<|im_start|>Hi", stream=stream)
    assert reply.choices == [(RAW, "stop")]
    assert reply.usage.prompt_tokens == 2  # No template, and the control token is one token.
    assert reply.usage.total_tokens == 2 + reply.usage.completion_tokens
    (call,) = complete(server, "[call]", stream=stream).choices
    assert call == (f"<think>\nAsk the table.\n</think>\n\n{CALL % 'Oban'}", "stop")


def test_no_marker_is_added_where_the_prompt_opened_the_block(server, stream):
    reply = complete(server, "<|im_start|>assistant\n<think>\n", model="opened", stream=stream)
    assert reply.choices == [(RAW.removeprefix("<think>\n"), "stop")]


def test_the_shapes_are_openais(server):
    whole = Completion.model_validate_json(post(server).text, strict=True)
    assert whole.id.startswith("cmpl-")
    lines = post(server, model="slow", stream=True).text.split("\n")
    assert [line for line in lines if line][-1] == "data: [DONE]"
    chunks = sse_data(lines)
    assert len(chunks) > 1 and len({chunk["id"] for chunk in chunks}) == 1
    assert all(chunk["object"] == "text_completion" and "usage" not in chunk for chunk in chunks)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == whole.choices[0].text


def test_max_tokens(server, stream):
    reply = complete(server, "[long thought]", stream=stream, max_tokens=5)
    assert reply.choices == [("<think>\nstep 0", "length")]
    assert reply.usage.completion_tokens == 5


def test_a_stop_string_applies_anywhere(server, stream):
    reply = complete(server, stream=stream, stop=[" times", "never"])
    assert reply.choices == [("<think>\nSeventeen", "stop")]
    reply = complete(server, stream=stream, stop="</think>")
    assert reply.choices == [(f"<think>\n{THOUGHT}\n", "stop")]


def test_choices_run_prompt_by_prompt_and_each_echoes_its_own(server, stream):
    prompts = ["Hi", "[bare json]"]
    reply = complete(server, prompts, stream=stream, n=2, best_of=2, echo=True)
    assert reply.choices == [("Hi" + RAW, "stop")] * 2 + [("[bare json]" + JSON, "stop")] * 2
    singles = [complete(server, prompt).usage for prompt in prompts]
    assert reply.usage.prompt_tokens == sum(usage.prompt_tokens for usage in singles)
    assert reply.usage.completion_tokens == 2 * sum(usage.completion_tokens for usage in singles)


def test_ignore_eos_runs_to_the_limit(server, stream):
    reply = complete(server, "[bare json]", stream=stream, ignore_eos=True, max_tokens=40)
    assert (reply.usage.completion_tokens, reply.choices[0][1]) == (40, "length")


def test_a_format_binds(server, stream):
    fields = {"stream": stream, "response_format": {"type": "json_object"}}
    assert complete(server, "[bare json]", **fields).choices == [(JSON, "stop")]


def test_an_engine_failure_is_an_error(server, stream):
    with pytest.raises(openai.APIError, match="engine failure"):
        complete(server, "[failure]", stream=stream)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"prompt": None}, "prompt"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [9707, 11], "echo": True}, "token ids"),
        ({"prompt": [[9707], [10**6]]}, "token ids"),
        ({"suffix": "}"}, "suffix"),
        ({"best_of": 3}, "best_of"),
        ({"echo": True, "logprobs": 1}, "echo"),
        ({"prompt": ["a", "b"], "n": 65}, "limit of 128"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": 3}, "temperature"),
        ({"logprobs": 0}, "logprobs is not supported by the replay engine"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name_before_the_stream(server, fields, named):
    answer = post(server, stream=True, **fields)
    assert answer.status_code == 400
    assert named in answer.json()["error"]["message"]


def test_logprobs_have_the_legacy_shape_and_offsets_run_across_chunks():
    """Straight through the writer, since the replay engine has no probabilities."""
    best = [{"token": "No", "logprob": -0.1}]
    yes, sir = ({"token": text, "logprob": -3.0, "top_logprobs": best} for text in ("Yes", " sir"))
    writer = CompletionRequest(prompt="Hi", logprobs=1).writer("m", FrontendSettings())
    lines = writer.write(0, Update([Content("Yes")], [yes]))
    lines += writer.write(0, Update([Content(" sir"), Finish("stop", 3, 0)], [sir]))
    _, last = sse_data(lines.decode().split("\n"))
    assert Completion.model_validate(last, strict=True).choices[0].logprobs.model_dump() == {
        "tokens": [" sir"],
        "token_logprobs": [-3.0],
        "top_logprobs": [{"No": -0.1, " sir": -3.0}],
        "text_offset": [3],
    }
