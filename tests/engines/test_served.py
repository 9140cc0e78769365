"""Both TensorRT-LLM engines behind the real ensemble and frontend, with stand-ins for the GPU."""

import asyncio
import json
import re

import openai
import pytest

from tests.engines import test_attach
from tests.engines.inflight import journal, write_backend_model
from tests.engines.rigs import reasoning_model, write_stand_in_ensemble
from tests.monitoring import QUERIES
from tests.server.recordings import TOOLS
from tests.servers import Server, wait_until
from thinksplit.frontend.run_response import IGNORED_FIELDS_HEADER, UNENFORCED_HEADER

STREAMS = 256
SCRIPTS = {
    **{f"Number {n}?": f"<think>\nIt was {n}.\n</think>\n\nSo {n}!" for n in range(STREAMS)},
    "Cold?": '<think>\nSnow is frozen water, after all.\n</think>\n\n{"cold": true}',
    "Tides?": '<think>\nLook it up.\n</think>\n\n<tool_call>\n{"name": "tide_times"}\n</tool_call>',
}

each_engine = pytest.mark.parametrize("engine", ["relay", "llm_api"])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model = reasoning_model(folder / "model", SCRIPTS)
    repository = folder / "repository"
    write_backend_model(repository / "tensorrt_llm", model, max_batch_size=STREAMS)
    test_attach.run(repository, "--served-model-name", "relay")
    write_stand_in_ensemble(repository, model, "llm_api")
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


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("engine", "ignored"), [("relay", "min_p"), ("llm_api", "min_p, presence_penalty, seed")]
)
def test_fields_that_are_ignored_are_named_in_a_header(server, engine, ignored, stream):
    def header(**fields):
        asked = request(engine, "Cold?", stream=stream, n=2, **fields)
        response = server.http.post("/v1/chat/completions", json=asked)
        assert response.status_code == 200 and '"finish_reason":"stop"' in response.text
        return response.headers.get(IGNORED_FIELDS_HEADER)

    assert header(seed=7, presence_penalty=1.5, min_p=0.1) == ignored
    assert header(presence_penalty=0.0, min_p=0.0) is None
    assert header(seed=7, min_p=0.1, temperature=0) is None


@pytest.mark.parametrize("api", ["chat/completions", "completions", "responses"])
def test_one_tenant_cannot_confirm_the_prompt_of_another(server, api):
    text = f"{api} " * 40 + "Cold?"
    asked = {
        "chat/completions": request("llm_api", text, max_tokens=2),
        "completions": {"model": "llm_api", "prompt": text, "max_tokens": 2},
        "responses": {"model": "llm_api", "input": text, "max_output_tokens": 16},
    }[api]

    def cached_tokens(salt):
        usage = server.http.post(f"/v1/{api}", json=asked | {"cache_salt": salt}).json()["usage"]
        details = usage.get("prompt_tokens_details") or usage["input_tokens_details"]
        return details["cached_tokens"]

    assert [cached_tokens(salt) for salt in ("first", "second", None)] == [0, 0, 0]
    assert cached_tokens("first") > 0


@pytest.mark.parametrize(
    ("engine", "salt"),
    [("relay", "first"), ("llm_api", ""), ("llm_api", "é" * 129), ("llm_api", 5)],
)
def test_a_salt_that_would_isolate_nothing_is_refused(server, engine, salt):
    with pytest.raises(openai.BadRequestError, match="cache_salt"):
        server.openai.chat.completions.create(
            **request(engine, "Cold?"), extra_body={"cache_salt": salt}
        )


@each_engine
def test_under_tool_choice_none_the_tools_stay_and_the_opener_is_banned(server, engine):
    def ask(choice):
        asked = request(engine, "Tides?", temperature=0, max_tokens=40, tools=TOOLS)
        return server.openai.chat.completions.create(**asked, tool_choice=choice)

    free, kept = ask("auto"), ask("none")
    assert free.choices[0].finish_reason == "tool_calls"
    assert kept.usage.prompt_tokens == free.usage.prompt_tokens
    assert kept.choices[0].message.reasoning_content == "Look it up."
    assert "<tool_call>" not in kept.choices[0].message.content


