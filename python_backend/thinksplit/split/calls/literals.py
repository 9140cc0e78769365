"""Reading literals as they come: JSON's, Python's and those with bare keys.

Well-formed JSON is copied byte for byte. The other two, and damage that has one meaning, are
translated.
"""

import re
from collections.abc import Callable

from thinksplit.split.calls.bounds import CLOSERS, GAP, NEXT_JSON_ITEM, Bounds
from thinksplit.split.calls.brackets import CLOSER_OF, Brackets
from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.json_text import copy_container, quoted, scalar, scalar_start
from thinksplit.split.calls.keys import COLONS, Key, read_key
from thinksplit.split.calls.nesting import Container
from thinksplit.split.calls.schema import Shape
from thinksplit.split.calls.strings import Outcome, StringReader
from thinksplit.split.calls.unquoted import read_unquoted
from thinksplit.split.lexicon import SPACE
from thinksplit.split.notes import Repair
from thinksplit.split.scanner import Reading, Scanner, lookahead, terminals
from thinksplit.split.sinks import Buffer, Sink

_SCALAR = re.compile(r"[\w.+-]*")
_JSON_QUOTES = terminals('"', '"""')
_QUOTES = ("'", '"')
_PREFIX = lookahead("[rRuU]?")
_AFTER_SPACE = lookahead(f"[{SPACE}]*")


