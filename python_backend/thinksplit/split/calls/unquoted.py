"""Finding the end of a value that starts with no quote and is no number by itself."""

import re
from typing import NamedTuple

from thinksplit.split.calls.bounds import CLOSERS, Bound, Bounds
from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.json_text import CONSTANTS, quoted, scalar
from thinksplit.split.calls.keys import read_key
from thinksplit.split.calls.nesting import Container
from thinksplit.split.lexicon import CODES, SPACE
from thinksplit.split.scanner import Reading, Scanner, lookahead, terminals
from thinksplit.split.sinks import Buffer

_WORD = lookahead(r"[\w.+-]*")
_LEADING_SCALAR = re.compile("|".join([*CONSTANTS, r"-?[0-9]+(?:\.[0-9]+)?"]))
_STRUCTURE = re.compile(rf"""[:=(){{}}\[\]"'<\n{CODES}]""")
_OTHER_QUOTE = lookahead(r"""(?:[`“”„‘’«]|\\["']?|[bBfFrR]{1,2}["']?)?""")
_MOST_STOPS = 64


class Unquoted(NamedTuple):
    json: str = ""
    """The value, which has been consumed."""
    is_scalar: bool = False
    quote: str = ""
    """Or the quote that closes it. Then only the first is missing, and nothing was consumed."""


def read_unquoted(
    scanner: Scanner, framing: Framing, bounds: Bounds, container: Container, is_json: bool
) -> Reading[Unquoted | None]:
    """None, with nothing consumed, if the text has no one meaning."""
    opening = (yield from scanner.look(_OTHER_QUOTE))[0]
    if opening and not (opening.isalpha() or opening == "\\"):
        return None  # The value's own text may hold these marks, or they may be meant as quotes.
    with scanner.marked() as start:
        if json := (yield from _scalar_before_item(scanner, framing, container)):
            return Unquoted(json, is_scalar=True)
        scanner.seek(start)
        quote, end = yield from _find_end(scanner, framing, bounds, container)
        scanner.seek(start if end is None else end)
        text = scanner.text_since(start).rstrip(SPACE)
        shape = container.value_shape
        is_plain = not (is_json or _STRUCTURE.search(text) or _LEADING_SCALAR.match(text))
        if text and not quote and (shape.is_text or is_plain or _is_odd_number(text, is_json)):
            return Unquoted(quoted(framing.spell(text)))
        scanner.seek(start)
    return Unquoted(quote=quote) if quote and shape.allows("string") else None


def _is_odd_number(text: str, is_json: bool) -> bool:
    """As in `2 + 2` and `1_`, which fit no type and so are strings."""
    return not is_json and bool(re.fullmatch(r"[0-9_.+*/ -]+", text))


def _scalar_before_item(
    scanner: Scanner, framing: Framing, container: Container
) -> Reading[str | None]:
    """A number or a constant after which the comma is missing."""
    word = (yield from scanner.look(_WORD))[0]
    found = _LEADING_SCALAR.match(word)
    if not found or container.value_shape.is_text:
        return None
    written = word if scalar(word) else found[0]
    scanner.skip(written)
    with scanner.looking_ahead():
        space = yield from scanner.space()
        if container.is_keyed:
            key = yield from read_key(scanner, framing, container.expected)
            is_item = (
                key and key.has_colon and (key.quote or space or key.name in container.expected)
            )
        else:
            following = (yield from scanner.look(_WORD))[0]
            is_item = space and (scalar(following) or (yield from scanner.peek()) in "\"'[{")
    return scalar(written) if is_item else None


def _find_end(
    scanner: Scanner, framing: Framing, bounds: Bounds, container: Container
) -> Reading[tuple[str, int | None]]:
    """The quote that closes the value, or else the position at which it ends."""
    quotes = ('"', "'", framing.raw_quote)
    wanted = terminals(*quotes, ",", *CLOSERS, *framing.bounds.strings, skip=r"\\.", waits=("\\",))
    first_end = None
    for _ in range(_MOST_STOPS):
        found = yield from scanner.until(wanted, Buffer())
        if not found or found in framing.bounds.strings:
            break
        if found in quotes:
            if (yield from bounds.may_end(container, found)):
                return found, None
            if found == "'":  # It may be an apostrophe.
                continue
            break
        scanner.unread(found)
        bound = yield from bounds.must_end(container)
        if bound is not Bound.NONE and first_end is None:
            first_end = scanner.position
        if bound is Bound.CERTAIN or (bound is Bound.POSSIBLE and found in CLOSERS):
            break
        scanner.skip(found)
    return "", first_end
