"""Request bodies, from their bytes to the prompt and on to the answer, without a server.

`requests.jsonl` is model-written. `source` names the public report that suggested a case.
"""

import json
from pathlib import Path

import pytest

from tests.chat.support import SPECIAL_TOKENS, TOOLS, chat, in_order, say, source
from tests.families.models import model
from thinksplit.chat import ChatFormat, ChatTemplate
from thinksplit.errors import RequestError
from thinksplit.frontend.app import APIS
from thinksplit.frontend.body import read_address
from thinksplit.frontend.rendering import render
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.json_input import parse_json_object
from thinksplit.protocol.messages import Update

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
LINES = Path(__file__).with_name("requests.jsonl").read_text(encoding="utf-8").splitlines()
CASES = [json.loads(line) for line in LINES]
QUESTION = say("user", "Why?")
TIDES = {"type": "function", "name": "tide_times", "description": "High water"}


def rendered(route, body, template):
    data = json.dumps(body).encode()
    read_address(data)
    return render(APIS[route], data, template, "model", FrontendSettings())


def prompt_of(route, template=None, **body):
    job, _ = rendered(route, body, template or chat("qwen3"))
    return job.prompts[0].text


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_a_reported_request(case):
    served, expected = model(case["template"]), case["expected"]
    assert (served.splitter.family.name, expected["status"]) == (case["family"], 200)
    job, writer = rendered(case["route"], case["body"], served.template)
    [prompt] = job.prompts
    assert all(text in prompt.text for text in [case["match"], *expected.get("prompt_has", [])])
    assert not any(text in prompt.text for text in expected.get("prompt_lacks", []))
    assert in_order(prompt.text, *expected.get("prompt_order", []))

    prompt_ids = served.encoder.encode(prompt.text, prompt.literal_spans)
    stream = served.splitter.stream(prompt_ids, **job.split)
    events = [*stream.feed(served.encoder.encode_piece(case["replayed"])), *stream.finish("stop")]
    answer = writer.whole([Update(events)])
    if wanted := expected.get("output"):
        item = answer["output"][-1]
        item = item | {"arguments": json.loads(item["arguments"])}
        assert {field: item.get(field) for field in wanted} == wanted


@pytest.mark.parametrize(
    "part",
    [
        {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}], "closed": True},
        {"type": "thinking", "text": "Hmm."},
        {"type": "reasoning", "reasoning": "Hmm."},
        {"type": "reasoning", "text": "Hmm."},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm."}]},
        {"type": "reasoning_text", "text": "Hmm."},
        {"type": "reasoning_content", "reasoning_content": {"text": "Hmm.", "signature": "c2ln"}},
    ],
)
@pytest.mark.parametrize(("route", "field"), [(CHAT, "messages"), (RESPONSES, "input")])
def test_a_reasoning_part_is_reasoning(part, route, field):
    parts = [{"type": "redacted_thinking", "data": "c2ln"}, part, {"type": "text", "text": "So."}]
    text = prompt_of(route, **{field: [QUESTION, say("assistant", parts)]})
    assert "<think>\nHmm.\n</think>\n\nSo.<|im_end|>" in text


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning": {"text": "Hmm."}},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hmm."}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hmm."}], "reasoning": "Hmm."},
    ],
)
def test_a_reasoning_field_may_be_structured(fields):
    text = prompt_of(CHAT, messages=[QUESTION, say("assistant", "So.", **fields)])
    assert "<think>\nHmm.\n</think>\n\nSo.<|im_end|>" in text


def test_a_refusal_and_the_first_form_of_calls_are_shown():
    messages = [
        say("user", ["Why?", "And how?"]),
        say("assistant", None, refusal="I cannot say."),
        say("user", "Look."),
        say("assistant", None, function_call={"name": "look_up", "arguments": {"word": "ant"}}),
        say("function", "An insect", name="look_up"),
    ]
    parts = ("Why?\nAnd how?", "I cannot say.", '{"word": "ant"}', "<tool_response>\nAn insect")
    assert in_order(prompt_of(CHAT, messages=messages), *parts)


@pytest.mark.parametrize(
    ("spelled", "meant"),
    [
        (r"\ud83c \uDF0A", "\ufffd \ufffd"),
        (r"\ud83c\ud83c\udf0a\udf0a", "\ufffd🌊\ufffd"),
        (r"\\ud83c\udf0a", "\\ud83c\ufffd"),
        (r"\\\ud83c\\udf0a", "\\\ufffd\\udf0a"),
    ],
)
def test_only_half_a_surrogate_pair_is_replaced(spelled, meant):
    assert parse_json_object(f'{{"a": "{spelled}"}}'.encode(), "it") == {"a": meant}


