"""What all grammars share: the markers around calls, and the rules for a block that breaks."""

import re

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.framing import WORD, Framing
from thinksplit.split.calls.recovery import Recovery
from thinksplit.split.lexicon import CODES, SPACE, Lexicon, has_code, up_to_first_code
from thinksplit.split.scanner import Reading, Scanner, Terminals, terminals
from thinksplit.split.syntax import BareKeySyntax, ListSyntax, NamedSyntax, Syntax, TagSyntax


class Grammar:
    """Reads a block of calls. A subclass reads one call, from after `call_open`.

    The scanner captures all text that no call has accounted for yet. What the capture holds when
    the block ends is no part of any call, and is returned verbatim.
    """

    bare_starts: tuple[str, ...] = ()
    """How a block starts if the syntax has no opener."""

    def __init__(self, syntax: Syntax, lexicon: Lexicon, outer_closers: tuple[str, ...]) -> None:
        encode = lexicon.encode_marker
        self.open, self.call_open = encode(syntax.open), encode(syntax.call_open)
        self._close, self._call_close = encode(syntax.close), encode(syntax.call_close)
        if self._close in lexicon.end_codes:  # It ends the turn, and so never arrives as text.
            self._close = ""
        self._arguments_close = encode(syntax.markers().get("arguments close", ""))
        # A control token that starts an opener is one by itself, whatever has become of the rest.
        openers = (self.open, self.call_open, *map(up_to_first_code, (self.open, self.call_open)))
        self.openers = tuple(dict.fromkeys(filter(None, openers)))
        self._framing = Framing(
            lexicon,
            markers=map(encode, syntax.markers().values()),
            openers=filter(None, (self.open, self.call_open)),
            closers=(self._close, self._call_close, self._arguments_close, *outer_closers),
            raw_quote=encode(syntax.quote) if isinstance(syntax, BareKeySyntax) else "",
            is_in_lines=isinstance(syntax, ListSyntax) and syntax.in_lines,
        )
        self.recovery = Recovery(
            lexicon,
            self._framing,
            own_tags=[syntax] if isinstance(syntax, TagSyntax) else [],
            id_prefix=syntax.id_prefix if isinstance(syntax, NamedSyntax) else "",
        )

    def is_doubtful(self, opener: str) -> bool:
        """Whether ordinary text could start like this, so that only an offered name counts."""
        return not opener or (opener != self.openers[0] and not has_code(opener))

    def read_first(
        self, scanner: Scanner, calls: CallSink, opener: str, offered_only: bool
    ) -> Reading[bool]:
        """Whether a call with a well-formed head follows the opener. If so, it is read."""
        if not (opener and opener == self.call_open) and not (yield from self._first(scanner)):
            return False
        return (yield from self._read_call(scanner, calls, offered_only))

    def read_rest(
        self, scanner: Scanner, calls: CallSink, offered_only: bool
    ) -> Reading[tuple[str, ...]]:
        """Read on from after a call. Returns the closers that stray text has kept from coming."""
        openers = self._framing.openers
        while True:
            leftover = scanner.end_capture()
            scanner.start_capture(leftover)
            owed = tuple(filter(None, (self._call_close, self._close)))
            if leftover.strip(SPACE):  # The call broke, and the block ends with it.
                return owed
            yield from self._skip_closer(scanner, calls, self._arguments_close)
            if not owed and (yield from self._skip_trailing_junk(scanner, calls)):
                scanner.start_capture()
            if (yield from self._skip_closer(scanner, calls, self._call_close)):
                owed = owed[1:]
            if (yield from self._last(scanner, calls)):
                return ()
            if not (calls.was_complete or self.call_open):
                return owed
            start = scanner.position
            has_next = yield from self._next(scanner)
            head = scanner.position
            if has_next and (yield from self._read_call(scanner, calls, offered_only)):
                continue
            is_in_block = bool(owed) and calls.was_complete
            may_recover = has_next or (is_in_block and not (yield from scanner.sees(openers)))
            if (
                may_recover
                and not offered_only
                and (yield from self.recover(scanner, calls, start))
            ):
                continue
            if has_next and (self.call_open or scanner.position > head):
                if self.openers:
                    calls.note_text("unknown_name" if offered_only else "no_name")
                return ()  # The broken call is returned verbatim, with its closers.
            if owed and not scanner.is_cut:
                calls.note_repair("tag")
            return owed

    def recover(self, scanner: Scanner, calls: CallSink, start: int) -> Reading[bool]:
        """Read again from `start`, as a damaged call. If that fails too, nothing has changed."""
        end = scanner.position
        scanner.seek(start)
        if (yield from self.recovery.read_call(scanner, calls)):
            return True
        scanner.seek(end)
        return False

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        """Whether there was a call: it is one as soon as its name is known."""
        raise NotImplementedError

    def _first(self, scanner: Scanner) -> Reading[bool]:
        return self._next(scanner)

    def _next(self, scanner: Scanner) -> Reading[bool]:
        """Whether a call starts here."""
        yield from scanner.space()
        return not self.call_open or bool((yield from scanner.accept(terminals(self.call_open))))

    def _last(self, scanner: Scanner, calls: CallSink) -> Reading[bool]:
        """Whether the block closes here."""
        return self._skip_closer(scanner, calls, self._close)

    def _skip_closer(self, scanner: Scanner, calls: CallSink, closer: str) -> Reading[bool]:
        """Drop a closer that may be missing, cut short, misspelt or repeated."""
        if not closer:
            return False
        wanted, count = terminals(closer), 0
        while True:
            yield from scanner.space()
            if (yield from scanner.accept(wanted)):
                count += 1
            elif scanner.ending == "length" and scanner.rest and scanner.ends_in(wanted):
                count = 1
            elif not (yield from self._skip_junk(scanner, calls)):
                break
            scanner.start_capture()
        if count > 1:
            calls.note_repair("tag")
        return count > 0

    def _skip_junk(self, scanner: Scanner, calls: CallSink) -> Reading[bool]:
        if scanner.is_over or (yield from scanner.sees(self._framing.bounds)):
            return False
        if not calls.was_complete or not (junk := (yield from self._framing.skip_junk(scanner))):
            return False
        calls.note_repair("tag" if "<" in junk else "bracket")
        return True

    def _skip_trailing_junk(self, scanner: Scanner, calls: CallSink) -> Reading[bool]:
        """Junk is dropped together with a closer. This does it for a syntax that has none."""
        yield from scanner.space()
        return (yield from scanner.peek()) != "]" and (yield from self._skip_junk(scanner, calls))

    def _may_be_called(self, calls: CallSink, name: str, offered_only: bool) -> bool:
        return bool(name) and (not offered_only or calls.offers(name))


