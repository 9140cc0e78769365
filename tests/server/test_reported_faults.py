"""Four faults that other servers were reported to have."""

import pytest

from tests.server.chatting import chat
from tests.server.recordings import LONG_THOUGHT, THOUGHT, TOOLS


@pytest.fixture(params=[None, TOOLS], ids=["no tools", "tools"])
def ask(request, server, stream):
    return lambda *args, **fields: chat(server, *args, stream=stream, tools=request.param, **fields)


@pytest.mark.parametrize("model", ["hybrid", "opened"])
@pytest.mark.parametrize("prompt_tokens", [0, 20_000, 51_000])
def test_text_cut_inside_the_thinking_does_not_vanish(ask, model, prompt_tokens):
    prompt = " word" * prompt_tokens + "[long thought]"
    kept = ask(prompt, model=model, max_tokens=40)
    assert kept.completion.usage.prompt_tokens > prompt_tokens
    assert len(kept.reasoning) > 60 and LONG_THOUGHT.startswith(kept.reasoning)
    assert (kept.content, kept.finish) == ("", "length")
    assert kept.output_tokens == kept.reasoning_tokens == 40

    moved = ask(prompt, model=model, max_tokens=40, unclosed_reasoning="content")
    assert (moved.reasoning, moved.content, moved.finish) == ("", kept.reasoning, "length")


@pytest.mark.parametrize("model", ["hybrid", "opened"])
def test_no_call_before_the_limit_is_length_and_nothing_else(ask, stream, model):
    reply = ask("[long call]", model=model, max_tokens=30)
    assert (reply.finish, reply.content, reply.calls) == ("length", "", [])
    assert reply.reasoning.startswith("step 0 step 1")
    assert stream or reply.message.tool_calls == []


@pytest.mark.parametrize("model", ["hybrid", "opened"])
def test_no_marker_leaks_into_the_content(ask, model):
    reply = ask(model=model)
    assert (reply.reasoning, reply.content, reply.finish) == (THOUGHT, "391", "stop")


@pytest.mark.parametrize(
    "switch",
    [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"think": False},
        {"reasoning_effort": "none"},
    ],
    ids=str,
)
def test_with_thinking_off_the_answer_is_only_content(ask, switch):
    reply = ask(**switch)
    assert (reply.reasoning, reply.content, reply.reasoning_tokens) == ("", "391", 0)
