"""Reading literals as they come: JSON's, Python's and those with bare keys.

Well-formed JSON is copied byte for byte. The other two, and damage that has one meaning, are
translated. Nesting is kept in linked containers, so that no depth can exhaust Python's stack.
"""

import re
from collections.abc import Callable

from thinksplit.split.calls.bounds import CLOSERS, GAP, NEXT_JSON_ITEM, Bounds
from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.json_text import copy_container, quoted, scalar, scalar_start
from thinksplit.split.calls.keys import Key, read_key
from thinksplit.split.calls.nesting import Container
from thinksplit.split.calls.schema import Shape
from thinksplit.split.calls.strings import Outcome, StringReader
from thinksplit.split.calls.unquoted import read_unquoted
from thinksplit.split.lexicon import SPACE
from thinksplit.split.notes import Repair
from thinksplit.split.scanner import Reading, Scanner, lookahead, terminals
from thinksplit.split.sinks import Buffer, Sink

_CLOSER_OF = {"{": "}", "[": "]", "(": ")"}
_SCALAR = re.compile(r"[\w.+-]*")
_COLONS = re.compile(f"[{SPACE}:=]*")
_AFTER_SPACE = lookahead(f"[{SPACE}]*")
_TRAILING_CLOSERS = lookahead(rf"[{SPACE}}}\])]*")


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
        self._container: Container | None = None
        self._depth = 0
        self._is_enveloped = False
        self._closed_objects: list[Container] = []
        self._last_closed: Container | None = None
        """Set while nothing has followed its closer."""
        self._has_nested_object = self._has_guessed = self._may_be_shifted = False

    def read_arguments(
        self, opener: str, shape: Shape, is_enveloped: bool = False
    ) -> Reading[bool]:
        """Read from after the opener, and return whether they were whole.

        `is_enveloped` says that they are a member of a JSON call, whose own brace should follow.
        """
        self._is_enveloped = is_enveloped
        self._open(opener, True, shape).takes_positions = opener == "("
        return self._read()

    def read_value(self, shape: Shape) -> Reading[bool]:
        """Read the container that comes next, and return whether it was whole."""
        yield from self._open_value((yield from self._scanner.peek()), shape)
        return (yield from self._read())

    def _read(self) -> Reading[bool]:
        scanner, outcome = self._scanner, Outcome.WHOLE
        while self._container and outcome is Outcome.WHOLE:
            container = self._container
            if self._is_json and container.is_keyed and (yield from self._copy_key(container)):
                outcome = yield from self._read_value(container)
                continue
            gap = yield from scanner.take(GAP)
            if (yield from self._bounds.at_bound()):
                outcome = yield from self._end_at_bound(gap)
            elif (following := (yield from scanner.peek())) in CLOSERS:
                outcome = yield from self._read_closer(container, gap, following)
            else:
                outcome = yield from self._read_item(container, gap)
        if outcome is Outcome.BROKEN and self._is_json:
            yield from copy_container(scanner, self._out, self._framing.structure, self._depth)
        return outcome is Outcome.WHOLE

    # Items.

    def _copy_key(self, container: Container) -> Reading[bool]:
        """A shortcut for the usual key of well-formed JSON, with its comma and its colon."""
        item = yield from self._scanner.look(NEXT_JSON_ITEM)
        if not (item["end"] and item["next"] == ":" and container.is_empty != bool(item["comma"])):
            return False
        self._scanner.skip(item[0])
        self._out.write(item[0] + self._colon((yield from self._scanner.take(_COLONS))))
        self._begin_item(container, item["key"])
        return True

    def _read_item(self, container: Container, gap: str) -> Reading[Outcome]:
        scanner = self._scanner
        if not container.is_keyed:
            if not self._is_json and (yield from self._parents_key_follows(container)):
                scanner.unread(gap)
                return self._supply_closer(container)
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
            container.closer = _CLOSER_OF[following]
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
            return self._supply_closer(container)
        return Outcome.BROKEN

    def _opener_repeats(self, container: Container, opener: str) -> Reading[bool]:
        """As in `{{"a": 1}` and in `f({"a": 1})`."""
        if opener not in ("{", "("):
            return False
        scanner = self._scanner
        with scanner.looking_ahead():
            scanner.skip(opener)
            yield from scanner.space()
            is_empty = (yield from scanner.peek()) == _CLOSER_OF[opener]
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
                (yield from scanner.peek()) in _CLOSER_OF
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
        container.is_empty, self._last_closed = False, None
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
            scanner.skip(following)
            return (yield from self._read_string(container, following))
        if quote := (yield from scanner.accept(framing.quotes)):
            is_remnant = quote != framing.raw_quote and quote in framing.quote_remnants.strings
            if self._is_json or is_remnant:
                self._note("quote")
            return (
                yield from self._read_string(container, framing.raw_quote if is_remnant else quote)
            )
        if scanner.ends_in(framing.quotes) or (yield from self._bounds.at_bound()):
            return Outcome.OPEN
        if following in _CLOSER_OF:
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

    def _read_string(self, container: Container, quote: str) -> Reading[Outcome]:
        parts = self._scanner, self._out, self._note, self._framing, self._bounds
        return StringReader(*parts, container, quote, self._is_json).read()

    # Brackets.

    def _open(self, opener: str, is_keyed: bool, shape: Shape) -> Container:
        parent = self._container
        if parent:
            parent.holds_list |= not is_keyed
            self._has_nested_object |= is_keyed
        self._out.write("{" if is_keyed else "[")
        self._container = Container(_CLOSER_OF[opener], is_keyed, shape, parent)
        self._depth += 1
        return self._container

    def _open_value(self, opener: str, shape: Shape) -> Reading[None]:
        self._scanner.skip(opener)
        is_keyed = opener == "{" and (self._is_json or not (yield from self._is_set(shape)))
        self._open(opener, is_keyed, shape)

    def _is_set(self, shape: Shape) -> Reading[bool]:
        scanner = self._scanner
        with scanner.looking_ahead():
            yield from scanner.space()
            if (yield from scanner.peek()) in ("{", "}", "") or not shape.allows("array"):
                return False
            key = yield from read_key(scanner, self._framing, shape.keys)
            return key is None or (key.is_cut and not shape.allows("object"))

    def _close(self, container: Container, gap: str = "") -> Outcome:
        if "," in gap and self._is_json:
            self._note("separator")
        is_kept = self._is_json and "," not in gap
        self._out.write(gap * is_kept + ("}" if container.is_keyed else "]"))
        self._container, self._last_closed = container.parent, container
        self._depth -= 1
        if container.is_keyed and container.parent and container.parent.is_keyed:
            self._closed_objects.append(container)
        return Outcome.WHOLE

    def _read_closer(self, container: Container, gap: str, closer: str) -> Reading[Outcome]:
        scanner, last, parent = self._scanner, self._last_closed, container.parent
        if closer == container.closer:
            scanner.skip(closer)
            if not parent and (self._has_nested_object or self._has_guessed):
                return (yield from self._close_arguments(container, gap))
            return self._close(container, gap)
        if last and last.closer == closer and (yield from self._is_doubled(last, container)):
            scanner.skip(closer)
            self._note("bracket")
            self._has_guessed = True
            return Outcome.WHOLE
        is_outer = closer == parent.closer if parent else (yield from self._is_last(closer))
        scanner.unread(gap)
        return self._supply_closer(container) if is_outer else Outcome.BROKEN

    def _is_doubled(self, closed: Container, parent: Container) -> Reading[bool]:
        """Whether a second closer can belong neither to a missing opener nor to an outer one."""
        if not closed.is_keyed:
            return parent.is_keyed and not (closed.holds_list or closed.shape.item.allows("array"))
        if parent.is_keyed:
            return True
        with self._scanner.looking_ahead():
            self._scanner.skip(closed.closer)
            yield from self._scanner.take(GAP)
            return (yield from self._scanner.peek()) in (parent.closer, "{")

    def _is_last(self, closer: str) -> Reading[bool]:
        with self._scanner.looking_ahead():
            self._scanner.skip(closer)
            yield from self._scanner.space()
            return (yield from self._bounds.at_bound()) and not self._scanner.is_cut

    def _end_at_bound(self, gap: str) -> Reading[Outcome]:
        """Brackets may be missing where a call ends in the usual way, and with no item to come."""
        scanner, closers = self._scanner, self._framing.closers
        is_usual = scanner.is_over or not closers.strings or (yield from scanner.sees(closers))
        if scanner.is_cut or "," in gap or not is_usual:
            self._out.write(gap if self._is_json and scanner.is_over else gap.strip(SPACE))
            return Outcome.OPEN
        while self._container:
            if self._supply_closer(self._container) is not Outcome.WHOLE:
                return Outcome.OPEN
        return Outcome.WHOLE

    def _supply_closer(self, container: Container) -> Outcome:
        """Not if the bracket that is missing could as well be one further inside."""
        is_in_doubt = container.holds_list and not container.is_keyed
        if is_in_doubt or container.may_hold_parents_keys() or self._may_have_shifted():
            return Outcome.BROKEN
        self._note("bracket")
        self._has_guessed = True
        return self._close(container)

    def _may_have_shifted(self) -> bool:
        self._may_be_shifted |= any(each.may_hold_parents_keys() for each in self._closed_objects)
        self._closed_objects.clear()
        return self._may_be_shifted

    def _close_arguments(self, root: Container, gap: str) -> Reading[Outcome]:
        """One brace too many or too few further inside makes the wrong one look like the last."""
        scanner = self._scanner
        goes_on = yield from self._more_arguments_follow(root)
        trailer = yield from scanner.look(_TRAILING_CLOSERS)
        closers = "".join(trailer[0].split())
        if trailer["next"] != ",":
            closers = closers.removesuffix("]")  # That of a list of calls.
        has_surplus = goes_on or len(closers) > self._is_enveloped
        if has_surplus and (self._has_guessed or not all(k in root.shape.keys for k in root.keys)):
            return Outcome.OPEN
        if goes_on:
            self._note("bracket")
            return Outcome.WHOLE
        is_cut = scanner.ending == "length" and not trailer["next"]
        is_short = self._is_enveloped and not (closers or is_cut or trailer["next"] == ",")
        return Outcome.OPEN if is_short and self._may_have_shifted() else self._close(root, gap)

    def _more_arguments_follow(self, root: Container) -> Reading[bool]:
        scanner = self._scanner
        with scanner.looking_ahead():
            if "," not in (yield from scanner.take(GAP)):
                return False
            key = yield from read_key(scanner, self._framing, root.expected)
            if not (key and key.has_colon and key.name in root.expected):
                return False
            if not self._is_enveloped:
                return True
            # With no brace to spare, the call is well-formed and that key is no argument.
            yield from copy_container(scanner, Buffer(), self._framing.structure, depth=1)
            yield from scanner.space()
            return bool((yield from scanner.sees(terminals("}"))))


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
