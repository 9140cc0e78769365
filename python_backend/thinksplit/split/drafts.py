"""Calls inside reasoning. They are drafts, unless the turn ends with nothing but complete calls."""

from collections.abc import Sequence
from typing import Any

from thinksplit.split.calls.grammar import CallSink
from thinksplit.split.calls.reader import CallReader
from thinksplit.split.lexicon import SPACE
from thinksplit.split.scanner import Reading, Scanner, terminals
from thinksplit.split.sinks import Buffer, Sink
from thinksplit.split.trimmer import WhitespaceTrimmer

Draft = tuple[str, str, Buffer]
"""A name, an id and the arguments."""


class Drafts(Sink):
    """Passes reasoning on, but holds it from an opener for as long as it could be real calls.

    It has a scanner of its own, behind the turn's, because the close marker ends reasoning
    wherever it stands: also in the middle of a draft's string.
    """

    wants_prompt = False

    def __init__(
        self, reader: CallReader, tools: Sequence[dict[str, Any]], reasoning: WhitespaceTrimmer
    ) -> None:
        self._reader = reader
        self._reasoning = reasoning
        self._calls = _DraftedCalls(tools)
        self.is_holding = False
        self._held: Buffer | None = None
        self._reread_to = 0
        self._scanner = Scanner()
        self._scanner.start(self._read())

    def write(self, text: str) -> None:
        if self._held:
            self._held.write(text)
        self._scanner.write(text)
        self.fast_path = self._scanner.find_fast_path()
        self.is_holding = self._held is not None or self._scanner.is_holding

    def can_batch(self, text: str) -> bool:
        return self._scanner.can_batch(text)

    def end_prompt(self) -> None:
        self._scanner.end_prompt()

    def finish(self, turn_ended: bool) -> list[Draft]:
        """The drafts that are calls after all. All other text has then gone to reasoning."""
        self._scanner.finish("stop" if turn_ended else "length")
        return self._calls.drafts

    def _read(self) -> Reading[None]:
        scanner, openers = self._scanner, terminals(*self._reader.openers)
        while opener := (yield from scanner.until(openers, self._reasoning)):
            self._held = Buffer()
            self._held.write(opener + scanner.rest)
            if (yield from self._only_calls_follow(opener)):
                return
            draft = self._held.text.removesuffix(scanner.rest)
            self._held = None
            self._calls.forget()
            # A draft given up in mid-string can swallow the opener of the real call. Reading it
            # once more finds that, and reading it only once more keeps the cost linear.
            if scanner.position - len(draft) >= self._reread_to:
                self._reread_to = scanner.position
                scanner.unread(draft[len(opener) :])
                draft = opener
            self._reasoning.write(scanner.generated(draft))

    def _only_calls_follow(self, opener: str) -> Reading[bool]:
        scanner, at_line_start = self._scanner, self._reasoning.at_line_start
        while opener:
            _, leftover = yield from self._reader.read(scanner, self._calls, opener, at_line_start)
            if leftover.strip(SPACE) or not self._calls.are_complete:
                return False
            yield from scanner.space()
            opener = yield from scanner.accept(terminals(*self._reader.openers))
            at_line_start = True
        return scanner.is_over and scanner.ending == "stop"


class _DraftedCalls(CallSink):
    def __init__(self, tools: Sequence[dict[str, Any]]) -> None:
        super().__init__(tools)
        self.forget()

    def forget(self) -> None:
        self.drafts: list[Draft] = []
        self.are_complete = True

    def start(self, name: str, id: str = "") -> None:
        self.drafts.append((name, id, Buffer()))

    def write(self, text: str) -> None:
        self.drafts[-1][2].write(text)

    def end(self, is_complete: bool) -> None:
        self.are_complete &= is_complete
