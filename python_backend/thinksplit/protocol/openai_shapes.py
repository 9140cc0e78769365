"""Events in the shapes that both the ensemble's outputs and the frontend need."""

from itertools import groupby
from typing import Any

from thinksplit.split.events import CallArguments, CallStart, Content, Event, Reasoning, Result


def merge(events: list[Event]) -> list[Event]:
    """The same stream, with each run of text as one event."""
    if len(events) < 2:
        return events
    merged: list[Event] = []
    for kind, group in groupby(events, type):
        run: list[Any] = list(group)
        if kind is Reasoning or kind is Content:
            merged.append(kind("".join([event.text for event in run])))
        elif kind is CallArguments:
            merged.append(CallArguments(run[0].index, "".join([event.text for event in run])))
        else:
            merged += run
    return merged


def call_delta(event: CallStart | CallArguments) -> dict[str, Any]:
    if isinstance(event, CallArguments):
        return {"index": event.index, "function": {"arguments": event.text}}
    return {"index": event.index} | _call(event.id, event.name, "")


def call_deltas(events: list[Event]) -> list[dict[str, Any]]:
    return [call_delta(event) for event in events if isinstance(event, CallStart | CallArguments)]


def whole_calls(result: Result) -> list[dict[str, Any]]:
    return [_call(call.id, call.name, call.arguments) for call in result.tool_calls]


def _call(call_id: str, name: str, arguments: str) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
