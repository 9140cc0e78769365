"""The turn of most families: perhaps a block between two markers, then text and calls."""

from thinksplit.split.compiled_family import BlockMarkers
from thinksplit.split.drafts import Drafts
from thinksplit.split.progress import Phase, Place
from thinksplit.split.scanner import Reading, terminals
from thinksplit.split.turn import Turn


class MarkedTurn(Turn):
    _drafts: Drafts | None = None

    def _read(self, start: Phase) -> Reading[None]:
        if start is Phase.UNDECIDED and self._compiled.family.reasons:
            start = yield from self._decide()
        if start is Phase.REASONING:
            yield from self._read_reasoning()
        self.progress.phase = Phase.ANSWER

        scanner, content = self.scanner, self._content
        owed: tuple[str, ...] = ()
        while (opener := (yield from self._read_content(owed))) is not None:
            self.reading = Place.CALL
            owed, leftover = yield from self._compiled.calls.read(
                scanner, self.calls, opener, content.at_line_start
            )
            self.reading, self.outbox.place = Place.FRAMING, Place.CALL
            content.write(scanner.generated(leftover))

    def _end_prompt(self) -> None:
        super()._end_prompt()
        if self._drafts:
            self._drafts.end_prompt()

    def is_holding(self) -> bool:
        return self.scanner.is_holding or (self._drafts is not None and self._drafts.is_holding)

    def _decide(self) -> Reading[Phase]:
        scanner, markers = self.scanner, self._compiled.reasoning
        space = yield from scanner.space()
        if (yield from scanner.accept(self._compiled.headers)):
            self._content.drop_newlines()
            space = yield from scanner.space()
        if (yield from scanner.sees(markers.open)):
            self.progress.note_block_start()
            return Phase.REASONING
        if not (yield from scanner.sees(markers.close)):
            self._content.write(scanner.generated(space))
        return Phase.ANSWER

    def _read_reasoning(self) -> Reading[None]:
        scanner, markers = self.scanner, self._compiled.reasoning
        self.progress.phase = Phase.REASONING
        # Models repeat an opener that the prompt has already written.
        space = yield from scanner.space()
        while (yield from self._accept_opener(markers)):
            space = yield from scanner.space()
        self._reasoning.write(scanner.generated(space.lstrip("\n")))

        self.reading = Place.REASONING
        if self._reads_calls:
            self._drafts = Drafts(self._compiled.calls, self._options.tools, self._reasoning)
        is_closed = bool((yield from scanner.until(markers.close, self._drafts or self._reasoning)))
        turn_ended = not is_closed and scanner.ending == "stop"
        calls = self._drafts.finish(turn_ended) if self._drafts else []
        self._drafts = None
        self._end_reasoning(is_closed, before_call=bool(calls))
        self._reasoning_emitter.end()
        self._content.drop_newlines()
        for name, id, arguments in calls:
            self.calls.start(name, id)
            self.calls.write(arguments.text)

    def _accept_opener(self, markers: BlockMarkers) -> Reading[bool]:
        if not (yield from self.scanner.accept(markers.open)):
            return False
        label = yield from self.scanner.accept(markers.label)
        if label.endswith(markers.close_text):
            self.scanner.step_back(markers.close_text)
        elif not label:
            self.scanner.ends_in(markers.label)
        return True

    def _read_content(self, owed: tuple[str, ...]) -> Reading[str | None]:
        """Read up to a call, and return its opener: "" for a bare call, and None at the end.

        `owed` are the closers of a call that stray text has interrupted. They are dropped.
        """
        scanner, content, reader = self.scanner, self._content, self._compiled.calls
        openers = reader.openers if self._reads_calls else ()
        while not scanner.is_over:
            if not content.has_text:
                yield from self._skip_framing()
                if self._reads_calls and (yield from scanner.sees(reader.bare_starts)):
                    return ""
            self.reading = Place.CONTENT
            wanted = terminals(*openers, *owed, self._compiled.answer.close_text)
            found = yield from scanner.until(wanted, content)
            if found in openers:
                return found
            if found in owed:
                owed = owed[owed.index(found) + 1 :]
        return None

    def _skip_framing(self) -> Reading[None]:
        """Before any answer text, close markers and headers are dropped however often they come."""
        slips = terminals(self._compiled.reasoning.close_text, *self._compiled.headers.strings)
        while True:
            yield from self.scanner.space(self._content)
            if (yield from self.scanner.accept(slips)):
                self._content.drop_newlines()
            elif not (yield from self._accept_opener(self._compiled.answer)):
                return
