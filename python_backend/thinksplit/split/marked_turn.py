"""The turn of most families: perhaps a block between two markers, then text and calls."""

from functools import cached_property

from thinksplit.split.compiled_family import BlockMarkers
from thinksplit.split.drafts import DraftReader, ReasoningDrafts
from thinksplit.split.lexicon import has_code
from thinksplit.split.markdown import CodeTracker
from thinksplit.split.notes import TextReason
from thinksplit.split.progress import Phase, Place
from thinksplit.split.scanner import Reading, terminals
from thinksplit.split.sinks import Sink
from thinksplit.split.turn import Turn


class MarkedTurn(Turn):
    _drafts: ReasoningDrafts | None = None
    _has_closed_on_draft = False
    _may_reopen = False
    """Whether text that is no control token could now lead to another reasoning block."""

    def _read(self, start: Phase) -> Reading[None]:
        opener = self._compiled.reasoning.open_text
        self._may_reopen = self._reads_calls and bool(opener) and not has_code(opener)
        if start is Phase.UNDECIDED and self._compiled.family.reasons:
            start = yield from self._decide()
        if start is Phase.REASONING:
            yield from self._read_reasoning()
        self.progress.phase = Phase.ANSWER
        yield from self._read_answer()

    def _end_prompt(self) -> None:
        super()._end_prompt()
        if self._drafts:
            self._drafts.end_prompt()
        self._may_reopen |= self.scanner.is_holding

    def is_holding(self) -> bool:
        return self.scanner.is_holding or (self._drafts is not None and self._drafts.is_holding)

    def may_be_call(self) -> bool:
        return self._has_closed_on_draft or super().may_be_call()

    def foresee(self, code: str) -> None:
        if self.progress.phase is Phase.ANSWER and code in self._compiled.reasoning.open_text:
            self._may_reopen = True

    def can_always_batch(self) -> bool:
        return not self._may_reopen and super().can_always_batch()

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

    def _accept_opener(self, markers: BlockMarkers) -> Reading[bool]:
        if not (yield from self.scanner.accept(markers.open)):
            return False
        label = yield from self.scanner.accept(markers.label)
        if markers.close_text and label.endswith(markers.close_text):
            self.scanner.unread(markers.close_text)
        elif not label:
            self.scanner.ends_in(markers.label)
        return True

    def _is_quoted(self, marker: str, code: CodeTracker) -> Reading[bool]:
        """Whether the marker that comes next stands alone between backticks."""
        return code.has_just_opened and bool(
            (yield from self.scanner.sees(terminals(marker + "`")))
        )

    # Reasoning.

    def _read_reasoning(self) -> Reading[None]:
        scanner, progress = self.scanner, self.progress
        progress.phase = Phase.REASONING
        # Models repeat an opener that the prompt has already written.
        space = yield from scanner.space()
        while (yield from self._accept_opener(self._compiled.reasoning)):
            space = yield from scanner.space()
        self._reasoning.write(scanner.generated(space.lstrip("\n")))

        self.reading = Place.REASONING
        if self._reads_calls:
            self._drafts = ReasoningDrafts(self._compiled.calls, self.calls, self._reasoning)
        is_closed, count = yield from self._copy_reasoning(self._drafts or self._reasoning)
        is_cut = not is_closed and scanner.ending == "length"
        draft = self._drafts.finish(is_cut) if self._drafts else None
        self._drafts = None
        if draft and not self.outbox.in_prompt:
            # The block is over at once, for a caller who waits for that. Only its count may grow.
            count_before_draft = progress.reasoning_tokens(progress.settled)
            progress.end_block(count_before_draft)
            self._has_closed_on_draft = True
            space = yield from scanner.space()
            self._has_closed_on_draft = False
            if scanner.is_over and scanner.ending == "stop":
                self._end_reasoning(is_closed, count_before_draft, before_call=True)
                self._reasoning_emitter.end()
                draft.calls.pass_to(self.calls)
                return
            scanner.unread(space)
            self.calls.note_text("draft")
            self._reasoning.write(draft.text)
        self._end_reasoning(is_closed, count)
        self._reasoning_emitter.end()

    def _copy_reasoning(self, sink: Sink) -> Reading[tuple[bool, int]]:
        """Returns whether the block was closed, and the count of reasoning tokens at its end."""
        scanner, progress, markers = self.scanner, self.progress, self._compiled.reasoning
        code, wanted = CodeTracker(sink), terminals(markers.close_text, *markers.special)
        while True:
            found = yield from scanner.until(wanted, code)
            count = progress.reasoning_tokens(progress.tokens)
            if not found:
                return False, count
            scanner.unread(found)
            if (yield from self._is_quoted(found, code)):
                scanner.skip(found)
                code.write(scanner.generated(found))
            elif found == markers.close_text:
                scanner.skip(found)
                return True, count
            else:
                yield from self._accept_opener(markers)

    def _read_late_block(self) -> Reading[None]:
        self._make_way_for_reasoning()
        self._reasoning.drop_newlines()
        yield from self._read_reasoning()

    # The answer.

    def _read_answer(self) -> Reading[None]:
        scanner, content, reader = self.scanner, self._content, self._compiled.calls
        markers = self._compiled.reasoning
        special = markers.special
        self._code = CodeTracker(content, self._reads_calls)
        self._text: Sink = self._code if self._reads_calls or special else content
        starts = reader.starts if self._reads_calls else reader.token_openers
        dropped = self._compiled.answer.close_text, self._compiled.turn_close
        owed: tuple[str, ...] = ()  # The closers of a call that stray text has interrupted.
        while not scanner.is_over:
            if not content.has_text:
                yield from self._skip_framing()
            if content.is_after_call:
                yield from scanner.space(self._text)
                # A marker that is spelled as text may have begun a token ago, like a closer.
                self.progress.note_block_start(within=1 if has_code(markers.open_text) else 2)
                if (yield from scanner.sees(markers.open)):
                    yield from self._read_late_block()
                    continue
            self.reading = Place.CONTENT
            wanted = terminals(*starts, *special, *owed, *dropped)
            found = yield from scanner.until(wanted, self._text)
            if found in owed:
                owed = owed[owed.index(found) + 1 :]
            elif found in starts:
                owed = yield from self._read_opener(found)
            elif found in special:
                yield from self._read_special(found)

    def _skip_framing(self) -> Reading[None]:
        """Before any answer text, close markers and headers are dropped however often they come."""
        slips = terminals(self._compiled.reasoning.close_text, *self._compiled.headers.strings)
        while True:
            yield from self.scanner.space(self._text)
            if (yield from self.scanner.accept(slips)):
                self._content.drop_newlines()
            elif not (yield from self._accept_opener(self._compiled.answer)):
                return
            elif self._compiled.answer.ends_line:
                self._content.drop_newlines()

    def _read_special(self, marker: str) -> Reading[None]:
        scanner = self.scanner
        scanner.unread(marker)
        if (yield from self._is_quoted(marker, self._code)):
            scanner.skip(marker)
            self._text.write(scanner.generated(marker))
        elif marker == self._compiled.reasoning.open_text:
            self.progress.note_block_start(within=1)
            yield from self._read_late_block()
        else:
            scanner.skip(marker)

    def _read_opener(self, found: str) -> Reading[tuple[str, ...]]:
        """Read what an opener or a bare start begins. Returns the closers that are still owed."""
        scanner, content, reader = self.scanner, self._content, self._compiled.calls
        is_bare = found in reader.bare_starts.strings
        if not self._reads_calls:
            self.calls.note_text("tools_off")
        if not self._reads_calls or (is_bare and content.has_text and not content.at_line_start):
            self._text.write(scanner.generated(found))
            return ()
        if is_bare:
            scanner.unread(found)
        opener, start = "" if is_bare else found, scanner.position
        owed: tuple[str, ...] = ()
        is_quoted = self._code.has_just_opened
        if code := self._code.code_at_marker():
            # A backtick further back that nothing closes is a stray one, and hides no call.
            may_count = code == "fence" or not is_quoted
            text = yield from self._read_draft(opener, "example", may_count)
        elif is_bare and content.has_text:
            text = yield from self._read_draft(opener, "text_follows", may_count=True)
        else:
            self.reading = Place.CALL
            owed, leftover = yield from reader.read(
                scanner, self.calls, opener, content.at_line_start
            )
            self.reading, self.outbox.place = Place.FRAMING, Place.CALL
            text = scanner.generated(leftover)
        if is_bare and scanner.position == start:
            scanner.skip(found)
            text = scanner.generated(found)
        if text:
            self._text.write(text)
        return owed

    def _read_draft(self, opener: str, reason: TextReason, may_count: bool) -> Reading[str]:
        """Returns the text that is still to be written as content."""
        draft = yield from self._draft_reader.read(opener, self._content.at_line_start)
        if draft.ends_turn and may_count:
            draft.calls.pass_to(self.calls)
            return ""
        if draft.calls.drafts:
            self.calls.note_text(reason)
            if reason == "example" and draft.calls.are_complete:
                self._code.write_example(draft.text)
                return ""
        return draft.text

    @cached_property
    def _draft_reader(self) -> DraftReader:
        return DraftReader(self.scanner, self._compiled.calls, self._options.tools)
