"""Copying JSON as it comes, and writing it from other spellings."""

import re
from collections.abc import Callable
from functools import lru_cache
from json.encoder import encode_basestring as quoted

import msgspec

from thinksplit.split.scanner import Reading, Scanner, Terminals, terminals
from thinksplit.split.sinks import FastPath, Sink

__all__ = [
    "CONSTANTS",
    "NUMBER",
    "StringWriter",
    "copy_container",
    "copy_string",
    "decode_string",
    "is_json",
    "quoted",
    "scalar",
    "scalar_start",
    "structure_or",
]

CONSTANTS = {"true": "true", "false": "false", "null": "null"}
CONSTANTS |= {"True": "true", "False": "false", "None": "null"}
NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")

_LOOSE_NUMBER = re.compile(r"\+?(-?)([0-9]*)(?:\.([0-9]*))?([eE][+-]?[0-9]+)?")
_DIGIT_GAP = re.compile("(?<=[0-9])_(?=[0-9])")
_DEPTH_CHANGE = {"{": 1, "[": 1, "}": -1, "]": -1}
_STRING_END = terminals('"', skip=r"\\.", waits=("\\",))
_WHOLE_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'


def structure_or(*markers: str) -> Terminals:
    """For `copy_container`: outside a string, any of these markers ends the JSON early."""
    on_new_line = ("\n" + text for text in markers if text)
    return terminals('"', *_DEPTH_CHANGE, *markers, *on_new_line, skip=_WHOLE_STRING)


def copy_container(
    scanner: Scanner, sink: Sink, structure: Terminals, depth: int = 0
) -> Reading[bool]:
    """Copy the object or array that comes next, byte for byte. Returns whether it was whole.

    With a `depth`, copy the rest of that many that are open already.
    """
    while True:
        found = yield from scanner.until(structure, sink)
        if found == '"':
            if not (yield from copy_string(scanner, sink)):
                return False
        elif found in _DEPTH_CHANGE:
            sink.write(found)
            depth += _DEPTH_CHANGE[found]
            if depth <= 0:
                return True
        else:
            scanner.unread(found)
            return False


def copy_string(scanner: Scanner, sink: Sink) -> Reading[bool]:
    """Copy a string whose first quote is consumed, with both quotes. Whether it was whole."""
    sink.write('"')
    found = yield from scanner.until(_STRING_END, sink)
    sink.write(found)
    return bool(found)


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def decode_string(source: str) -> str | None:
    """The text of a JSON string, and None for anything else."""
    try:
        return msgspec.json.decode(source, type=str)
    except msgspec.DecodeError:
        return None


def scalar(word: str) -> str | None:
    """The JSON for a constant or a number, also for `None`, `007`, `+1`, `.5`, `1.` and `1_000`."""
    if NUMBER.fullmatch(word):
        return word
    parts = _LOOSE_NUMBER.fullmatch(_DIGIT_GAP.sub("", word))
    if not parts or not (parts[2] or parts[3]):
        return CONSTANTS.get(word)
    sign, whole, fraction, exponent = parts.groups()
    fraction = "" if fraction is None else f".{fraction or 0}"
    return f"{sign}{whole.lstrip('0') or 0}{fraction}{exponent or ''}"


def scalar_start(text: str) -> str | None:
    """The JSON for what could be the start of a number or a constant."""
    if NUMBER.fullmatch(text) or NUMBER.fullmatch(text + "0"):
        return text
    starts = (json[: len(text)] for word, json in CONSTANTS.items() if word.startswith(text))
    return next(starts, None)


class StringWriter(Sink):
    """Turns raw text into the inside of a JSON string."""

    def __init__(self, sink: Sink, spell: Callable[[str], str]) -> None:
        self._sink = sink
        self._spell = spell
        self.fast_path = _escaping(sink.fast_path) if sink.fast_path else None

    def write(self, text: str) -> None:
        self._sink.write(quoted(self._spell(text))[1:-1])


@lru_cache(maxsize=64)  # Streams share what they learn of a fast path only if it is the same one.
def _escaping(path: FastPath) -> FastPath:
    return path._replace(make=lambda text: path.make(quoted(text)[1:-1]))
