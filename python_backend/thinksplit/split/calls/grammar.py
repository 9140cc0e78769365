"""What all grammars share: the markers around calls, and the rules for a block that breaks."""

import re
from collections.abc import Sequence
from typing import Any

from thinksplit.split.family import Syntax
from thinksplit.split.lexicon import CODES, SPACE, Lexicon, has_code
from thinksplit.split.scanner import Reading, Scanner, Terminals, terminals
from thinksplit.split.sinks import Sink


class CallSink(Sink):
    """Where calls go: `start`, then `write` with the arguments' JSON text, then `end`."""

    def __init__(self, tools: Sequence[dict[str, Any]]) -> None:
        self._tools = tools

    def schema(self, name: str) -> dict[str, Any] | None:
        """The schema of an offered tool's parameters, and None for any other name."""
        for tool in self._tools:
            if tool["function"]["name"] == name:
                return tool["function"].get("parameters") or {}
        return None

    def start(self, name: str, id: str = "") -> None:
        raise NotImplementedError

    def end(self, is_complete: bool) -> None:
        raise NotImplementedError


class Grammar:
    """Reads a block of calls. A subclass reads one call, from after `call_open`.

    The scanner captures all text that no call has accounted for yet. What the capture holds when
    the block ends is no part of any call, and is returned verbatim.
    """

    bare_start = ""
    """How a block starts if the syntax has no opener."""

    def __init__(self, syntax: Syntax, lexicon: Lexicon) -> None:
        self.open, self.call_open = (
            lexicon.encode_marker(syntax.open),
            lexicon.encode_marker(syntax.call_open),
        )
        self.openers = tuple(filter(None, (self.open, self.call_open)))
        self._close, self._call_close = (
            lexicon.encode_marker(syntax.close),
            lexicon.encode_marker(syntax.call_close),
        )
        self._spell = lexicon.spell

    def is_doubtful(self, opener: str) -> bool:
        """Whether ordinary text could start like this, so that only an offered name counts."""
        return not opener or (opener != self.openers[0] and not has_code(opener))

    def read(self, scanner: Scanner, calls: CallSink, opener: str) -> Reading[tuple[str, ...]]:
        """Read from after the opener. Returns the closers that stray text has kept from coming."""
        offered_only = self.is_doubtful(opener)
        if not (opener and opener == self.call_open) and not (yield from self._first(scanner)):
            return ()
        while (yield from self._read_call(scanner, calls, offered_only)):
            owed = [self._call_close, self._close]
            leftover = scanner.end_capture()
            scanner.start_capture(leftover)
            if not leftover.strip(SPACE):  # Else the call broke, and the block ends with it.
                if (yield from skip_closer(scanner, self._call_close)):
                    del owed[0]
                if (yield from self._last(scanner)):
                    return ()
                if (yield from self._next(scanner)):
                    continue
            return tuple(filter(None, owed))
        return ()

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        """Whether there was a call: it is one as soon as its name is known."""
        raise NotImplementedError

    def _first(self, scanner: Scanner) -> Reading[bool]:
        return self._next(scanner)

    def _next(self, scanner: Scanner) -> Reading[bool]:
        """Whether a call starts here."""
        yield from scanner.space()
        return not self.call_open or bool((yield from scanner.accept(terminals(self.call_open))))

    def _last(self, scanner: Scanner) -> Reading[bool]:
        """Whether the block closes here."""
        return skip_closer(scanner, self._close)


class ListGrammar(Grammar):
    """Calls that may stand in a list: `[call, call]`."""

    _SEPARATORS = terminals(",", ";")

    def _first(self, scanner: Scanner) -> Reading[bool]:
        yield from scanner.space()
        yield from scanner.accept(terminals("["))
        return (yield from super()._next(scanner))

    def _next(self, scanner: Scanner) -> Reading[bool]:
        yield from scanner.space()
        if (yield from scanner.accept(self._SEPARATORS)):
            yield from scanner.space()
            if scanner.is_over:
                scanner.start_capture()
        elif not self.call_open and (yield from scanner.peek()) != "{":
            return False
        return (yield from super()._next(scanner))

    def _last(self, scanner: Scanner) -> Reading[bool]:
        ends_list = yield from skip_closer(scanner, "]")
        return (yield from super()._last(scanner)) or (ends_list and not self._close)


def skip_closer(scanner: Scanner, closer: str) -> Reading[bool]:
    """Drop a closer that may be missing, cut short or repeated, with the whitespace before it."""
    if not closer:
        return False
    wanted = terminals(closer)
    yield from scanner.space()
    found = False
    while (yield from scanner.accept(wanted)):
        found = True
        yield from scanner.space()
    found = found or scanner.ends_in(wanted)
    scanner.start_capture()
    return found


def name_pattern(*followers: Terminals) -> re.Pattern[str]:
    """A run of characters that can be part of a tool's name."""
    initials = re.escape("".join(initial for each in followers for initial in each.initials))
    return re.compile(rf"""[^\s<>(){{}}\[\]"'`,;={CODES}{initials}]*""")
