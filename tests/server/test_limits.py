"""Bad and oversized requests get a 4xx that names the cause, before any stream opens."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from tests.server.chatting import body, chat, post, user
from tests.server.recordings import TOOLS
from thinksplit.frontend.app import APIS


def nested(depth):
    return json.loads('{"items":' * depth + "{}" + "}" * depth)


def tool(name="t", **function):
    return {"type": "function", "function": {"name": name} | function}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}


BAD_FIELDS = [
    ({"messages": []}, "messages"),
    ({"messages": [{"role": "wizard", "content": "Hi"}]}, "messages.0.role"),
    ({"messages": [user([{"type": "image_url", "image_url": {}}])]}, "image_url"),
    ({"messages": [user("Hi")] * 4097}, "4096 messages"),
    ({"messages": [{"role": "assistant", "tool_calls": [tool()] * 4097}]}, "as many calls"),
    ({"max_tokens": 0}, "max_tokens"),
    ({"temperature": -1}, "temperature"),
    ({"top_p": 1.5}, "top_p"),
    ({"n": 129}, "n: "),
    ({"n": 128, "messages": [user("a " * 2**18)]}, "128 choices"),
    ({"min_tokens": 9, "max_tokens": 8}, "min_tokens"),
    ({"logit_bias": {"word": 1}}, "logit_bias"),
    ({"logit_bias": {"99999999": 1}}, "logit_bias"),
    ({"logit_bias": {"5": "much"}}, "logit_bias"),
    ({"logprobs": True}, "logprobs"),
    ({"reasoning_format": "loud"}, "reasoning_format"),
    ({"reasoning_effort": "heroic"}, "reasoning_effort"),
    ({"thinking_token_budget": -2}, "thinking_token_budget"),
    ({"stop": ["x"] * 1000}, "stop"),
    ({"stop": "x" * 100_000}, "stop"),
    ({"tools": [{"type": "function"}]}, "tools"),
    ({"tools": [tool(f"t{n}") for n in range(5000)]}, "tools"),
    ({"tools": [tool(description="x" * 9 * 2**20)]}, "tools"),
    ({"tools": [tool(parameters=nested(200))]}, "nested"),
    ({"tools": [tool(parameters={"maximum": 10**30})]}, "64 bits"),
    ({"tool_choice": "required"}, "tool_choice"),
    ({"tools": TOOLS, "tool_choice": tool("other")}, "other"),
    ({"response_format": {"type": "json_schema"}}, "schema"),
    ({"response_format": schema_format({"type": "wish"})}, "schema"),
    ({"response_format": schema_format({"$ref": "other.json"})}, "$ref"),
    ({"response_format": schema_format({"pattern": f"a{{{10**20}}}"})}, "schema"),
    ({"chat_template": "{{ 1 }}"}, "chat_template"),
    ({"chat_template_kwargs": {"messages": []}}, "messages"),
    ({"lora_request": {"name": "x"}}, "lora_request"),
]


@pytest.mark.parametrize(("fields", "named"), BAD_FIELDS, ids=[name for _, name in BAD_FIELDS])
def test_a_bad_field_is_named(server, stream, fields, named):
    response = post(server, stream=stream, **fields)
    assert response.status_code == 400
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    assert error["type"] == "invalid_request_error" and named in error["message"]


@pytest.mark.parametrize(
    ("content", "status", "named"),
    [
        (b"", 400, "JSON"),
        (b"[]", 400, "JSON object"),
        (b'{"model": "\xff"}', 400, "JSON"),
        (json.dumps(body("\ud800")).encode()[:-1], 400, "JSON"),
        (b'{"x": ' + b"[" * 100_000, 400, "nested"),
        (b'{"model": "hybrid", "x": [' + b"[]," * 2_000_000 + b"0]}", 400, "commas and brackets"),
        (json.dumps(body("<" * 1_000_001)).encode(), 400, "commas and brackets"),
        (
            b'{"model": "hybrid", "x": "' + rb"\u003c" * 1_000_001 + b'"}',
            400,
            "commas and brackets",
        ),
        (b" " * (64 * 2**20 + 1), 413, "--http-max-input-size"),
    ],
    ids=range(9),
)
def test_a_bad_body_is_named(server, content, status, named):
    for sent in (content, iter([content])):  # With a length, and chunked.
        response = server.http.post("/v1/chat/completions", content=sent)
        assert response.status_code == status and named in response.json()["error"]["message"]


@pytest.mark.parametrize("words", [263_000, 5_000_000])
def test_a_prompt_over_the_context_has_openais_code(server, words):
    response = post(server, " a" * words, stream=True)
    assert response.status_code == 400
    assert response.json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("chat/completions", {"messages": [0] * 99, "stop": [0] * 99, "tools": [0] * 99}),
        ("chat/completions", {"messages": [user([0] * 99) | {"tool_calls": [0] * 99}]}),
        ("completions", {"prompt": [{}] * 99, "logit_bias": {str(n): [] for n in range(99)}}),
        ("responses", {"input": [0] * 99, "tools": [0] * 99, "include": [0] * 99}),
        ("responses", {"input": [dict.fromkeys(["content", "summary", "output"], [0] * 99)]}),
    ],
)
def test_a_list_is_refused_at_its_first_bad_member(path, fields):
    with pytest.raises(ValidationError) as refusal:
        APIS[f"/v1/{path}"].model_validate(fields)
    assert refusal.value.error_count() < 10


def test_the_items_of_a_response_are_limited(server):
    items = [user("Hi")] + [{"role": "assistant", "content": "a"}] * 16_383
    for sent, status in ((items, 200), ([*items, user("And?")], 400)):
        response = server.http.post("/v1/responses", json={"model": "hybrid", "input": sent})
        assert response.status_code == status
    assert "16384 items" in response.text


def test_checking_many_forced_tools_holds_up_nobody_and_still_refuses_in_time(server):
    schema = {"properties": {f"p{n}": {"type": "string"} for n in range(20)}}
    tools = [tool(f"t{n}", parameters=schema) for n in range(150)]
    tools.append(tool(parameters={"properties": 7}))
    waits = []
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(post, server, stream=True, tools=tools, tool_choice="required")
        while not slow.done():
            started = time.monotonic()
            assert post(server, max_tokens=1).is_success
            waits.append(time.monotonic() - started)
    assert slow.result().status_code == 400
    assert max(waits) < sum(waits) / 2


def test_max_tokens_is_clamped_to_what_fits(server):
    reply = chat(server, " a" * 262_100 + "[counting]", max_tokens=10**12)
    assert (reply.finish, reply.completion.usage.total_tokens) == ("length", 262_144)


def test_a_recursive_schema_is_accepted(server):
    schema = {"type": "object", "properties": {"port": {"type": "string"}, "next": {"$ref": "#"}}}
    assert chat(server, "[json]", response_format=schema_format(schema)).finish == "stop"


@pytest.mark.parametrize("target", ["#/nowhere", "#/title", "#/required", "#/required/x", "#"])
def test_a_reference_that_leads_to_no_schema_is_refused(server, target):
    schema = {"title": "Port", "required": ["port"], "$ref": target}
    assert post(server, "[json]", response_format=schema_format(schema)).status_code == 400
