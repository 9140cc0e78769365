"""Turning a raw value into JSON of the type that it should have."""

import re
from collections.abc import Callable

import msgspec

from thinksplit.split.calls.json_text import CONSTANTS, NUMBER, StringWriter, scalar_start
from thinksplit.split.calls.literals import Literals
from thinksplit.split.calls.schema import Types
from thinksplit.split.lexicon import SPACE
from thinksplit.split.scanner import Reading, Scanner
from thinksplit.split.sinks import Buffer, Sink

ANY_JSON: Types = ("null", "boolean", "number", "object", "array", "quoted")

_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)(\.0+)?")
_CONTAINER_TYPES = {"{": "object", "[": "array", '"': "quoted"}
_CONSTANT_TYPES = {"t": "boolean", "f": "boolean", "n": "null"}
_LONGEST_GUESS = 64


class Value(Sink):
    """Holds a value while it could have a type other than string, and streams it once it cannot."""

    def __init__(self, out: Sink, spell: Callable[[str], str], types: Types, framed: bool):
        """`framed`: a last newline is not part of the value."""
        self._out = out
        self._spell = spell
        self._types = types
        self._framed = framed
        self._newline = ""
        self._string = StringWriter(out, spell)
        self._held: Buffer | None = Buffer()
        self._held_length = 0
        if not types:
            self._become_string()

    def write(self, text: str) -> None:
        if self._framed:
            text = self._newline + text
            text, self._newline = (text[:-1], "\n") if text.endswith("\n") else (text, "")
        if self._held is None:
            self._string.write(text)
        else:
            self._held.write(text)
            is_short = self._held_length < _LONGEST_GUESS
            self._held_length += len(text)
            if is_short and self._typed_start(self._held.text) is None:
                self._become_string()
        self.fast_path = None if self._held or self._newline else self._string.fast_path

    def close(self) -> None:
        if self._held and (json := self._typed(self._spell(self._held.text).strip(SPACE))):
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
        return text if _is_json(text) else _from_python(text)


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _from_python(text: str) -> str | None:
    """The JSON for a container as Python prints it."""
    scanner, json, results = Scanner(), Buffer(), list[str]()

    def read() -> Reading[None]:
        literals = Literals(str, strict=True)
        if (yield from literals.translate(scanner, json, text[0], keyed=text[0] == "{")):
            yield from scanner.space()
            if scanner.is_over:
                results.append(json.text)

    if text[0] != '"':
        scanner.start(read())
        scanner.write(text[1:])
        scanner.finish("stop")
    return results[0] if results else None