class ListGrammar(Grammar):
    """Calls that may stand in a list: `[call, call]`."""

    _SEPARATORS = re.compile(f"[,;{SPACE}]*")

    def __init__(
        self, syntax: ListSyntax, lexicon: Lexicon, outer_closers: tuple[str, ...]
    ) -> None:
        super().__init__(syntax.normalized, lexicon, outer_closers)

    def _first(self, scanner: Scanner) -> Reading[bool]:
        yield from scanner.space()
        yield from scanner.accept(terminals("["))
        return (yield from super()._next(scanner))

    def _next(self, scanner: Scanner) -> Reading[bool]:
        if (yield from scanner.take(self._SEPARATORS)).strip(SPACE):
            if scanner.is_over:
                scanner.start_capture()
                return False
        elif not (self.call_open or (yield from self._starts_call(scanner))):
            return False
        return (yield from super()._next(scanner))

    def _starts_call(self, scanner: Scanner) -> Reading[bool]:
        """Whether a call follows, though neither a marker nor a comma says so."""
        if (yield from scanner.peek()) == "{":
            return True
        return self._framing.is_in_lines and (yield from scanner.look(WORD))["next"] == "("

    def _last(self, scanner: Scanner, calls: CallSink) -> Reading[bool]:
        ends_list = yield from self._skip_closer(scanner, calls, "]")
        return (yield from super()._last(scanner, calls)) or (ends_list and not self._close)


def name_pattern(*followers: Terminals) -> re.Pattern[str]:
    """A run of characters that can be part of a tool's name."""
    initials = re.escape("".join(initial for each in followers for initial in each.initials))
    return re.compile(rf"""[^\s<>(){{}}\[\]"'`,;={CODES}{initials}]*""")
