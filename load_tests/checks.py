"""Whether a reply is split rightly: exactly for the replay engine, by invariants for any model."""

import json
import re
from collections.abc import Iterator

from load_tests.reply import BadReplyError, Reply
from load_tests.script import Script
from load_tests.traffic import Ask

_MARKER = re.compile(
    r"</?think>|\[/?THINK]|<\|?channel\|?>|<\|(?:im_end|eot_id|end|return|message)\|>"
    r"|<｜end▁of▁sentence｜>"
)
_CALL_MARKER = re.compile(r"<\|?tool_call|\[TOOL_CALLS]|<｜tool▁call")
_EMPTY_BLOCK_TOKENS = 8
"""The most that the markers and newlines of a block without text can take."""


def check(ask: Ask, reply: Reply, script: Script | None) -> None:
    """Raises `BadReplyError`. Its text leaves out the reply's, so that like failures add up."""
    faults = [*_broken_invariants(ask, reply)]
    if script:
        faults += _differences(reply, script.expected(ask, reply.is_raw))
    if faults:
        raise BadReplyError(f"wrong split: {'; '.join(faults)}")


def _differences(reply: Reply, expected: Reply) -> Iterator[str]:
    if reply.was_left:
        for name in ("reasoning", "content"):
            if not getattr(expected, name).startswith(getattr(reply, name)):
                yield f"{name} is not the start of the recording's"
        return
    for name in ("reasoning", "content", "calls", "finish", "output_tokens", "reasoning_tokens"):
        if getattr(reply, name) != getattr(expected, name):
            yield f"{name} differs from the recording's"


def _broken_invariants(ask: Ask, reply: Reply) -> Iterator[str]:
    if not reply.is_raw:
        if found := _MARKER.search(f"{reply.reasoning}\n{reply.content}"):
            yield f"the marker {found[0]} is in the text"
        # A call that is cut before its name is content by design.
        if ask.tools and reply.finish == "stop" and _CALL_MARKER.search(reply.content):
            yield "a tool call is in the content"
    if any(stop in reply.content for stop in ask.stop):
        yield "the stop string is in the content"
    if reply.calls and not ask.tools:
        yield "there is a call, but no tool was offered"
    if not reply.was_left:
        yield from _broken_ending(ask, reply)


def _broken_ending(ask: Ask, reply: Reply) -> Iterator[str]:
    if reply.finish not in ("length", "tool_calls" if reply.calls else "stop"):
        yield f"the finish reason is {reply.finish}, with {len(reply.calls)} calls"
    if reply.finish == "tool_calls" and not all(_is_object(c.arguments) for c in reply.calls):
        yield "a call's arguments are not a JSON object"
    output, reasoning = reply.output_tokens, reply.reasoning_tokens
    if output is None or reasoning is None:
        yield "the token counts are missing"
    elif not reasoning <= output <= ask.max_tokens:
        yield "the token counts exceed their limits"
    elif reply.finish == "length" and output < ask.max_tokens:
        yield "the finish reason is length before max_tokens"
    elif reply.reasoning and not reasoning:
        yield "there is reasoning, but no reasoning token"
    elif reasoning > _EMPTY_BLOCK_TOKENS and not reply.reasoning:
        yield "there are reasoning tokens, but no reasoning"


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