class LiteralReader:
    """Reads one container, and writes it as JSON."""

    def __init__(
        self,
        scanner: Scanner,
        out: Sink,
        note: Callable[[Repair], None],
        framing: Framing,
        offers: Callable[[str], bool],
        is_json: bool,
    ) -> None:
        """`note` is told of each repair, and `offers` knows the names that start another call."""
        self._scanner = scanner
        self._out = out
        self._note = note
        self._framing = framing
        self._is_json = is_json
        self._bounds = Bounds(scanner, framing, is_json, offers)
        self._brackets = Brackets(scanner, out, note, framing, self._bounds, is_json)

    def read_arguments(self, opener: str, shape: Shape, is_enveloped: bool) -> Reading[bool]:
        """Read from after the opener, and return whether they were whole.

        `is_enveloped` says that they are a member of a JSON call, whose own brace should follow.
        """
        self._brackets.is_enveloped = is_enveloped
        self._brackets.open(opener, True, shape).takes_positions = opener == "("
        return self._read()

    def read_value(self, shape: Shape) -> Reading[bool]:
        """Read the container that comes next, and return whether it was whole."""
        yield from self._open_value((yield from self._scanner.peek()), shape)
        return (yield from self._read())

    def _read(self) -> Reading[bool]:
        scanner, outcome = self._scanner, Outcome.WHOLE
        while self._brackets.innermost and outcome is Outcome.WHOLE:
            container = self._brackets.innermost
            if self._is_json and container.is_keyed and (yield from self._copy_key(container)):
                outcome = yield from self._read_value(container)
                continue
            gap = yield from scanner.take(GAP)
            if (yield from self._bounds.at_bound()):
                outcome = yield from self._brackets.end_at_bound(gap)
            elif (following := (yield from scanner.peek())) in CLOSERS:
                outcome = yield from self._brackets.read_closer(container, gap, following)
            else:
                outcome = yield from self._read_item(container, gap)
        if outcome is Outcome.BROKEN and self._is_json:
            yield from copy_container(
                scanner, self._out, self._framing.structure, self._brackets.depth
            )
        return outcome is Outcome.WHOLE

    # Items.

    def _copy_key(self, container: Container) -> Reading[bool]:
        """A shortcut for the usual key of well-formed JSON, with its comma and its colon."""
        item = yield from self._scanner.look(NEXT_JSON_ITEM)
        if not (item["end"] and item["next"] == ":" and container.is_empty != bool(item["comma"])):
            return False
        self._scanner.skip(item[0])
        self._out.write(item[0] + self._colon((yield from self._scanner.take(COLONS))))
        self._begin_item(container, item["key"])
        return True

    def _read_item(self, container: Container, gap: str) -> Reading[Outcome]:
        scanner, quotes = self._scanner, self._framing.quotes
        if not container.is_keyed:
            if not self._is_json and (yield from self._parents_key_follows(container)):
                scanner.unread(gap)
                return self._brackets.supply_closer(container)
            if self._brackets.last_closed and not gap and (yield from scanner.sees(quotes)):
                return Outcome.BROKEN  # What looked like a container was the text of a string.
            self._out.write(self._comma(container, gap))
            self._begin_item(container)
        elif key := (yield from read_key(scanner, self._framing, container.expected)):
            container.takes_positions = False
            self._out.write(self._comma(container, gap) + self._key(key))
            if key.is_cut:
                return Outcome.OPEN
            self._begin_item(container, key.name)
        else:
            return (yield from self._read_without_key(container, gap))
        return (yield from self._read_value(container))

    def _read_without_key(self, container: Container, gap: str) -> Reading[Outcome]:
        scanner, parent = self._scanner, container.parent
        following = yield from scanner.peek()
        if container.is_empty and (yield from self._opener_repeats(container, following)):
            scanner.skip(following)
            container.closer = CLOSER_OF[following]
            self._note("bracket")
            return Outcome.WHOLE
        if container.takes_positions and (position := (yield from self._position(container))):
            self._out.write(f"{self._comma(container, gap)}{quoted(position)}: ")
            self._begin_item(container, position)
            self._note("syntax")
            return (yield from self._read_value(container))
        is_next_call = not parent and (yield from self._bounds.next_call_starts())
        scanner.unread(gap)
        if is_next_call or (following == "{" and parent and not parent.is_keyed):
            return self._brackets.supply_closer(container)
        return Outcome.BROKEN

    def _opener_repeats(self, container: Container, opener: str) -> Reading[bool]:
        """As in `{{"a": 1}` and in `f({"a": 1})`."""
        if opener not in ("{", "("):
            return False
        scanner = self._scanner
        with scanner.looking_ahead():
            scanner.skip(opener)
            yield from scanner.space()
            is_empty = (yield from scanner.peek()) == CLOSER_OF[opener]
            key = yield from read_key(scanner, self._framing, container.expected)
        first = next(iter(container.expected), None)
        if container.takes_positions and first and container.shape.member(first).allows("object"):
            return bool(key and key.name in container.expected)
        return is_empty or bool(key)

    def _position(self, container: Container) -> Reading[str | None]:
        """The key for a value that stands by its position. A bare word could be anything."""
        scanner = self._scanner
        with scanner.looking_ahead():
            is_value = (
                (yield from scanner.peek()) in CLOSER_OF
                or (yield from scanner.sees(self._framing.quotes))
                or scalar((yield from scanner.take(_SCALAR)))
            )
        return next(iter(container.expected), None) if is_value else None

    def _parents_key_follows(self, container: Container) -> Reading[bool]:
        scanner, parent = self._scanner, container.parent
        if not (parent and parent.is_keyed and (yield from scanner.peek()).isalpha()):
            return False
        with scanner.looking_ahead():
            key = yield from read_key(scanner, self._framing, parent.expected)
        return bool(key and key.has_colon and key.name in parent.expected)

    def _begin_item(self, container: Container, key: str | None = None) -> None:
        container.is_empty, self._brackets.last_closed = False, None
        if key is not None:
            container.key, container.keys[key] = key, None

    def _comma(self, container: Container, gap: str) -> str:
        if gap.count(",") != (not container.is_empty):
            self._note("separator")
        elif self._is_json:
            return gap
        return "" if container.is_empty else ", "

    def _colon(self, written: str) -> str:
        if written.strip(SPACE) not in ((":",) if self._is_json else (":", "=")):
            self._note("separator")
        elif self._is_json:
            return written
        return ": "

    def _key(self, key: Key) -> str:
        text = key.source if self._is_json and key.source else quoted(key.name)
        if key.is_cut:
            return text + key.colon * self._is_json if key.is_sound else quoted(key.name)[:-1]
        if not key.is_sound or (self._is_json and not key.source):
            self._note("key")
        return text + self._colon(key.colon)

    # Values.

    def _read_value(self, container: Container) -> Reading[Outcome]:
        scanner, framing = self._scanner, self._framing
        following = yield from scanner.peek()
        if self._is_json and following == '"':
            if (quote := (yield from scanner.accept(_JSON_QUOTES))) != following:
                self._note("quote")
            return (yield from self._read_string(container, quote))
        prefix = ""
        if following.isalpha() and (ahead := (yield from scanner.look(_PREFIX)))["next"] in _QUOTES:
            scanner.skip(prefix := ahead[0])
        if quote := (yield from scanner.accept(framing.quotes)):
            is_remnant = quote != framing.raw_quote and quote in framing.quote_remnants.strings
            if self._is_json or is_remnant:
                self._note("quote")
            quote = framing.raw_quote if is_remnant else quote
            return (yield from self._read_string(container, quote, prefix.lower() == "r"))
        if scanner.ends_in(framing.quotes) or (yield from self._bounds.at_bound()):
            return Outcome.OPEN
        if following in CLOSER_OF:
            yield from self._open_value(following, container.value_shape)
            return Outcome.WHOLE
        word = yield from scanner.take(_SCALAR)
        json = scalar(word)
        if scanner.is_over and (scanner.is_cut or not json):
            start = word if self._is_json else scalar_start(word)
            self._out.write(quoted(word)[:-1] if start is None else start)
            return Outcome.OPEN
        if json and (yield from self._scalar_ends()):
            if self._is_json and json != word:
                self._note("syntax")
            self._out.write(json)
            return Outcome.WHOLE
        scanner.unread(word)
        found = yield from read_unquoted(scanner, framing, self._bounds, container, self._is_json)
        if found is None:
            return Outcome.BROKEN
        if not found.is_scalar:
            self._note("quote")
        if found.quote:
            return (yield from self._read_string(container, found.quote))
        self._out.write(found.json)
        return Outcome.WHOLE

    def _scalar_ends(self) -> Reading[bool]:
        scanner = self._scanner
        if (yield from scanner.look(_AFTER_SPACE))["next"] in (",", "", *CLOSERS):
            return True
        with scanner.looking_ahead():
            yield from scanner.space()
            return (yield from self._bounds.at_bound())

    def _read_string(
        self, container: Container, quote: str, keeps_backslashes: bool = False
    ) -> Reading[Outcome]:
        parts = self._scanner, self._out, self._note, self._framing, self._bounds
        return StringReader(*parts, container, quote, self._is_json, keeps_backslashes).read()

    def _open_value(self, opener: str, shape: Shape) -> Reading[None]:
        self._scanner.skip(opener)
        is_keyed = opener == "{" and (self._is_json or not (yield from self._is_set(shape)))
        self._brackets.open(opener, is_keyed, shape)

    def _is_set(self, shape: Shape) -> Reading[bool]:
        scanner = self._scanner
        with scanner.looking_ahead():
            yield from scanner.space()
            if (yield from scanner.peek()) in ("{", "}", "") or not shape.allows("array"):
                return False
            key = yield from read_key(scanner, self._framing, shape.keys)
            return key is None or (key.is_cut and not shape.allows("object"))


def translate_literal(
    text: str, framing: Framing, shape: Shape, is_json: bool
) -> tuple[str | None, list[Repair]]:
    """The JSON for a text that is one whole container, and the repairs that it has needed."""
    scanner, out, repairs, results = Scanner(), Buffer(), list[Repair](), list[str]()

    def read() -> Reading[None]:
        reader = LiteralReader(scanner, out, repairs.append, framing, lambda name: False, is_json)
        if (yield from reader.read_value(shape)) and not (yield from scanner.peek()):
            results.append(out.text)

    scanner.start(read())
    scanner.write(text.strip(SPACE))
    scanner.finish("stop")
    return results[0] if results else None, repairs
