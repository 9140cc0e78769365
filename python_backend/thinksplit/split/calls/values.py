"""Turning a raw value into JSON of the type that it should have."""

import re

from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.json_text import CONSTANTS, NUMBER, StringWriter, is_json, scalar_start
from thinksplit.split.calls.literals import translate_literal
from thinksplit.split.calls.schema import Shape, Types
from thinksplit.split.lexicon import SPACE
from thinksplit.split.sinks import Buffer, Sink

ANY_JSON: Types = ("null", "boolean", "number", "object", "array", "quoted")

_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)(\.0+)?")
_CONTAINER_TYPES = {"{": "object", "[": "array", '"': "quoted"}
_CONSTANT_TYPES = {"t": "boolean", "f": "boolean", "n": "null"}
_LONGEST_GUESS = 64


class Value(Sink):
    """Holds a value while it could have a type other than string, and streams it once it cannot."""

    def __init__(self, out: Sink, framing: Framing, types: Types) -> None:
        self._out = out
        self._framing = framing
        self._types = types
        self.newline = ""
        """A last newline waits, as it may be framing."""
        self._string = StringWriter(out, framing.spell)
        path = self._string.fast_path
        self._string_path = path._replace(ordinary_start=_without_newline) if path else None
        self._held: Buffer | None = Buffer()
        self._held_length = 0
        if not types:
            self._become_string()

    def write(self, text: str) -> None:
        text = self.newline + text
        text, self.newline = (text[:-1], "\n") if text.endswith("\n") else (text, "")
        self._add(text)

    def keep_newline(self) -> None:
        text, self.newline = self.newline, ""
        self._add(text)

    def _add(self, text: str) -> None:
        if self._held is None:
            self._string.write(text)
        else:
            self._held.write(text)
            is_short = self._held_length < _LONGEST_GUESS
            self._held_length += len(text)
            if is_short and self._typed_start(self._held.text) is None:
                self._become_string()
        self.fast_path = None if self._held or self.newline else self._string_path

    def close(self) -> None:
        text = self._framing.spell(self._held.text).strip(SPACE) if self._held else ""
        if json := self._typed(text):
            self._out.write(json)
        else:
            self._become_string()
            self._out.write('"')

    def cut(self) -> None:
        """Write the value as far as it got."""
        start = self._typed_start(self._held.text) if self._held else None
        if start is None:
            self._become_string()
        else:
            self._out.write(start)

    def _become_string(self) -> None:
        if self._held:
            self._out.write('"')
            self._string.write(self._held.text)
            self._held = None

    def _typed_start(self, text: str) -> str | None:
        """The start of the value's JSON, if text that starts like this could be no string."""
        text = text.strip(SPACE)
        if not text or _CONTAINER_TYPES.get(text[0]) in self._types:
            return text
        start = scalar_start(text)
        if not start:
            return None
        kinds = {_CONSTANT_TYPES[start[0]]} if start[0].isalpha() else {"integer", "number"}
        return start if kinds.intersection(self._types) else None

    def _typed(self, text: str) -> str | None:
        """The value's JSON, if it fits a type other than string."""
        if constant := CONSTANTS.get(text):
            return constant if _CONSTANT_TYPES[constant[0]] in self._types else None
        if NUMBER.fullmatch(text):
            is_integer = "integer" in self._types and _INTEGER.fullmatch(text)
            return text if is_integer or "number" in self._types else None
        if _CONTAINER_TYPES.get(text[:1]) not in self._types:
            return None
        if is_json(text):
            return text
        if text[0] == '"':
            return None
        # It may be a container as Python prints it. A damaged one is as good a string as any.
        json, repairs = translate_literal(text, self._framing, Shape.of({}), is_json=False)
        return None if repairs else json


def _without_newline(text: str) -> str:
    return text.removesuffix("\n")
