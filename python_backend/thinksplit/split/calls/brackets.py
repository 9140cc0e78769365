"""Opening and closing the containers of a literal, where a bracket may be missing or doubled.

Nesting is kept in linked containers, so that no depth can exhaust Python's stack.
"""

from collections.abc import Callable

from thinksplit.split.calls.bounds import GAP, Bounds
from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.json_text import copy_container
from thinksplit.split.calls.keys import read_key
from thinksplit.split.calls.nesting import Container
from thinksplit.split.calls.schema import Shape
from thinksplit.split.calls.strings import Outcome
from thinksplit.split.lexicon import SPACE
from thinksplit.split.notes import Repair
from thinksplit.split.scanner import Reading, Scanner, lookahead, terminals
from thinksplit.split.sinks import Buffer, Sink

CLOSER_OF = {"{": "}", "[": "]", "(": ")"}
_TRAILING_CLOSERS = lookahead(rf"[{SPACE}}}\])]*")


class Brackets:
    def __init__(
        self,
        scanner: Scanner,
        out: Sink,
        note: Callable[[Repair], None],
        framing: Framing,
        bounds: Bounds,
        is_json: bool,
    ) -> None:
        self._scanner = scanner
        self._out = out
        self._note = note
        self._framing = framing
        self._bounds = bounds
        self._is_json = is_json
        self.innermost: Container | None = None
        self.depth = 0
        self.is_enveloped = False
        self._closed_objects: list[Container] = []
        self.last_closed: Container | None = None
        """Set while nothing has followed its closer."""
        self._has_nested_object = self._has_guessed = self._may_be_shifted = False

    def open(self, opener: str, is_keyed: bool, shape: Shape) -> Container:
        parent = self.innermost
        if parent:
            parent.holds_list |= not is_keyed
            self._has_nested_object |= is_keyed
        self._out.write("{" if is_keyed else "[")
        self.innermost = Container(CLOSER_OF[opener], is_keyed, shape, parent)
        self.depth += 1
        return self.innermost

    def _close(self, container: Container, gap: str = "") -> Outcome:
        if "," in gap and self._is_json:
            self._note("separator")
        is_kept = self._is_json and "," not in gap
        self._out.write(gap * is_kept + ("}" if container.is_keyed else "]"))
        self.innermost, self.last_closed = container.parent, container
        self.depth -= 1
        if container.is_keyed and container.parent and container.parent.is_keyed:
            self._closed_objects.append(container)
        return Outcome.WHOLE

    def read_closer(self, container: Container, gap: str, closer: str) -> Reading[Outcome]:
        scanner, last, parent = self._scanner, self.last_closed, container.parent
        if closer == container.closer:
            scanner.skip(closer)
            if closer == ")" and not parent and (yield from scanner.peek()) in ("'", '"'):
                return Outcome.OPEN  # It may have been part of a string, as in `'f('a', b=1)'`.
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
        return self.supply_closer(container) if is_outer else Outcome.BROKEN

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

    def end_at_bound(self, gap: str) -> Reading[Outcome]:
        """Brackets may be missing where a call ends in the usual way, and with no item to come."""
        scanner, closers = self._scanner, self._framing.closers
        is_usual = scanner.is_over or not closers.strings or (yield from scanner.sees(closers))
        if scanner.is_cut or "," in gap or not is_usual:
            self._out.write(gap if self._is_json and scanner.is_over else gap.strip(SPACE))
            return Outcome.OPEN
        while self.innermost:
            if self.supply_closer(self.innermost) is not Outcome.WHOLE:
                return Outcome.OPEN
        return Outcome.WHOLE

    def supply_closer(self, container: Container) -> Outcome:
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
        has_surplus = goes_on or len(closers) > self.is_enveloped
        if has_surplus and (self._has_guessed or not all(k in root.shape.keys for k in root.keys)):
            return Outcome.OPEN
        if goes_on:
            self._note("bracket")
            return Outcome.WHOLE
        is_cut = scanner.ending == "length" and not trailer["next"]
        is_short = self.is_enveloped and not (closers or is_cut or trailer["next"] == ",")
        return Outcome.OPEN if is_short and self._may_have_shifted() else self._close(root, gap)

    def _more_arguments_follow(self, root: Container) -> Reading[bool]:
        scanner = self._scanner
        with scanner.looking_ahead():
            if "," not in (yield from scanner.take(GAP)):
                return False
            key = yield from read_key(scanner, self._framing, root.expected)
            if not (key and key.has_colon and key.name in root.expected):
                return False
            if not self.is_enveloped:
                return True
            # With no brace to spare, the call is well-formed and that key is no argument.
            yield from copy_container(scanner, Buffer(), self._framing.structure, depth=1)
            yield from scanner.space()
            return bool((yield from scanner.sees(terminals("}"))))
