"""Translating literals to JSON as they come: Python's, JSON's and those with bare keys.

Nesting is kept on a list, so that no depth can exhaust Python's stack.
"""

import re
from collections.abc import Callable

from thinksplit.split.calls.json_text import CONSTANTS, NUMBER, StringWriter, quoted, scalar_start
from thinksplit.split.lexicon import CODES, SPACE
from thinksplit.split.scanner import Reading, Scanner, Terminals, terminals
from thinksplit.split.sinks import Buffer, Sink

_CLOSER_OF = {"{": "}", "[": "]", "(": ")"}
_OPENERS, _COMMA, _ASSIGN = terminals(*_CLOSER_OF), terminals(","), terminals(":", "=")
_PYTHON_QUOTES = ("'", '"', "'''", '"""')
_BARE_KEY = re.compile(rf"[^:=,(){{}}<\n{CODES}]*")
_BARE_VALUE = re.compile(rf"[^,(){{}}\[\]<\n{CODES}]*")
_KEYWORD = re.compile(rf"""[^'":=,(){{}}<\n{CODES}]*""")
_LOOSE_NUMBER = re.compile(r"\+?(-?)([0-9]*)(?:\.([0-9]*))?([eE][+-]?[0-9]+)?")
_DIGIT_GAP = re.compile("(?<=[0-9])_(?=[0-9])")
_HEX_DIGITS = re.compile("[0-9a-fA-F]*")
_HEX_ESCAPES = {"x": 2, "u": 4, "U": 8}
_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_ESCAPES |= {"\\": "\\", "'": "'", '"': '"', "/": "/", "\n": ""}


class Literals:
    def __init__(
        self,
        spell: Callable[[str], str],
        raw_quote: str = "",
        close: str = "",
        strict: bool = False,
    ) -> None:
        """`raw_quote` encloses strings without escapes, and `close` ends the block of calls.

        `strict` refuses bare words as strings.
        """
        self._close = terminals(close, f"]{close}" if close else "")
        self._spell = spell
        self._raw_quote = raw_quote
        self._quotes = terminals(raw_quote, *_PYTHON_QUOTES)
        self._strict = strict

    def translate(self, scanner: Scanner, out: Sink, opener: str, keyed: bool) -> Reading[bool]:
        """Translate a container from after its opener. Returns whether it was whole.

        If it was not, the scanner's capture holds the text that could not be translated.
        """
        open_containers = [(_CLOSER_OF[opener], keyed)]
        out.write("{" if keyed else "[")
        is_first = True
        while open_containers:
            closer, keyed = open_containers[-1]
            scanner.start_capture()
            yield from scanner.space()
            has_comma = not is_first and bool((yield from scanner.accept(_COMMA)))
            yield from scanner.space()
            if (yield from scanner.accept(terminals(closer))):
                out.write("}" if keyed else "]")
                open_containers.pop()
                is_first = False
                continue
            if scanner.is_over:
                scanner.start_capture()
                out.write("," if has_comma else "")
            if scanner.is_over or not (is_first or has_comma):
                return False
            if not (yield from self._start_item(scanner, out, ", " if has_comma else "", keyed)):
                return False
            if opener := (yield from scanner.accept(_OPENERS)):
                open_containers.append((_CLOSER_OF[opener], opener == "{"))
                out.write("{" if opener == "{" else "[")
            elif not (yield from self._scalar(scanner, out, is_argument=keyed and closer == ")")):
                return False
            is_first = bool(opener)
        scanner.end_capture()
        return True

    def _start_item(self, scanner: Scanner, out: Sink, comma: str, keyed: bool) -> Reading[bool]:
        if keyed:
            if quote := (yield from scanner.accept(self._quotes)):
                yield from self._string(scanner, source := Buffer(), quote, is_argument=False)
                key = source.text
                yield from scanner.space()
            else:
                if (yield from scanner.peek()) in ("[", "]"):  # Only inside a key: `page[size]`.
                    return False
                word = (yield from scanner.take(_BARE_KEY)).rstrip(SPACE)
                key = quoted(word)
                if not word or (self._strict and not NUMBER.fullmatch(word)):
                    return False
            if scanner.is_over:
                out.write(comma + (key if quote else key[:-1]))
                scanner.end_capture()
            if not (yield from scanner.accept(_ASSIGN)):
                return False
            comma += f"{key}: "
        out.write(comma)
        scanner.end_capture()
        yield from scanner.space()
        return True

    def _scalar(self, scanner: Scanner, out: Sink, is_argument: bool) -> Reading[bool]:
        if quote := (yield from scanner.accept(self._quotes)):
            return (yield from self._string(scanner, out, quote, is_argument))
        if scanner.ends_in(self._quotes):
            return False
        word = (yield from scanner.take(_BARE_VALUE)).rstrip(SPACE)
        if scanner.is_over:
            start = scalar_start(word)
            out.write(quoted(word)[:-1] if start is None else start)
            return False
        json = CONSTANTS.get(word) or _number(word)
        if json or (word and not self._strict):
            out.write(json or quoted(word))
            return True
        return False

    def _string(self, scanner: Scanner, out: Sink, quote: str, is_argument: bool) -> Reading[bool]:
        out.write('"')
        inside = StringWriter(out, self._spell)
        wanted = terminals(quote) if quote == self._raw_quote else terminals(quote, "\\")
        while found := (yield from scanner.until(wanted, inside)):
            if found == "\\":
                yield from _translate_escape(scanner, out, inside)
            elif is_argument and not (yield from _argument_ends(scanner, self._close)):
                inside.write(found)
            else:
                out.write('"')
                return True
        return False


def _argument_ends(scanner: Scanner, close: Terminals) -> Reading[bool]:
    """Early LFM2.5 escapes no quotes, so one ends an argument only if the call goes on after it."""
    ahead = yield from scanner.space()
    found = yield from scanner.accept(terminals(",", ")"))
    ahead += found + (yield from scanner.space())
    if found == ",":
        keyword = yield from scanner.take(_KEYWORD)
        ahead += keyword + (yield from scanner.space())
        ends = (yield from scanner.peek()) in ("=" if keyword else ")", "")
    elif (yield from scanner.sees(close)):
        ends = True
    else:
        following = yield from scanner.peek()
        ends = not following or (found == ")" and bool(re.match(rf"[\],<{CODES}]", following)))
    scanner.unread(ahead)
    return ends


def _translate_escape(scanner: Scanner, out: Sink, inside: Sink) -> Reading[None]:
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


def _number(word: str) -> str | None:
    """JSON for a number, also for `007`, `+1`, `.5`, `1.` and `1_000`."""
    parts = _LOOSE_NUMBER.fullmatch(_DIGIT_GAP.sub("", word))
    if not parts or not (parts[2] or parts[3]):
        return None
    sign, whole, fraction, exponent = parts.groups()
    fraction = "" if fraction is None else f".{fraction or 0}"
    return f"{sign}{whole.lstrip('0') or 0}{fraction}{exponent or ''}"
