"""Looking ahead in literal arguments, to tell whether a value ends where the scanner stands."""

import re
from collections.abc import Callable
from enum import Enum

from thinksplit.split.calls.framing import WORD, Framing
from thinksplit.split.calls.keys import read_key
from thinksplit.split.calls.nesting import Container
from thinksplit.split.lexicon import SPACE
from thinksplit.split.scanner import Reading, Scanner, lookahead, terminals

CLOSERS = ("}", "]", ")")
GAP = re.compile(f"[{SPACE},]*")
"""What stands between two items, if commas are counted loosely."""

NEXT_JSON_ITEM = lookahead(
    rf'(?P<gap>[{SPACE}]*(?P<comma>,?)[{SPACE}]*)(?:"(?P<key>[^"\\\x00-\x1f]*)(?P<end>"[ ]*)?)?'
)
_CALL_TRAILER = re.compile(rf"[{SPACE}}}\])]*")
_BETWEEN_CALLS = lookahead(rf'[{SPACE},;{{"]*')
_CLOSER_AND_QUOTE = lookahead(r'(?:[}\]]"?)?')
_NEXT_CALL = re.compile(r"\), ?([\w.-]+)\(")
_KEYS_BESIDE_ARGUMENTS = ("name", "id", "type")


class Bound(Enum):
    NONE = 0
    POSSIBLE = 1
    """What follows could be the next item, but text inside a string looks like that too."""
    CERTAIN = 2
    """An expected key follows, or the end of the call."""


class Bounds:
    """Nothing here consumes any text."""

    def __init__(
        self, scanner: Scanner, framing: Framing, is_json: bool, offers: Callable[[str], bool]
    ) -> None:
        self._scanner = scanner
        self._framing = framing
        self._is_json = is_json
        self._offers = offers

    def may_end(self, container: Container, quote: str) -> Reading[bool]:
        """Whether the arguments could go on from here. That holds after every well-formed value."""
        scanner = self._scanner
        if self._is_json and (yield from self._is_quoted_closer()):
            return False
        if self._is_json and container.is_keyed:
            item = yield from scanner.look(NEXT_JSON_ITEM)
            if item["next"] == (":" if item["comma"] and item["end"] else "}") and (
                item["comma"] or item["key"] is None
            ):
                return True
        with scanner.looking_ahead():
            has_comma = "," in (yield from scanner.take(GAP))
            following = yield from scanner.peek()
            if (yield from self.at_bound()) or scanner.ends_in(self._framing.bounds):
                return True
            if following in CLOSERS:
                return self._is_json or (yield from self._closer_is_real(container))
            if container.is_keyed:
                return (yield from self._key_may_follow(container, quote, has_comma))
            return has_comma or (yield from self._item_may_follow(quote))

    def must_end(self, container: Container) -> Reading[Bound]:
        """How surely a value ends here, whose own text cannot tell."""
        scanner = self._scanner
        with scanner.looking_ahead():
            has_comma = "," in (yield from scanner.take(GAP))
            if (following := (yield from scanner.peek())) in CLOSERS:
                if following != container.closer:
                    return Bound.NONE
                return Bound.POSSIBLE if container.parent else (yield from self._call_ends())
            if not container.is_keyed:
                return Bound.POSSIBLE if has_comma else Bound.NONE
            key = yield from read_key(scanner, self._framing, container.expected)
            if not key or not key.has_colon:
                return Bound.POSSIBLE if has_comma and container.takes_positions else Bound.NONE
            if key.name in container.expected and (has_comma or key.quote):
                return Bound.CERTAIN
            is_plausible = has_comma and key.is_sound and not container.shape.keys
            return Bound.POSSIBLE if is_plausible else Bound.NONE

    def at_bound(self) -> Reading[bool]:
        """Whether a marker that ends the call comes next, or nothing."""
        return bool((yield from self._scanner.sees(self._framing.bounds))) or self._scanner.is_over

    def next_call_starts(self) -> Reading[bool]:
        """Whether a call in Python's syntax comes next."""
        word = yield from self._scanner.look(WORD)
        is_name = self._offers(word[0]) or (self._framing.is_in_lines and bool(word[0]))
        return word["next"] == "(" and is_name

    def holds_next_call(self, text: str) -> bool:
        """Whether text that may be a string's has run on into the next call of a Python list."""
        return not self._is_json and any(map(self._offers, _NEXT_CALL.findall(text)))

    def _is_quoted_closer(self) -> Reading[bool]:
        """As in `"echo "}" now"`. No well-formed JSON has a quote right after a closer."""
        ahead = yield from self._scanner.look(_CLOSER_AND_QUOTE)
        return ahead[0].endswith('"') and ahead["next"] in (" ", ")", ",", ";", ".")

    def _closer_is_real(self, container: Container) -> Reading[bool]:
        """Early LFM2.5 escapes no quotes, so code in its strings often has one before a bracket."""
        if container.parent or container.closer != ")":
            return True
        trailer = yield from self._scanner.take(_CALL_TRAILER)
        if "]" in trailer or (yield from self.at_bound()) or (yield from self.next_call_starts()):
            return True
        return (yield from self._scanner.peek()) in (",", "<", ">")

    def _key_may_follow(self, container: Container, quote: str, has_comma: bool) -> Reading[bool]:
        scanner, framing = self._scanner, self._framing
        if has_comma and container.takes_positions:
            return True
        if key := (yield from read_key(scanner, framing, container.expected)):
            if key.is_cut:
                return has_comma or quote == framing.raw_quote
            if key.name in container.expected:
                return has_comma or bool(key.quote) or (key.is_sound and not self._is_json)
            is_raw = quote == framing.raw_quote
            is_marked = (key.quote and key.is_sound) or (is_raw and not container.shape.keys)
            return bool(has_comma and (key.has_colon or key.quote)) or bool(
                is_marked and key.has_colon
            )
        # The container's own closer may be missing.
        if container.parent:
            return has_comma and (yield from scanner.peek()) == "{"
        return (yield from self.next_call_starts())

    def _item_may_follow(self, quote: str) -> Reading[bool]:
        """In a list whose comma is missing."""
        scanner = self._scanner
        if not (yield from scanner.accept(terminals(quote))):
            return False
        return (yield from scanner.peek()) not in (",", quote[0], *CLOSERS)

    def _call_ends(self) -> Reading[Bound]:
        scanner = self._scanner
        yield from scanner.take(_CALL_TRAILER)
        if (yield from self.at_bound()):
            return Bound.NONE if scanner.is_cut else Bound.CERTAIN
        scanner.skip((yield from scanner.look(_BETWEEN_CALLS))[0])
        if (yield from self.next_call_starts()):
            return Bound.POSSIBLE
        word = yield from scanner.look(WORD)
        is_key = word[0] in _KEYS_BESIDE_ARGUMENTS and word["next"] == '"'
        return Bound.POSSIBLE if is_key else Bound.NONE
