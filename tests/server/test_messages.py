"""`/v1/messages` through the `anthropic` package, whose own accumulator adds the streams up."""

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent

from tests.server.chatting import chat, sse_data, user
from tests.server.recordings import LONG_THOUGHT, THOUGHT, TIDE_TIMES, TOOLS

TIDES = {
    "name": "tide_times",
    "description": TIDE_TIMES["description"],
    "input_schema": TIDE_TIMES["parameters"],
}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)


@pytest.fixture(scope="module")
def client(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


def ask(client, prompt="What is 17 * 23?", stream=False, **fields):
    messages = [user(prompt)] if isinstance(prompt, str) else prompt
    request = {"model": "hybrid", "max_tokens": 4096, "messages": messages, "extra_body": fields}
    if not stream:
        answer = client.messages.with_raw_response.create(**request)
        return Message.model_validate_json(answer.http_response.text, strict=True)
    with client.messages.stream(**request) as events:
        return events.get_final_message()


def said(message):
    fields = {"thinking": "thinking", "text": "text", "tool_use": "input"}
    return [getattr(block, fields[block.type]) for block in message.content]


def post(server, prompt="Hi", **fields):
    body = {"model": "hybrid", "messages": [user(prompt)]} | fields
    return server.http.post("/v1/messages?beta=true", json=body)


def assistant(content):
    return {"role": "assistant", "content": content}


def test_thinking_comes_before_the_text_and_usage_is_that_of_chat(server, client, stream):
    message, same = ask(client, stream=stream), chat(server)
    assert said(message) == [THOUGHT, "391"]
    assert (message.stop_reason, message.stop_sequence) == ("end_turn", None)
    usage = message.usage
    assert (usage.input_tokens, usage.output_tokens) == (
        same.completion.usage.prompt_tokens,
        same.output_tokens,
    )
    assert usage.output_tokens_details.thinking_tokens == same.reasoning_tokens
    counted = client.messages.count_tokens(model="hybrid", messages=[user("What is 17 * 23?")])
    assert counted.input_tokens == usage.input_tokens


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_a_tool_loop_hands_the_thinking_back(client, stream, display):
    fields = {"tools": [TIDES, SEARCH], "thinking": {"type": "adaptive", "display": display}}
    first = ask(client, "[call]", stream, **fields)
    shown = "Ask the table." if display == "summarized" else ""
    assert (said(first), first.stop_reason) == ([shown, {"port": "Oban"}], "tool_use")
    result = {"type": "tool_result", "tool_use_id": first.content[1].id, "content": "06:10"}
    second = ask(
        client, [user("[call]"), assistant(first.content), user([result])], stream, **fields
    )
    assert (said(second)[-1], second.stop_reason) == ("At 06:10.", "end_turn")


def test_each_event_is_valid_and_blocks_follow_each_other(server):
    answer = post(server, "[calls]", tools=[TIDES], stream=True)
    events = [event for event in sse_data(answer.iter_lines()) if event["type"] != "ping"]
    for event in events:
        EVENT.validate_python(event, strict=True)
        assert f"event: {event['type']}\n" in answer.text
    start, *blocks, delta, stop = events
    assert start["message"]["usage"]["input_tokens"] == delta["usage"]["input_tokens"] > 0
    assert stop == {"type": "message_stop"}
    edges = [(each["type"], each["index"]) for each in blocks if "delta" not in each]
    assert edges == [(f"content_block_{e}", n) for n in range(4) for e in ("start", "stop")]


@pytest.mark.parametrize(
    ("prompt", "fields", "expected", "reason"),
    [
        ("Hi", {"thinking": {"type": "disabled"}}, ["391"], "end_turn"),
        ("Hi", {"max_tokens": 4}, ["Sevent"], "max_tokens"),
        ("[bare json]", {"tools": [TIDES], "tool_choice": {"type": "none"}}, None, "end_turn"),
        ("[call]", {"tools": [TIDES], "tool_choice": {"type": "any"}}, None, "tool_use"),
        (
            "[calls]",
            {"tools": [TIDES], "tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            ["Two ports.", "Checking.", {"port": "Oban"}],
            "tool_use",
        ),
        (
            "[calls]",
            {"tools": [TIDES], "tool_choice": {"type": "tool", "name": "tide_times"}},
            ["Two ports.", {"port": "Oban"}],
            "tool_use",
        ),
        ("[call]", {"tools": [TIDES], "max_tokens": 25}, ["Ask the table.", {}], "max_tokens"),
    ],
)
def test_controls(client, stream, prompt, fields, expected, reason):
    message = ask(client, prompt, stream, **fields)
    assert message.stop_reason == reason
    assert expected is None or said(message) == expected


def test_the_matched_stop_sequence_is_named(client, stream):
    message = ask(client, "[counting]", stream, stop_sequences=["never", " 3 4", "Count"])
    assert said(message) == ["Count.", "0 1 2"]
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " 3 4")


def test_a_budget_ends_the_thinking(client, stream):
    thinking = {"type": "enabled", "budget_tokens": 20}
    message = ask(client, "[long thought]", stream, thinking=thinking)
    thought, text = said(message)
    assert LONG_THOUGHT.startswith(thought.strip()) and len(thought) < 100 and text == "391"


def test_a_format_binds(server):
    for schema, status in [(TIDES["input_schema"], 200), ({"type": "array"}, 400)]:
        format = {"type": "json_schema", "schema": schema}
        assert post(server, "[json]", output_config={"format": format}).status_code == status


def test_a_last_assistant_message_is_a_prefill(server, client):
    conversation = [user("Hi"), assistant("The answer is")]
    prefilled = chat(server, conversation, continue_final_message=True)
    message = ask(client, conversation)
    assert message.usage.input_tokens == prefilled.completion.usage.prompt_tokens
    assert said(message) == [prefilled.content]


def test_what_claude_code_sends_becomes_the_prompt_of_a_plain_chat(server):
    cached = {"cache_control": {"type": "ephemeral"}}
    call = {"type": "tool_use", "id": "a", "name": "tide_times", "input": {"port": "Oban"}}
    result = {"type": "tool_result", "tool_use_id": "a", "is_error": True}
    counted = server.http.post(
        "/v1/messages/count_tokens?beta=true",
        json={
            "model": "hybrid",
            "system": [
                {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1f2;"},
                {"type": "text", "text": "Be brief."} | cached,
            ],
            "messages": [
                user([{"type": "document", "source": {"type": "text", "data": "Tides"}}]),
                assistant([{"type": "redacted_thinking", "data": "opaque"}, call]),
                user([{"type": "text", "text": "Go on."}, result | {"content": [{"text": "No"}]}]),
            ],
            "tools": [TIDES | cached | {"defer_loading": True}, SEARCH],
            "metadata": {"user_id": "u"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        },
    )
    function = {"name": "tide_times", "arguments": '{"port": "Oban"}'}
    plain = [
        {"role": "system", "content": "Be brief."},
        user("Tides"),
        assistant("") | {"tool_calls": [{"id": "a", "function": function}]},
        {"role": "tool", "tool_call_id": "a", "content": "Error: No"},
        user("Go on."),
    ]
    lax = {"type": "function", "function": TIDE_TIMES.copy()}
    del lax["function"]["strict"]
    tokenized = server.http.post(
        "/tokenize", json={"model": "hybrid", "messages": plain, "tools": [lax]}
    )
    assert counted.json() == {"input_tokens": tokenized.json()["count"]}


@pytest.mark.parametrize(
    ("fields", "status", "kind", "named"),
    [
        ({"model": "claude"}, 404, "not_found_error", "Unknown model"),
        ({"messages": []}, 400, "invalid_request_error", "messages"),
        ({"messages": [user([IMAGE])]}, 400, "invalid_request_error", "type image"),
        ({"messages": [user("a " * 300_000)]}, 400, "invalid_request_error", "prompt is too long"),
        ({"tools": TOOLS}, 400, "invalid_request_error", "needs a name"),
        (
            {"tools": [SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}},
            400,
            "invalid_request_error",
            "web_search_20250305",
        ),
        ({"tool_choice": {"type": "any"}}, 400, "invalid_request_error", '"any" needs a tool'),
        ({"tool_choice": {"type": "tool"}}, 400, "invalid_request_error", '"tool" needs a name'),
        ({"messages": [user("[failure]")], "stream": False}, 500, "api_error", "engine failure"),
    ],
)
def test_errors_have_anthropics_shape(server, fields, status, kind, named):
    answer = post(server, **{"stream": True} | fields)
    error = answer.json()
    assert (answer.status_code, error["type"], error["error"]["type"]) == (status, "error", kind)
    assert named in error["error"]["message"]


def test_a_stream_that_fails_raises_in_the_client(client):
    with pytest.raises(anthropic.APIStatusError, match="engine failure"):
        ask(client, "[late failure]", stream=True)
