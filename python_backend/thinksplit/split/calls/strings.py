"""Reading a quoted string, whose quotes a model may have left out, doubled or failed to escape.

A quote ends the string if the arguments can go on after it. One that cannot proves that quotes are
not escaped here. From then on the string is held, until a quote stands before a sure bound.
"""

import re
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from thinksplit.split.calls.bounds import CLOSERS, Bound, Bounds
from thinksplit.split.calls.escapes import (
    CONTROLS,
    VALID_IN_JSON,
    copy_json_escape,
    translate_python_escape,
)
from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.json_text import StringWriter, quoted
from thinksplit.split.calls.keys import read_key
from thinksplit.split.calls.nesting import Container
from thinksplit.split.notes import Repair
from thinksplit.split.scanner import Reading, Scanner, Terminals, terminals
from thinksplit.split.sinks import Buffer, Sink

_JSON_COMMAS = (', "', ',"')
# A list of strings is copied as if it were one string, which keeps all of it on the fast path.
_JSON_ITEM_GAP, _JSON_ITEM_GAPS = ',?", ?"(?=[^"])', ('", "', '","', ',", "', ',","')
_MOST_QUOTES_AFTER_COMMA = 16


class Outcome(Enum):
    """Of reading one part of the arguments."""

    WHOLE = 0
    OPEN = 1
    """The arguments end here, unfinished."""
    BROKEN = 2
    """What follows has no one meaning, and is left unread."""


class _End(NamedTuple):
    """Where a held string stops."""

    position: int
    is_found: bool
    """Whether a closing quote starts there. Otherwise the string stays open."""
    quotes: int
    """How many stand before that."""


class _NextQuote(NamedTuple):
    position: int
    exists: bool
    """Also if the text is cut off before it."""
    may_close: bool


