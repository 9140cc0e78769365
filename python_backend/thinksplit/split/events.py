"""What a stream says, and the whole answer that its events add up to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import msgspec

from thinksplit.split.notes import Repair, TextReason

FinishReason = Literal["stop", "length", "tool_calls"]


# msgspec builds these several times faster than dataclasses, and they cross processes as they are.
class _Event(msgspec.Struct, frozen=True, array_like=True, gc=False):
    pass


class Reasoning(_Event, frozen=True, tag=0):
    text: str


class Content(_Event, frozen=True, tag=1):
    text: str


class CallStart(_Event, frozen=True, tag=2):
    """A tool call begins. Indexes run from 0, and a call is over when the next one starts."""

    index: int
    id: str
    name: str


class CallArguments(_Event, frozen=True, tag=3):
    """More of a call's arguments, as JSON text."""

    index: int
    text: str


class Finish(_Event, frozen=True, tag=4, omit_defaults=True):
    """The last event of every stream."""

    reason: FinishReason
    output_tokens: int
    reasoning_tokens: int
    repairs: tuple[Repair, ...] = ()
    """Each kind of repair that a call needed."""
    kept_as_text: tuple[TextReason, ...] = ()
    """Each reason for which something that looked like a call stayed text."""


Event = Reasoning | Content | CallStart | CallArguments | Finish


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str
    """JSON text, or as much of it as was generated."""


@dataclass(frozen=True)
class Result:
    reasoning: str
    content: str
    tool_calls: list[ToolCall]
    finish_reason: FinishReason
    output_tokens: int
    reasoning_tokens: int
    repairs: tuple[Repair, ...] = ()
    kept_as_text: tuple[TextReason, ...] = ()


def collect(events: Iterable[Event]) -> Result:
    """Add up all the events of a finished stream."""
    reasoning: list[str] = []
    content: list[str] = []
    calls: list[tuple[CallStart, list[str]]] = []
    for event in events:
        match event:
            case Reasoning():
                reasoning.append(event.text)
            case Content():
                content.append(event.text)
            case CallStart():
                calls.append((event, []))
            case CallArguments():
                calls[event.index][1].append(event.text)
            case Finish():
                return Result(
                    "".join(reasoning),
                    "".join(content),
                    [ToolCall(call.id, call.name, "".join(parts)) for call, parts in calls],
                    event.reason,
                    event.output_tokens,
                    event.reasoning_tokens,
                    event.repairs,
                    event.kept_as_text,
                )
    raise ValueError("the events are incomplete: add those that finish() returns")
