"""Reading the key of a member, in JSON, in Python or bare, with its quotes and its colon."""

import re
from collections.abc import Collection
from typing import NamedTuple

from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.json_text import decode_string, is_json, scalar
from thinksplit.split.lexicon import CODES, SPACE
from thinksplit.split.scanner import Reading, Scanner, lookahead, terminals
from thinksplit.split.sinks import Buffer

COLONS = re.compile(f"[{SPACE}:=]*")
"""What stands between a key and its value, if colons are counted loosely."""

_BARE_KEY = re.compile(rf"""[^:=,(){{}}<\n"'{CODES}]*""")
_WORD_LIKE = re.compile(r"[\w$@][\w$@.-]*")
_QUOTES = re.compile("""["']*""")
_DOUBLED_QUOTE = lookahead(_QUOTES.pattern)
_AS_JSON = {"\\'": "'", '"': '\\"'}
_VALUE_ENDS = (",", "}", "]", ")")


class Key(NamedTuple):
    name: str
    quote: str
    """The quote that opens it, if any."""
    colon: str
    """All that stands between the key and its value."""
    is_sound: bool = True
    """Whether it has both its quotes or neither."""
    is_cut: bool = False
    """Whether the text ends before its colon. `is_sound` is then about its last quote."""
    source: str = ""
    """The key as it was written, if that is a JSON string."""

    @property
    def has_colon(self) -> bool:
        return bool(self.colon.strip(SPACE))

    @property
    def is_word_like(self) -> bool:
        return bool(_WORD_LIKE.fullmatch(self.name))


def read_key(scanner: Scanner, framing: Framing, expected: Collection[str]) -> Reading[Key | None]:
    """Consumes nothing if no key comes next. An expected key is known under the most damage."""
    with scanner.marked() as start:
        key = yield from _read_quoted(scanner, framing, expected)
        if key is None:
            scanner.seek(start)
            key = yield from _read_loose(scanner, expected)
        if key is None:
            scanner.seek(start)
    return key


def _read_quoted(
    scanner: Scanner, framing: Framing, expected: Collection[str]
) -> Reading[Key | None]:
    quote = yield from scanner.accept(terminals('"', "'", framing.raw_quote))
    if not quote:
        return None
    is_raw = quote == framing.raw_quote
    ends = terminals(quote, "\n") if is_raw else terminals(quote, "\n", skip=r"\\.", waits=("\\",))
    end = yield from scanner.until(ends, inside := Buffer())
    text = framing.spell(inside.text)
    name = text if is_raw else _unescaped(text)
    if not end:
        is_key = not framing.bounds.could_start_in(inside.text + "\0")
        return Key(text if name is None else name, quote, "", False, True) if is_key else None
    if end != quote or name is None:
        return None
    source = f'"{text}"' if quote == '"' and is_json(f'"{text}"') else ""
    key = Key(name, quote, (yield from scanner.take(COLONS)), source=source)
    if key.has_colon:
        return key
    if scanner.is_over:
        return key._replace(is_cut=True)
    following = yield from scanner.peek()
    is_doubled = following == quote and not key.colon
    if is_doubled and (yield from scanner.look(_DOUBLED_QUOTE))["next"] in (":", "="):
        return None
    return key if following not in _VALUE_ENDS and (name in expected or key.is_word_like) else None


def _read_loose(scanner: Scanner, expected: Collection[str]) -> Reading[Key | None]:
    quotes = yield from scanner.take(_QUOTES)
    start = scanner.position
    run = yield from scanner.take(_BARE_KEY)
    name = run.rstrip(SPACE)
    if not name or name[0] in "[]":  # Brackets are only inside a key: `page[size]`.
        return None
    if scanner.is_over:
        return Key(name, quotes[:1], "", False, True)
    closing = yield from scanner.take(_QUOTES)
    key = Key(name, quotes[:1], (yield from scanner.take(COLONS)), not (quotes or closing))
    if key.has_colon and (key.is_sound or key.is_word_like or name in expected):
        return key
    # Without its colon, a key runs straight into its value.
    fits = [each for each in expected if run.startswith(each) and _starts_value(run[len(each) :])]
    if len(fits) != 1:
        return None
    scanner.seek(start + len(fits[0]))
    key = Key(fits[0], quotes[:1], (yield from scanner.space()), not quotes)
    return None if (yield from scanner.peek()) in _VALUE_ENDS else key


def _starts_value(text: str) -> bool:
    text = text.strip(SPACE)
    return not text or text[0] == "[" or scalar(text) is not None


def _unescaped(text: str) -> str | None:
    if "\\" not in text:
        return text
    source = re.sub(r'\\.|"', lambda part: _AS_JSON.get(part[0], part[0]), text)
    return decode_string(f'"{source}"')
