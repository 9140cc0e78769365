import json

import openai
import pytest

from tests.server.chatting import chat, open_stream, post, sse_data
from tests.server.recordings import LONG_THOUGHT, THOUGHT, TIDE_TIMES, TOOLS

SCHEMA = {"type": "json_schema", "json_schema": {"name": "p", "schema": TIDE_TIMES["parameters"]}}
OBAN = ("tide_times", '{"port": "Oban"}')


def switches(on):
    return [
        {"chat_template_kwargs": {"enable_thinking": on}},
        {"chat_template_kwargs": {"thinking": on}},
        {"reasoning_effort": "minimal" if on else "none"},
        {"reasoning": {"effort": "high" if on else "none"}},
        {"reasoning": {"enabled": on}},
        {"thinking": {"type": "enabled" if on else "disabled"}},
        {"think": on},
        {"think": "low" if on else "none"},
        {"enable_thinking": on},
    ]


@pytest.mark.parametrize("switch", switches(False), ids=str)
def test_every_spelling_turns_thinking_off(server, switch):
    reply = chat(server, **switch)
    assert (reply.reasoning, reply.content) == ("", "391")


def test_requests_override_the_operators_defaults(serve):
    flags = ["--thinking", "off", "--reasoning-field", "reasoning", "--thinking-budget", "6"]
    with serve(*flags, "--default-max-tokens", "200") as server:
        assert chat(server).reasoning_tokens == 0
        for switch in switches(True):
            message = post(server, **switch).json()["choices"][0]["message"]
            assert "reasoning_content" not in message and message["content"] == "391"
            assert message["reasoning"] and message["reasoning"] in THOUGHT[:30]
        unbounded = chat(server, stream=True, think=True, thinking_token_budget=-1)
        assert (unbounded.message.reasoning, unbounded.reasoning) == (THOUGHT, "")
        assert chat(server, "[counting]", think=True).output_tokens == 200


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_format": "hidden"},
        {"include_reasoning": False},
        {"reasoning": {"exclude": True}},
        {"thinking": {"type": "adaptive", "display": "omitted"}},
    ],
    ids=str,
)
def test_hidden_reasoning_is_still_counted(server, stream, fields):
    reply = chat(server, stream=stream, **fields)
    assert (reply.reasoning, reply.content) == ("", "391")
    assert reply.reasoning_tokens == chat(server).reasoning_tokens > 0


@pytest.mark.parametrize("fields", [{"reasoning_format": "inline"}, {"separate_reasoning": False}])
def test_inline_reasoning(server, stream, fields):
    reply = chat(server, model="opened", stream=stream, **fields)
    assert (reply.reasoning, reply.content) == ("", f"<think>\n{THOUGHT}\n</think>\n\n391")


def test_reasoning_can_be_held_until_it_ends(server):
    with open_stream(server, "Hi", model="slow", stream_reasoning=False) as response:
        deltas = [chunk["choices"][0]["delta"] for chunk in sse_data(response.iter_lines())]
    assert [d["reasoning_content"] for d in deltas if "reasoning_content" in d] == [THOUGHT]


@pytest.mark.parametrize("model", ["hybrid", "opened"])
@pytest.mark.parametrize(
    "budget",
    [
        {"thinking_token_budget": 32},
        {"thinking_budget": 32},
        {"reasoning": {"max_tokens": 32}},
        {"thinking": {"type": "enabled", "budget_tokens": 32}},
    ],
    ids=str,
)
def test_a_budget_closes_the_block_and_the_answer_follows(server, stream, model, budget):
    reply = chat(server, "[long thought]", model=model, stream=stream, **budget)
    assert reply.reasoning == chat(server, "[long thought]", model=model, max_tokens=32).reasoning
    assert (reply.content, reply.finish) == ("391", "stop")
    # Forced are a newline, the marker and a blank line. Then come three digits and the end token.
    assert (reply.reasoning_tokens, reply.output_tokens) == (34, 39)


def test_the_block_is_closed_exactly_once_at_every_budget(server):
    for budget in range(chat(server).reasoning_tokens + 2):
        text = chat(server, thinking_token_budget=budget, reasoning_format="raw").content
        assert text.count("</think>") == 1 and text.endswith("</think>\n\n391"), budget
        assert "\ufffd" not in text


def test_a_drafted_call_does_not_outlast_the_budget(server):
    reply = chat(server, "[draft]", tools=TOOLS, thinking_token_budget=40)
    assert (reply.reasoning_tokens, reply.content, reply.calls) == (42, "391", [])


def test_all_legs_share_one_max_tokens(server):
    for limit in range(8, 16):
        reply = chat(server, "[long thought]", thinking_token_budget=10, max_tokens=limit)
        assert (reply.output_tokens, reply.finish) == (limit, "length")


@pytest.mark.parametrize("response_format", [SCHEMA, {"type": "json_object"}])
@pytest.mark.parametrize(
    ("prompt", "fields", "reasoning"),
    [
        ("[json]", {"model": "hybrid"}, THOUGHT),
        ("[json]", {"model": "opened"}, THOUGHT),
        ("[json]", {"tools": TOOLS}, THOUGHT),
        ("[json]", {"model": "opened", "thinking_token_budget": 0}, ""),
        ("[bare json]", {}, ""),
        ("[bare json]", {"think": False}, ""),
    ],
)
def test_a_format_binds_after_the_reasoning(
    server, stream, response_format, prompt, fields, reasoning
):
    reply = chat(server, prompt, stream=stream, response_format=response_format, **fields)
    assert (reply.reasoning, json.loads(reply.content)) == (reasoning, {"port": "Oban"})
    assert reply.finish == "stop"


def test_a_format_leaves_the_model_free_to_call_a_tool(server):
    assert chat(server, "[call]", tools=TOOLS, response_format=SCHEMA).calls == [OBAN]


def test_a_recording_that_breaks_the_format_is_refused(server):
    with pytest.raises(openai.BadRequestError, match="does not fit the schema"):
        chat(server, response_format=SCHEMA)


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "tide_times"}}], ids=str
)
def test_a_forced_call_follows_the_reasoning(server, stream, choice):
    tools = [{"type": "function", "function": {"name": name}} for name in ("tide", "wind")] + TOOLS
    fields = {"stream": stream, "tools": tools, "tool_choice": choice}
    reply = chat(server, "[calls]", **fields)
    assert (reply.reasoning, reply.content, reply.finish) == ("Two ports.", None, "tool_calls")
    assert reply.calls[0] == OBAN and len(reply.calls) == (2 if choice == "required" else 1)

    cut = chat(server, "[long call]", thinking_token_budget=8, **fields)
    assert LONG_THOUGHT.startswith(cut.reasoning) and cut.calls == [OBAN]