class StringReader:
    """Reads one string from after its opening quote, and writes it as JSON."""

    def __init__(
        self,
        scanner: Scanner,
        out: Sink,
        note: Callable[[Repair], None],
        framing: Framing,
        bounds: Bounds,
        container: Container,
        quote: str,
        is_json: bool,
        keeps_backslashes: bool,
    ) -> None:
        """Python's `r'…'` keeps backslashes."""
        self._scanner = scanner
        self._out = out
        self._note = note
        self._framing = framing
        self._bounds = bounds
        self._container = container
        self._quote = quote
        self._is_json = is_json and quote == '"' and not keeps_backslashes
        self._keeps_backslashes = keeps_backslashes
        self._is_raw = quote == framing.raw_quote
        self._inside = out if self._is_json else StringWriter(out, framing.spell)
        self._has_marker = False
        """Whether a call's marker is in the string. If so, it may have run on past its call."""
        self._next_quote = _NextQuote(0, False, False)

    def read(self) -> Reading[Outcome]:
        scanner, quote = self._scanner, self._quote
        self._out.write('"')
        if (yield from scanner.accept(terminals(quote))):
            return (yield from self._end_at_quote(is_first=True))
        wanted = self._terminals(joins_items=not self._container.is_keyed)
        while found := (yield from scanner.until(wanted, self._inside)):
            if found == quote:
                return (yield from self._end_at_quote())
            if found in (*_JSON_COMMAS, ","):
                scanner.unread(found)
                if (yield from self._lacks_last_quote()):
                    return self._close(repair="quote")
                scanner.skip(",")
                self._inside.write(",")
            elif found == "=" + quote:
                self._inside.write("=")
                return (yield from self._end_at_quote(before="="))
            elif self._is_raw and (yield from self._is_shortened_quote(found)):
                return self._close(repair="quote")
            else:
                yield from self._copy(found)
        return Outcome.OPEN

    def _terminals(self, joins_items: bool = False) -> Terminals:
        bounds = tuple(self._framing.bounds.strings)
        if self._is_json:
            return _json_terminals(bounds, joins_items)
        # A quote of another kind may be text or may be meant to close, so its comma ends nothing.
        commas = (",", "'," if self._quote.startswith('"') else '",')
        if self._is_raw:
            return terminals(*commas, *self._framing.quote_remnants.strings, *bounds)
        return terminals(*commas, self._quote, "=" + self._quote, "\\", *bounds)

    def _is_shortened_quote(self, found: str) -> Reading[bool]:
        if found not in self._framing.quote_remnants.strings:
            return False
        is_bound = (yield from self._bounds.must_end(self._container)) is not Bound.NONE
        return is_bound and not (yield from self._next_quote_may_close(or_else=False))

    def _copy(self, found: str) -> Reading[None]:
        """Write a terminal that is part of the string."""
        if found == "\\" and self._keeps_backslashes:
            escaped = yield from self._scanner.accept(terminals(found, self._quote[0]))
            self._inside.write(found + escaped)
        elif found == "\\" and not self._is_json:
            yield from translate_python_escape(self._scanner, self._out, self._inside)
        elif found == "\\":
            if not (yield from copy_json_escape(self._scanner, self._out)):
                self._note("escape")
        else:
            self._out.write(quoted(self._framing.spell(found))[1:-1])
            self._has_marker |= found in self._framing.bounds.strings
            if found in CONTROLS:
                self._note("escape")

    def _close(self, repair: Repair | None = None) -> Outcome:
        self._out.write('"')
        if repair:
            self._note(repair)
        return Outcome.WHOLE

    def _end_at_quote(self, is_first: bool = False, before: str = "") -> Reading[Outcome]:
        """From after the string's first quote that is not escaped."""
        scanner, quote = self._scanner, self._quote
        if (yield from self._bounds.may_end(self._container, quote)):
            return self._close()
        if (yield from self._may_hold_quotes()):
            scanner.unread(quote)
            with scanner.marked() as start:
                end = yield from self._find_closing_quote(is_first)
                text = scanner.text_since(start)[: end.position - start]
                scanner.seek(start)
            if end.is_found and end.quotes == 1 and (is_first or text == quote):
                scanner.skip(quote)  # It was only doubled.
                return (yield from self._copy_up_to(end))
            if not self._is_raw and not (end.is_found and self._has_run_on(before + text, end)):
                return (yield from self._copy_up_to(end))
            scanner.skip(quote)
        self._out.write('"')
        return Outcome.BROKEN

    def _may_hold_quotes(self) -> Reading[bool]:
        following, shape = (yield from self._scanner.peek()), self._container.value_shape
        if self._has_marker or not shape.allows("string"):
            return False
        if following == ":" and not self._container.is_keyed:
            return False
        # Where the value could be a container, its opening bracket may be what is missing.
        return shape.is_text or following not in (",", ":", *CLOSERS)

    def _find_closing_quote(self, is_first: bool = False, most_quotes: int = -1) -> Reading[_End]:
        """Read on to the quote that ends the string, or else to the end of the call."""
        scanner, quote, quotes = self._scanner, self._quote, 0
        bounds = self._framing.bounds.strings
        escapes = r"\\." if not self._is_raw else ""
        wanted = terminals(quote, *bounds, skip=escapes, waits=("\\",) if escapes else ())
        start = scanner.position
        while (found := (yield from scanner.until(wanted, text := Buffer()))) == quote:
            position = scanner.position - len(quote)
            if quotes == most_quotes or self._bounds.holds_next_call(text.text):
                break
            # The first quote has been judged already, so one that ends the string is a later one.
            bound = (yield from self._bounds.must_end(self._container)) if quotes else Bound.NONE
            is_doubled = quotes == 1 and (is_first or position == start + len(quote))
            is_paired = quotes % 2 == 0 or is_doubled
            if bound is Bound.CERTAIN or (bound is Bound.POSSIBLE and is_paired):
                return _End(position, True, quotes)
            quotes += 1
        return _End(scanner.position - len(found), False, quotes)

    def _has_run_on(self, text: str, end: _End) -> bool:
        """Whether the held text shows that it has swallowed other values."""
        quote = re.escape(self._quote)
        if end.quotes % 2 and re.search(rf"(?:[:=]|{quote}\s*,)\s*{quote}", text):
            return True
        keys = re.findall(rf"[,\n]\s*{quote}([\w$@.-]+){quote}\s*:", text)
        return any(key in self._container.expected for key in keys)

    def _copy_up_to(self, end: _End) -> Reading[Outcome]:
        scanner, wanted = self._scanner, self._terminals()
        self._note("quote")
        while found := (yield from scanner.until(wanted, self._inside)):
            scanner.unread(found)
            if scanner.position >= end.position:
                break
            # A terminal such as `, "` may reach into the closing quote.
            part = found if found == self._quote or not found.endswith(self._quote) else found[0]
            scanner.skip(part)
            yield from self._copy(part)
        if not end.is_found:
            return Outcome.OPEN
        scanner.skip(self._quote)
        return self._close()

    def _lacks_last_quote(self) -> Reading[bool]:
        """Whether the comma that comes next already leads to the next item."""
        scanner = self._scanner
        if self._has_marker:
            return False
        with scanner.looking_ahead():
            if not (yield from self._next_item_follows()):
                return False
        if (yield from self._next_quote_may_close(or_else=True)):
            return False
        # If the quotes from here on pair up, they are more likely part of the text.
        with scanner.looking_ahead():
            end = yield from self._find_closing_quote(most_quotes=_MOST_QUOTES_AFTER_COMMA)
            if end.is_found:
                return self._is_raw or end.quotes % 2 == 1
            return not scanner.is_cut

    def _next_quote_may_close(self, or_else: bool) -> Reading[bool]:
        """If so, the string is well-formed. `or_else` answers for a call with no more quotes."""
        scanner = self._scanner
        if scanner.position >= self._next_quote.position:  # Else it has been looked at already.
            with scanner.looking_ahead():
                position = (yield from self._find_closing_quote(most_quotes=0)).position
                scanner.seek(position)
                is_found = bool((yield from scanner.accept(terminals(self._quote))))
                may_close = is_found and (
                    yield from self._bounds.may_end(self._container, self._quote)
                )
                self._next_quote = _NextQuote(
                    position, is_found or scanner.is_cut, may_close or not is_found
                )
        return self._next_quote.may_close if self._next_quote.exists else or_else

    def _next_item_follows(self) -> Reading[bool]:
        scanner, container = self._scanner, self._container
        scanner.skip(",")
        yield from scanner.space()
        if not container.is_keyed:
            return bool((yield from scanner.sees(terminals(self._quote))))
        key = yield from read_key(scanner, self._framing, container.expected)
        if not (key and key.has_colon and key.is_sound):
            return False
        return key.name in container.expected or (key.is_word_like and not container.shape.keys)


@lru_cache(maxsize=64)
def _json_terminals(bounds: tuple[str, ...], joins_items: bool) -> Terminals:
    skip, waits = f"{VALID_IN_JSON}|',", ["\\", "'"]
    if joins_items:
        skip += f"|{_JSON_ITEM_GAP}"
        waits += _JSON_ITEM_GAPS
    return terminals('"', "\\", *_JSON_COMMAS, *CONTROLS, *bounds, skip=skip, waits=tuple(waits))
