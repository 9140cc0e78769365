"""Both TensorRT-LLM engines behind the real ensemble and frontend, with stand-ins for the GPU."""

import asyncio
import json
import shutil

import openai
import pytest

from tests import assets
from tests.engines import test_attach
from tests.engines.inflight import journal, write_backend_model
from tests.engines.rigs import DOUBLES, scripted_model
from tests.servers import Server, wait_until
from thinksplit.cli import main

STREAMS = 256
SCRIPTS = {
    **{f"Number {n}?": f"<think>\nIt was {n}.\n</think>\n\nSo {n}!" for n in range(STREAMS)},
    "Cold?": '<think>\nSnow is frozen water, after all.\n</think>\n\n{"cold": true}',
}

each_engine = pytest.mark.parametrize("engine", ["relay", "llm_api"])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    markers = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    vocabulary = assets.with_markers("smollm2", added=markers)
    model = scripted_model(folder / "model", SCRIPTS, vocabulary, vocab_size=49152 + 64)
    (model / "chat_template.jinja").write_text(assets.template("qwen3"))

    repository = folder / "repository"
    write_backend_model(repository / "tensorrt_llm", model, max_batch_size=STREAMS)
    test_attach.run(repository, "--served-model-name", "relay")
    flags = ["--name", "llm_api", "--served-model-name", "llm_api", "--engine", "tensorrt_llm"]
    assert main(["init", str(model), str(repository), *flags]) == 0
    # A model's version folder is on its Python's path.
    beside_the_step = repository / "llm_api_tensorrt_llm" / "1"
    shutil.copytree(DOUBLES / "tensorrt_llm", beside_the_step / "tensorrt_llm")
    shutil.copy(DOUBLES / "parrot.py", beside_the_step)
    return repository


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository.parent, "--model-repository", repository) as server:
        yield server
    assert server.process.returncode == 0, server.log
    assert "Traceback" not in server.log


def request(engine, question, **fields):
    return {"model": engine, "messages": [{"role": "user", "content": question}], **fields}


@each_engine
def test_256_streams_are_split_and_do_not_mix(server, engine):
    async def ask(client, number):
        asked = request(engine, f"Number {number}?", temperature=0, stream=True)
        choices = [each.choices[0] async for each in await client.chat.completions.create(**asked)]
        texts = [
            "".join(getattr(choice.delta, field, None) or "" for choice in choices)
            for field in ("reasoning_content", "content")
        ]
        return *texts, choices[-1].finish_reason

    async def ask_all():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            client.max_retries = 0
            return await asyncio.gather(*(ask(client, number) for number in range(STREAMS)))

    assert asyncio.run(ask_all()) == [(f"It was {n}.", f"So {n}!", "stop") for n in range(STREAMS)]


def test_256_relayed_streams_run_at_once_and_all_stop_on_disconnect(server, repository):
    def cancelled():
        return sum(each["ending"] == "cancelled" for each in journal(repository / "tensorrt_llm"))

    async def start(client):
        asked = request("relay", "Cold?", temperature=0, stream=True, max_tokens=90_000)
        stream = await client.chat.completions.create(**asked, extra_body={"ignore_eos": True})
        while not getattr((await anext(stream)).choices[0].delta, "reasoning_content", None):
            pass
        return stream

    async def start_all_then_leave():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="none") as client:
            client.max_retries = 0
            for stream in await asyncio.gather(*(start(client) for _ in range(STREAMS))):
                await stream.close()

    before = cancelled()
    asyncio.run(start_all_then_leave())
    wait_until(lambda: cancelled() - before == STREAMS, seconds=120)


@each_engine
def test_a_budget_and_a_schema_take_their_legs(server, engine):
    schema = {"type": "object", "properties": {"cold": {"type": "boolean"}}, "required": ["cold"]}
    answer = server.openai.chat.completions.create(
        **request(engine, "Cold?", temperature=0),
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
        extra_body={"thinking_token_budget": 5},
    )
    (choice,) = answer.choices
    assert choice.message.reasoning_content.startswith("Snow")
    assert "after all" not in choice.message.reasoning_content
    assert (json.loads(choice.message.content), choice.finish_reason) == ({"cold": True}, "stop")


@each_engine
def test_a_field_that_would_be_ignored_is_a_400_but_a_neutral_one_is_not(server, engine):
    create = server.openai.chat.completions.create
    with pytest.raises(openai.BadRequestError, match="min_p"):
        create(**request(engine, "Cold?"), extra_body={"min_p": 0.1})
    answer = create(**request(engine, "Cold?", presence_penalty=0.0), extra_body={"min_p": 0.0})
    assert answer.choices[0].finish_reason == "stop"
