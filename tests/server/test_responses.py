import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.server.chatting import chat, user
from tests.server.recordings import LONG_THOUGHT, THOUGHT, TIDE_TIMES, TOOLS
from thinksplit.frontend.apis.responses.request import ResponsesRequest
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Update
from thinksplit.split.events import Content, Finish

TIDES = {"type": "function", **TIDE_TIMES}
HARBOUR = {"type": "namespace", "name": "harbour", "description": "A port", "tools": [TIDES]}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
PATCH = {"type": "custom", "name": "apply_patch", "description": "Edit", "format": GRAMMAR}
OBAN, WICK = '{"port": "Oban"}', '{"port": "Wick"}'

EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
TEXT_EVENTS = {
    "reasoning": ("reasoning_text", "text"),
    "message": ("output_text", "text"),
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}


class Port(pydantic.BaseModel):
    port: str


def post(server, input="What is 17 * 23?", **fields):
    return server.http.post("/v1/responses", json={"model": "hybrid", "input": input} | fields)


def text_of(item):
    if "content" in item:
        return "".join(part["text"] for part in item["content"])
    return item[TEXT_EVENTS[item["type"]][1]]


def said(response):
    return [(item["type"], text_of(item)) for item in response["output"]]


def checked_events(text):
    """The client builds its types without validating them, so that is done here."""
    events = []
    for block in text.split("\n\n"):
        if block and not block.startswith(":"):
            name, data = (line.partition(": ")[2] for line in block.split("\n"))
            assert EVENT.validate_json(data, strict=True).type == name
            events.append(json.loads(data))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def check_item_events(events, item):
    name, field = TEXT_EVENTS[item["type"]]
    added, *inner, done = events
    assert (added["type"], text_of(added["item"])) == ("response.output_item.added", "")
    assert added["item"]["id"] == item["id"]
    assert (done["type"], done["item"]) == ("response.output_item.done", item)
    assert {event["item_id"] for event in inner} == {item["id"]}
    if "content" in item:
        part_added, *inner, part_done = inner
        assert part_added["type"] == "response.content_part.added"
        assert part_done["type"] == "response.content_part.done"
        assert (part_added["part"]["text"], [part_done["part"]]) == ("", item["content"])
    *deltas, text_done = inner
    assert {event["type"] for event in deltas} <= {f"response.{name}.delta"}
    assert text_done["type"] == f"response.{name}.done"
    assert "".join(event["delta"] for event in deltas) == text_done[field] == text_of(item)


def final_response(text):
    """The response that a stream ends with, once all its events are shown to add up to it."""
    events = [each for each in checked_events(text) if "summary_index" not in each]
    created, in_progress, *of_items, last = events
    response = last["response"]
    if response["status"] == "failed":
        error = of_items.pop()
        assert error["type"] == "error"
        assert error["message"] == error["error"]["message"] == response["error"]["message"]
    assert (created["type"], created["response"]["output"]) == ("response.created", [])
    assert in_progress["type"] == "response.in_progress"
    assert last["type"] == f"response.{response['status']}"
    assert created["response"]["id"] == response["id"]
    indexes = [event["output_index"] for event in of_items]
    assert indexes == sorted(indexes) and set(indexes) == set(range(len(response["output"])))
    for index, item in enumerate(response["output"]):
        check_item_events([each for each in of_items if each["output_index"] == index], item)
    return response


def respond(server, input="What is 17 * 23?", stream=False, **fields):
    answer = post(server, input, stream=stream, **fields)
    assert answer.status_code == 200, answer.text
    if stream:
        return final_response(answer.text)
    Response.model_validate_json(answer.text, strict=True)
    return answer.json()


def without_ids(value):
    if isinstance(value, dict):
        fresh = ("id", "call_id", "created_at", "completed_at")
        return {key: without_ids(each) for key, each in value.items() if key not in fresh}
    return list(map(without_ids, value)) if isinstance(value, list) else value


def result_of(call, output="06:10"):
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": output}


@pytest.mark.parametrize("model", ["hybrid", "opened"])
def test_reasoning_comes_before_the_message_and_usage_is_exact(server, stream, model):
    response = respond(server, stream=stream, model=model)
    assert said(response) == [("reasoning", THOUGHT), ("message", "391")]
    assert (response["status"], response["model"]) == ("completed", model)
    usage, expected = response["usage"], chat(server, model=model).completion.usage
    assert usage["input_tokens"] == expected.prompt_tokens
    assert usage["output_tokens"] == expected.completion_tokens
    assert usage["total_tokens"] == expected.total_tokens
    reasoning_tokens = expected.completion_tokens_details.reasoning_tokens
    assert usage["output_tokens_details"] == {"reasoning_tokens": reasoning_tokens}


