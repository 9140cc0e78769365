"""Where calls go, and what is known there of the offered tools."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from thinksplit.split.calls.schema import Shape
from thinksplit.split.notes import Repair, TextReason
from thinksplit.split.sinks import Sink


class CallSink(Sink):
    """Takes each call as `start`, then `write` with the arguments' JSON text, then `end`."""

    def __init__(self, tools: Sequence[dict[str, Any]]) -> None:
        self.tools = tools
        self.name = ""
        """That of the last call."""
        self.was_complete = True
        """Whether the last call had all its arguments."""

    def shape(self, name: str) -> Shape | None:
        """The shape of an offered tool's parameters, and None for any other name."""
        for tool in self.tools:
            if tool["function"]["name"] == name:
                return Shape.of(tool["function"].get("parameters") or {})
        return None

    def offers(self, name: str) -> bool:
        return self.shape(name) is not None

    @cached_property
    def names(self) -> set[str]:
        return {tool["function"]["name"] for tool in self.tools}

    def start(self, name: str, id: str = "") -> None:
        raise NotImplementedError

    def end(self, is_complete: bool) -> None:
        self.was_complete = is_complete

    def note_repair(self, repair: Repair) -> None:
        """The call that started last has needed this."""
        raise NotImplementedError

    def note_text(self, reason: TextReason) -> None:
        raise NotImplementedError