def tide_tool(strict, **port):
    schema = {"properties": {"port": {"enum": ["Oban"], **port}}, "required": ["port"]}
    return {"name": "tide_times", "parameters": schema, "strict": strict}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("engine", "strict", "is_held", "unenforced"),
    [
        ("llm_api", True, True, "tide_times#/properties/port/not"),
        ("llm_api", False, False, None),
        ("relay", True, False, "tide_times#"),
    ],
)
def test_a_strict_call_is_held_where_the_engine_can(
    server, stream, engine, strict, is_held, unenforced
):
    tools = [{"type": "function", "function": tide_tool(strict, **{"not": {"const": "Wick"}})}]
    asked = request(engine, "Tides?", temperature=0, tools=tools, stream=stream, max_tokens=60)
    response = server.http.post("/v1/chat/completions", json=asked)
    assert "Look" in response.text and '"finish_reason":"tool_calls"' in response.text
    assert ("port" in response.text, response.headers.get(UNENFORCED_HEADER)) == (
        is_held,
        unenforced,
    )


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_in_both_apis(server, mode):
    functions = [tide_tool(False), {"name": "ring"}]
    tools = [{"type": "function", "function": each} for each in functions]
    fields = {"temperature": 0, "parallel_tool_calls": False}
    chat = server.openai.chat.completions.create(
        **request("llm_api", "Tides?", tools=tools, **fields),
        tool_choice={"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools[1:]}},
    )
    flat = [{"type": "function"} | each for each in functions]
    choice = {"type": "allowed_tools", "mode": mode, "tools": flat[1:]}
    response = server.openai.responses.create(
        model="llm_api", input="Tides?", tools=flat, tool_choice=choice, **fields
    )
    assert chat.choices[0].message.tool_calls[0].function.name == response.output[-1].name == "ring"
    assert response.tool_choice.mode == mode


def test_a_strict_tool_of_the_responses_api_is_held(server):
    tools = [{"type": "function"} | tide_tool(True)]
    response = server.openai.responses.create(
        model="llm_api", input="Tides?", tools=tools, temperature=0, parallel_tool_calls=False
    )
    assert json.loads(response.output[-1].arguments) == {"port": "Oban"}


YES, GRAMMAR = {"const": "yes"}, 'root ::= "y" "es"'


@pytest.mark.parametrize(
    ("fields", "content"),
    [
        ({"guided_json": YES}, '"yes"'),
        ({"guided_json": json.dumps(YES)}, '"yes"'),
        ({"guided_regex": "y[e]s"}, "yes"),
        ({"guided_choice": ["(1.5 + 1)?"]}, "(1.5 + 1)?"),
        ({"guided_grammar": GRAMMAR}, "yes"),
        (
            {"structured_outputs": {"json": YES}, "response_format": {"type": "json_object"}},
            '"yes"',
        ),
        ({"structured_outputs": {"choice": ["yes"]}}, "yes"),
        ({"response_format": {"type": "json", "schema": YES}}, '"yes"'),
        ({"response_format": {"type": "json_schema", "json_schema": YES}}, '"yes"'),
        ({"response_format": {"type": "regex", "regex": "yes"}}, "yes"),
        ({"response_format": {"type": "ebnf", "ebnf": GRAMMAR}}, "yes"),
    ],
)
def test_each_spelling_of_a_guide_binds_after_the_reasoning(server, fields, content):
    asked = request("llm_api", "Number 7?", temperature=0, **fields)
    message = server.http.post("/v1/chat/completions", json=asked).json()["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("It was 7.", content)


@pytest.mark.parametrize("field", ["guided_json", "guided_regex", "guided_grammar"])
def test_a_bad_guide_is_named_as_it_was_spelled(server, field):
    answer = server.http.post("/v1/chat/completions", json=request("llm_api", "Hi", **{field: "("}))
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, field), answer.text


def test_anthropics_usage_counts_cached_tokens_apart(server):
    asked = request("llm_api", "Tell me more. " * 30 + "Cold?", temperature=0)
    first, second = (server.http.post("/v1/messages", json=asked).json()["usage"] for _ in "12")
    assert first["cache_read_input_tokens"] == 0 < second["cache_read_input_tokens"]
    assert first["input_tokens"] == second["input_tokens"] + second["cache_read_input_tokens"]


def test_every_metric_label_and_value_that_alerts_and_the_dashboard_name_exists(server):
    wait_until(lambda: server.metric("thinksplit_kv_cache_use_ratio", served_name="llm_api") == 0)
    published = server.http.get("/metrics").text
    for query in QUERIES:
        for name in re.findall(r"thinksplit_\w+", query):
            series = "\n".join(re.findall(rf"^{name}{{.*", published, re.MULTILINE))
            assert series, name
            grouped = ", ".join(re.findall(r"by \((.*?)\)", query)).split(", ")
            for label in set(grouped) - {"", "job", "instance"}:  # Prometheus adds those two.
                assert f'{label}="' in series, (name, label)
            for selector in re.findall(rf"{name}{{(.*?)}}", query):
                for label, values in re.findall(r'(\w+)[=!~]+"([^$]*?)"', selector):
                    for value in values.split("|"):
                        assert re.search(f'{label}="{value}"', series), (name, label, value)


def test_the_use_of_the_kv_cache_follows_the_live_requests(server):
    def use():
        return server.metric("thinksplit_kv_cache_use_ratio", model="llm_api_ensemble")

    asked = request("llm_api", "Cold?", stream=True, max_tokens=20_000, ignore_eos=True)
    with server.http.stream("POST", "/v1/chat/completions", json=asked):
        assert wait_until(use) < 1
        assert server.metric("thinksplit_running_streams", served_name="llm_api") == 1
    wait_until(lambda: use() == 0)
    assert server.http.get("/metrics").text.count("\nthinksplit_kv_cache_use_ratio{") == 1