@pytest.mark.parametrize(
    ("input", "fields"),
    [
        ("Hi", {"instructions": "Be brief.", "metadata": {"run": "7"}, "temperature": 0.5}),
        ("Hi", {"max_output_tokens": 9}),
        ("[calls]", {"tools": [TIDES]}),
        ("[broken call]", {"tools": [TIDES]}),
        ("[patch]", {"tools": [PATCH]}),
        ("[harbour]", {"tools": [HARBOUR]}),
    ],
)
def test_the_whole_response_equals_the_streamed_one(server, input, fields):
    streamed = respond(server, input, True, model="slow", **fields)
    assert without_ids(streamed) == without_ids(respond(server, input, model="slow", **fields))
    assert {name: streamed[name] for name in fields} == fields


def test_text_and_parallel_calls(server, stream):
    response = respond(server, "[calls]", stream, tools=[TIDES])
    calls = [("function_call", OBAN), ("function_call", WICK)]
    assert said(response) == [("reasoning", "Two ports."), ("message", "Checking."), *calls]
    assert len({item["call_id"] for item in response["output"][2:]}) == 2
    single = respond(server, "[calls]", stream, tools=[TIDES], parallel_tool_calls=False)
    assert said(single)[2:] == calls[:1]


def test_the_clients_own_helpers_parse_calls_and_formats(server):
    responses = server.openai.responses
    request = {"model": "opened", "input": "[json]", "text_format": Port}
    assert responses.parse(**request).output_parsed == Port(port="Oban")
    with responses.stream(**request) as events:
        thought = [event.delta for event in events if event.type == "response.reasoning_text.delta"]
        assert events.get_final_response().output_parsed == Port(port="Oban")
    assert "".join(thought) == THOUGHT

    tools = [openai.pydantic_function_tool(Port, name="tide_times")]
    request = {"model": "hybrid", "input": "[calls]", "tools": tools}
    with responses.stream(**request) as events:
        for response in (events.get_final_response(), responses.parse(**request)):
            assert [call.parsed_arguments.port for call in response.output[2:]] == ["Oban", "Wick"]


@pytest.mark.parametrize(
    ("input", "tool", "call", "answer"),
    [
        ("[call]", TIDES, {"name": "tide_times", "arguments": OBAN}, "At 06:10."),
        ("[patch]", PATCH, {"name": "apply_patch", "input": "a\nb"}, "Patched."),
        ("[harbour]", HARBOUR, {"namespace": "harbour", "name": "tide_times"}, "High at 06:10."),
    ],
    ids=["function", "custom", "namespace"],
)
def test_a_tool_loop_hands_back_its_items(server, stream, input, tool, call, answer):
    reasoning, made = respond(server, input, stream, tools=[tool])["output"]
    assert made["type"] == ("custom_tool_call" if tool is PATCH else "function_call")
    assert call.items() <= made.items()
    second = respond(server, [user(input), reasoning, made, result_of(made)], stream, tools=[tool])
    assert said(second)[-1] == ("message", answer)


def test_reasoning_also_comes_back_as_a_summary_or_packed(server, stream):
    include = ["reasoning.encrypted_content"]
    thought, call = respond(server, "[call]", stream, tools=[TIDES], include=include)["output"]

    def second_turn(**reasoning):
        items = [user("[call]"), {"type": "reasoning", **reasoning}, call, result_of(call)]
        return said(respond(server, items, tools=[TIDES]))[-1]

    summary = [{"type": "summary_text", "text": "Ask the table."}]
    assert second_turn(summary=summary) == ("message", "At 06:10.")
    assert second_turn(encrypted_content=thought["encrypted_content"]) == ("message", "At 06:10.")
    # Another provider's is passed over, so the model asks again.
    assert second_turn(summary=[], content=None, encrypted_content="gAAA")[0] == "function_call"


def test_items_make_the_same_prompt_as_chat_messages(server):
    items = [user("[calls]"), *respond(server, "[calls]", tools=[TIDES])["output"]]
    items += [result_of(call, [{"type": "input_text", "text": "06:10"}]) for call in items[-2:]]
    response = respond(server, items, tools=[TIDES], instructions="Be brief.")

    turn = chat(server, "[calls]", tools=TOOLS).message.model_dump()
    messages = [{"role": "system", "content": "Be brief."}, user("[calls]"), turn]
    for call in turn["tool_calls"]:
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "06:10"})
    function = {name: TIDE_TIMES[name] for name in ("name", "description", "parameters", "strict")}
    reply = chat(server, messages, tools=[{"type": "function", "function": function}])
    assert response["usage"]["input_tokens"] == reply.completion.usage.prompt_tokens


def test_tools_can_be_added_in_the_input(server):
    items = [user("[patch]"), {"type": "additional_tools", "role": "developer", "tools": [PATCH]}]
    assert said(respond(server, items))[-1] == ("custom_tool_call", "a\nb")


