"""Turning the escapes of JSON's and of Python's strings into valid JSON."""

import re

from thinksplit.split.scanner import Reading, Scanner, lookahead
from thinksplit.split.sinks import Sink

VALID_IN_JSON = r'\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}'
CONTROLS = tuple(map(chr, range(0x20)))

_AFTER_BACKSLASH = lookahead("(?:u[0-9a-fA-F]{0,4})?")
_HEX_DIGITS = re.compile("[0-9a-fA-F]*")
_HEX_ESCAPES = {"x": 2, "u": 4, "U": 8}
_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_ESCAPES |= {"\\": "\\", "'": "'", '"': '"', "/": "/", "\n": ""}


def copy_json_escape(scanner: Scanner, out: Sink) -> Reading[bool]:
    """From after the backslash. An invalid escape keeps it as text, and gives False."""
    ahead = yield from scanner.look(_AFTER_BACKSLASH)
    escape = ahead[0] or ahead["next"]
    if re.fullmatch(VALID_IN_JSON, "\\" + escape) or not ahead["next"]:
        scanner.skip(escape)
        out.write("\\" + escape)
        return True
    out.write("\\\\")
    return False


def translate_python_escape(scanner: Scanner, out: Sink, inside: Sink) -> Reading[None]:
    """From after the backslash. `out` takes JSON, and `inside` the text of the same string."""
    letter = yield from scanner.peek()
    if letter in _ESCAPES:
        scanner.skip(letter)
        inside.write(_ESCAPES[letter])
    elif length := _HEX_ESCAPES.get(letter):
        scanner.skip(letter)
        digits = yield from scanner.take(_HEX_DIGITS)
        if len(digits) < length or (point := int(digits[:length], 16)) > 0x10FFFF:
            inside.write(f"\\{letter}{digits}")
        elif point > 0xFFFF:
            inside.write(chr(point) + digits[length:])
        else:  # Left as an escape, since it may be half of a surrogate pair.
            out.write(f"\\u{point:04x}{digits[length:]}")
    else:
        inside.write("\\")