def test_half_a_pair_in_arguments_leaves_them_an_object():
    call = {"type": "function_call", "name": "f", "arguments": r'{"word": "a\ud83c"}'}
    text = prompt_of(RESPONSES, chat("qwen3_coder"), input=[QUESTION, call])
    assert "<parameter=word>\na\ufffd\n" in text


def test_tools_that_a_search_has_found_are_offered_once():
    search = {"type": "tool_search_call", "call_id": "s", "arguments": {"query": "tides"}}
    found = {"type": "tool_search_output", "call_id": "s", "tools": [TIDES, {"type": "mcp"}]}
    body = {"input": [QUESTION, search, found, search, found], "tools": [TIDES]}
    job, _ = rendered(RESPONSES, body, chat("qwen3"))
    assert [tool["function"]["name"] for tool in job.split["tools"]] == ["tide_times"]
    one_search = ('"tool_search", "arguments": {"query": "tides"}', "<tool_response>", "High water")
    assert in_order(job.prompts[0].text, "Why?", *one_search, *one_search)


def test_earlier_uses_of_built_in_tools_are_shown():
    items = [
        QUESTION,
        {"type": "web_search_call", "id": "w", "action": {"type": "search", "query": "tides"}},
        {"type": "mcp_call", "id": "m", "name": "depth", "arguments": "{}", "output": "4 m"},
        {"type": "local_shell_call", "call_id": "l", "action": {"command": ["date"]}},
        {"type": "local_shell_call_output", "id": "l", "output": "Monday"},
    ]
    parts = (
        '"web_search"',
        '"tides"',
        '"depth"',
        "\n4 m\n",
        '"local_shell"',
        '"date"',
        "\nMonday\n",
    )
    assert in_order(prompt_of(RESPONSES, input=items), *parts)
    with pytest.raises(RequestError, match=r"input\.1: no web_search_call is stored"):
        prompt_of(RESPONSES, input=[QUESTION, {"type": "web_search_call", "id": "w"}])


def test_a_namespaces_description_is_shown_once():
    tools = [TIDES, TIDES | {"name": "depth"}]
    harbour = {"type": "namespace", "name": "oban", "description": "A busy port", "tools": tools}
    assert prompt_of(RESPONSES, input="Why?", tools=[harbour]).count("A busy port") == 1


@pytest.mark.parametrize("bans_calls", [False, True])
@pytest.mark.parametrize(
    ("route", "body"),
    [
        (CHAT, {"messages": [QUESTION], "tools": TOOLS}),
        (RESPONSES, {"input": "Why?", "tools": [TIDES]}),
    ],
)
def test_tools_that_must_not_be_called_stay_only_if_calls_are_banned(bans_calls, route, body):
    template = ChatTemplate(ChatFormat(source("qwen3"), SPECIAL_TOKENS, bans_calls=bans_calls))
    like = body if bans_calls else body | {"tools": []}
    text = prompt_of(route, template, **body, tool_choice="none")
    assert text == prompt_of(route, template, **like)
    assert ("<tools>" in text) == bans_calls


def test_records_in_place_of_parts_are_shown_and_media_is_refused():
    call = {"id": "a", "function": {"name": "tide_times", "arguments": ["Oban"]}}
    records = [{"high": "06:10"}, {"high": "18:40"}]
    messages = [QUESTION, say("assistant", None, tool_calls=[call]), say("tool", records)]
    parts = ('["Oban"]', '{"high": "06:10"}\n{"high": "18:40"}')
    assert in_order(prompt_of(CHAT, messages=messages), *parts)
    with pytest.raises(RequestError, match="image_url is not supported"):
        prompt_of(CHAT, messages=[say("user", [{"image_url": {"url": "data:,"}}])])


def test_an_answer_follows_the_hosted_tools_that_led_to_it():
    items = [
        QUESTION,
        {"type": "mcp_list_tools", "id": "l", "server_label": "oban", "tools": [{"name": "depth"}]},
        {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "tides"}},
        say("assistant", "At six."),
        QUESTION,
    ]
    parts = ('"oban"', "<tool_response>", '"depth"', '"tides"', "</tool_response>", "At six.")
    assert in_order(prompt_of(RESPONSES, input=items), *parts)
