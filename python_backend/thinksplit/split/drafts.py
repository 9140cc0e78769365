"""Calls that count only if the turn ends on them: in reasoning, in a code fence, after prose."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.reader import CallReader
from thinksplit.split.lexicon import SPACE
from thinksplit.split.notes import Repair, TextReason
from thinksplit.split.scanner import Reading, Scanner, terminals
from thinksplit.split.sinks import Buffer, Sink
from thinksplit.split.trimmer import WhitespaceTrimmer


class DraftedCalls(CallSink):
    def __init__(self, tools: Sequence[dict[str, Any]]) -> None:
        super().__init__(tools)
        self.drafts: list[tuple[str, str, Buffer, set[Repair]]] = []
        self.are_complete = True

    def start(self, name: str, id: str = "") -> None:
        self.drafts.append((name, id, Buffer(), set()))

    def write(self, text: str) -> None:
        self.drafts[-1][2].write(text)

    def end(self, is_complete: bool) -> None:
        super().end(is_complete)
        self.are_complete &= is_complete

    def note_repair(self, repair: Repair) -> None:
        self.drafts[-1][3].add(repair)

    def note_text(self, reason: TextReason) -> None:
        """The reason that counts is the place where the draft stands, which the turn knows."""

    def pass_to(self, calls: CallSink) -> None:
        for name, id, arguments, repairs in self.drafts:
            calls.start(name, id)
            calls.write(arguments.text)
            for repair in sorted(repairs):
                calls.note_repair(repair)
            calls.end(True)


class Draft(NamedTuple):
    text: str
    """What was consumed, from the opener on."""
    calls: DraftedCalls
    ends_turn: bool
    """Whether it is nothing but complete calls, and the text ends normally after them."""


class DraftReader:
    def __init__(self, scanner: Scanner, reader: CallReader, tools: Sequence[dict[str, Any]]):
        self._scanner = scanner
        self._reader = reader
        self._tools = tools
        self._reread_to = 0

    def read(self, opener: str, at_line_start: bool) -> Reading[Draft]:
        """Read from after an opener, or from a bare start, for as long as it could be calls."""
        scanner, calls = self._scanner, DraftedCalls(self._tools)
        with scanner.marked() as start:
            ends_turn = yield from self._only_calls_follow(calls, opener, at_line_start)
            # A draft given up in mid-string can swallow the opener of the real call. Reading it
            # once more finds that, and reading it only once more keeps the cost linear.
            if not (calls.drafts and calls.are_complete) and start >= self._reread_to:
                self._reread_to = scanner.position
                scanner.seek(start)
            text = opener + scanner.text_since(start)
        return Draft(scanner.generated(text), calls, ends_turn)

    def _only_calls_follow(
        self, calls: DraftedCalls, opener: str, at_line_start: bool
    ) -> Reading[bool]:
        scanner, reader = self._scanner, self._reader
        while True:
            _, leftover = yield from reader.read(scanner, calls, opener, at_line_start)
            if leftover.strip(SPACE) or not (calls.drafts and calls.are_complete):
                return False
            yield from scanner.space()
            opener, at_line_start = (yield from scanner.sees(terminals(*reader.openers))), True
            if not opener:
                return scanner.is_over and scanner.ending == "stop"
            scanner.skip(opener)


class ReasoningDrafts(Sink):
    """Passes reasoning on, but holds it from an opener for as long as it could be real calls.

    It has a scanner of its own, behind the turn's, because the close marker ends reasoning
    wherever it stands: also in the middle of a draft's string.
    """

    wants_prompt = False

    def __init__(self, reader: CallReader, calls: CallSink, reasoning: WhitespaceTrimmer) -> None:
        self._reader = reader
        self._calls = calls
        self._reasoning = reasoning
        self._last: Draft | None = None
        self._scanner = Scanner()
        self._scanner.start(self._read())

    def write(self, text: str) -> None:
        self._scanner.write(text)
        self.fast_path = self._scanner.find_fast_path()

    def can_batch(self, text: str) -> bool:
        return self._scanner.can_batch(text)

    @property
    def is_holding(self) -> bool:
        return self._scanner.is_holding

    def end_prompt(self) -> None:
        self._scanner.end_prompt()

    def finish(self, is_cut: bool) -> Draft | None:
        """The calls on which the block ends. All other text has then gone to reasoning."""
        self._scanner.finish("length" if is_cut else "stop")
        return self._last

    def _read(self) -> Reading[None]:
        scanner, reasoning = self._scanner, self._reasoning
        openers = terminals(*self._reader.openers)
        drafts = DraftReader(scanner, self._reader, self._calls.tools)
        while opener := (yield from scanner.until(openers, reasoning)):
            draft = yield from drafts.read(opener, reasoning.at_line_start)
            if draft.ends_turn:
                self._last = draft
                return
            if draft.calls.drafts:
                self._calls.note_text("draft")
            reasoning.write(draft.text)
