"""Bad and oversized requests get a 4xx that names the cause, before any stream opens."""

import json

import pytest

from tests.server.chatting import body, chat, post, user
from tests.server.recordings import TOOLS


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
    ({"max_tokens": 0}, "max_tokens"),
    ({"temperature": -1}, "temperature"),
    ({"top_p": 1.5}, "top_p"),
    ({"n": 129}, "n: "),
    ({"min_tokens": 9, "max_tokens": 8}, "min_tokens"),
    ({"logit_bias": {"word": 1}}, "logit_bias"),
    ({"logit_bias": {"99999999": 1}}, "logit_bias"),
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
    ({"chat_template": "{{ 1 }}"}, "chat_template"),
    ({"chat_template_kwargs": {"messages": []}}, "messages"),
    ({"lora_request": {"name": "x"}}, "LoRA"),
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
        (json.dumps(body("\ud800")).encode(), 400, "JSON"),
        (b"[" * 100_000, 400, "nested"),
        (b'{"x": [' + b"[]," * 2_000_000 + b"0]}", 400, "commas and brackets"),
        (b" " * (64 * 2**20 + 1), 413, "--http-max-input-size"),
    ],
    ids=range(7),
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


def test_max_tokens_is_clamped_to_what_fits(server):
    reply = chat(server, " a" * 262_100 + "[counting]", max_tokens=10**12)
    assert (reply.finish, reply.completion.usage.total_tokens) == ("length", 262_144)


def test_a_recursive_schema_is_accepted(server):
    schema = {"type": "object", "properties": {"port": {"type": "string"}, "next": {"$ref": "#"}}}
    assert chat(server, "[json]", response_format=schema_format(schema)).finish == "stop"