@pytest.mark.parametrize(
    ("input", "choice", "last"),
    [
        ("[calls]", "required", ("function_call", WICK)),
        ("[calls]", {"type": "function", "name": "tide_times"}, ("function_call", OBAN)),
        ("[patch]", {"type": "custom", "name": "apply_patch"}, ("custom_tool_call", "a\nb")),
        ("[harbour]", {"type": "function", "name": "harbour.tide_times"}, ("function_call", OBAN)),
    ],
)
def test_a_forced_call_follows_the_reasoning(server, stream, input, choice, last):
    items = said(respond(server, input, stream, tools=[PATCH, HARBOUR, TIDES], tool_choice=choice))
    assert items[0][0] == "reasoning" and items[-1] == last
    assert "message" not in dict(items)


def test_reasoning_controls(server, stream):
    for fields in ({"reasoning": {"effort": "none"}}, {"include_reasoning": False}):
        assert said(respond(server, stream=stream, **fields)) == [("message", "391")]
    reasoning, message = said(respond(server, "[long thought]", stream, thinking_token_budget=8))
    assert reasoning[1] in LONG_THOUGHT[:30] and message == ("message", "391")


@pytest.mark.parametrize(
    ("input", "limit", "cut_item"),
    [("[long thought]", 20, "reasoning"), ("[counting]", 20, "message"), ("[call]", 25, "call")],
)
def test_a_reply_cut_short_is_incomplete(server, stream, input, limit, cut_item):
    response = respond(server, input, stream, tools=[TIDES], max_output_tokens=limit)
    assert response["status"] == "incomplete" and response["usage"]["output_tokens"] == limit
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    *earlier, last = response["output"]
    assert last["type"].endswith(cut_item) and last["status"] == "incomplete"
    assert all(item["status"] == "completed" for item in earlier)


def test_an_engine_failure_ends_the_stream_as_failed(server):
    response = respond(server, "[failure]", stream=True)
    assert (response["status"], response["error"]["code"]) == ("failed", "server_error")
    assert "engine failure" in response["error"]["message"]
    assert said(response) == [("reasoning", "Half a thou")]
    assert post(server, "[failure]").status_code == 500


def test_what_codex_sends_is_accepted(server):
    def message(role, text):
        content = [{"type": "input_text", "text": text}]
        return {"type": "message", "id": "msg_1", "role": role, "content": content}

    items = [message("developer", "Code."), message("developer", "Ask."), message("user", "Hi")]
    extras = {
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"effort": "high", "summary": "auto"},
        "text": {"verbosity": "low"},
        "prompt_cache_key": "k",
        "client_metadata": {"turn_id": "1"},
        "previous_response_id": None,
    }
    response = respond(server, items, True, tools=[HARBOUR, PATCH], **extras)
    assert said(response) == [("reasoning", THOUGHT), ("message", "391")]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"previous_response_id": 1}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation is not"),
        ({"background": True}, "background"),
        ({"prompt": {"id": "pmpt_1"}}, "stored prompts"),
        ({"tools": [TIDES | {"type": "funktion"}]}, "tools.0: the tool tide_times"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "needs tools"),
        ({"tools": TOOLS}, "needs a name"),
        ({"tools": [TIDES, TIDES]}, "two are named tide_times"),
        ({"tools": [HARBOUR | {"tools": [HARBOUR]}]}, "another namespace"),
        ({"tool_choice": {"type": "file_search"}}, "file_search"),
        ({"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": []}}, "allowed_tools"),
        ({"tools": [TIDES], "tool_choice": {"type": "function", "name": "wind"}}, "wind"),
        (
            {
                "tools": [HARBOUR, HARBOUR | {"name": "marina"}],
                "tool_choice": {"type": "function", "name": "tide_times"},
            },
            "several namespaces",
        ),
        ({"input": [{"type": "item_reference"}]}, "item_reference"),
        ({"input": [{"type": "web_search_call", "id": "ws_1"}]}, "web_search_call"),
        ({"input": [user([{"type": "input_image", "image_url": "data:,"}])]}, "input_image"),
        ({"input": [{"type": "reasoning", "encrypted_content": "thinksplit.1.%"}]}, "damaged"),
        ({"input": []}, "input"),
        ({"text": {"format": {"type": "json_schema", "name": "p"}}}, "needs a schema"),
        ({"reasoning": {"effort": "heroic"}}, "reasoning.effort"),
        ({"top_logprobs": 2}, "logprobs is not supported by the replay engine"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name_before_the_stream(server, fields, named):
    answer = post(server, stream=True, **fields)
    assert answer.status_code == 400
    assert named in answer.json()["error"]["message"]


def test_logprobs_of_tokens_that_add_no_text_are_kept():
    """Straight through the writer, since the replay engine has no probabilities."""
    yes, newline = (
        {"token": text, "logprob": -0.5, "bytes": list(text.encode()), "top_logprobs": []}
        for text in ("Yes", "\n")
    )
    writer = ResponsesRequest(input="Hi", top_logprobs=1).writer("m", FrontendSettings())
    updates = [Update([Content("Yes")], [yes]), Update([Finish("stop", 3, 0)], [newline])]
    lines = [writer.begin(), *(writer.write(0, update) for update in updates), writer.end()]
    (message,) = final_response(b"".join(lines).decode())["output"]
    assert message["content"][0]["logprobs"] == [yes, newline]
