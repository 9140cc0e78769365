"""What Responses clients do by default: refer back, offer hosted tools, and read summaries."""

import httpx
import openresponses_types.types as open_responses
import pytest

from tests.server.chatting import user
from tests.server.recordings import THOUGHT
from tests.server.test_responses import TIDES, checked_events, post, respond, result_of, said
from tests.servers import wait_until

EVENT_SHAPES = [
    shape for name, shape in vars(open_responses).items() if name.endswith("StreamingEvent")
]


@pytest.mark.parametrize("way", ["previous_response_id", "item_reference"])
def test_a_tool_loop_refers_back_and_keeps_its_reasoning(server, stream, way):
    first = respond(server, "[call]", stream, tools=[TIDES])
    items, fields = [result_of(first["output"][-1])], {way: first["id"]}
    if way == "item_reference":
        references = [{"type": way, "id": item["id"]} for item in first["output"]]
        items, fields = [user("[call]"), *references, *items], {}
    second = respond(server, items, stream, tools=[TIDES], **fields)
    assert said(second)[-1] == ("message", "At 06:10.")
    assert first["store"] and second["previous_response_id"] == fields.get(way)


def test_store_false_keeps_nothing(server):
    first = respond(server, store=False)
    by_id = post(server, previous_response_id=first["id"])
    by_item = post(server, [{"type": "item_reference", "id": first["output"][0]["id"]}])
    assert (first["store"], by_id.status_code, by_item.status_code) == (False, 400, 404)
    assert by_id.json()["error"]["code"] == "previous_response_not_found"


def test_a_hosted_tool_is_left_out_and_logged_once(server):
    hosted = [{"type": "image_generation"}, {"type": "mcp", "server_label": "x"}]
    expected = respond(server, "[call]", tools=[TIDES])
    for _ in range(2):
        response = respond(server, "[call]", tools=[*hosted, TIDES])
        assert (response["usage"], response["tools"]) == (expected["usage"], expected["tools"])
    assert server.log.count("hosted tool 'image_generation'") == 1


@pytest.mark.parametrize(
    ("fields", "agent"),
    [
        ({"reasoning": {"summary": "auto"}}, "x"),
        ({}, "ai/7.1.5 ai-sdk-provider-utils/5.0.91 node.js/22"),
    ],
)
def test_reasoning_is_also_a_summary_for_those_who_read_one(server, fields, agent):
    body = {"model": "hybrid", "input": "Hi", "stream": True} | fields
    answer = server.http.post("/v1/responses", json=body, headers={"user-agent": agent})
    events = checked_events(answer.text)
    for name in ("reasoning_summary_text", "reasoning_text"):
        deltas = [each["delta"] for each in events if each["type"] == f"response.{name}.delta"]
        assert "".join(deltas) == THOUGHT
    summary = events[-1]["response"]["output"][0]["summary"]
    assert summary == [{"type": "summary_text", "text": THOUGHT}]
    assert respond(server)["output"][0]["summary"] == []


def test_a_response_passes_the_open_responses_schema(server):
    tools = [TIDES, {"type": "function", "name": "bare"}]
    response = respond(server, "[calls]", tools=tools, top_p=0.5, prompt_cache_key="k")
    valid = open_responses.ResponseResource.model_validate(response)
    assert (valid.temperature, valid.top_p, valid.prompt_cache_key) == (1, 0.5, "k")


def test_workers_share_what_each_key_has_stored(serve):
    keys = ["--api-key", "one", "--api-key", "two"]
    with serve("--workers", "2", "--reasoning-summary", "only", *keys) as server:
        wait_until(lambda: len(server.listening_workers()) == 2)

        def ask(key, **fields):
            """On a new connection, which the kernel gives to either worker."""
            url, headers = f"{server.url}/v1/responses", {"x-api-key": key}
            return httpx.post(url, json={"input": "Hi"} | fields, headers=headers, trust_env=False)

        last, lengths = None, []
        for _ in range(16):
            events = checked_events(ask("one", previous_response_id=last, stream=True).text)
            last = events[-1]["response"]["id"]
            lengths.append(events[-1]["response"]["usage"]["input_tokens"])
        assert lengths == sorted(set(lengths))
        assert [ask(key, previous_response_id=last).status_code for key in ("two", "3")] == [
            400,
            401,
        ]
        # The reasoning's own text events are the only ones that Open Responses does not know.
        for event in events:
            assert any(fits(shape, event) for shape in EVENT_SHAPES), event
    assert server.process.returncode == 0 and "Traceback" not in server.log


def fits(shape, event):
    try:
        return bool(shape.model_validate(event))
    except ValueError:
        return False
