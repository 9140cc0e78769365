"""How far a generation has come: its phase and its token counts."""

from dataclasses import dataclass
from enum import Enum


class Phase(Enum):
    UNDECIDED = "undecided"
    """A reasoning block may still open."""
    REASONING = "reasoning"
    ANSWER = "answer"
    """From the token that closes reasoning, or that shows there is none."""


class Place(Enum):
    """Where a token went."""

    REASONING = "reasoning"
    CONTENT = "content"
    CALL = "call"
    FRAMING = "framing"


@dataclass(slots=True)
class Progress:
    """Counts reasoning by where its blocks start and end, so that a token inside costs nothing."""

    phase: Phase = Phase.UNDECIDED
    tokens: int = 0
    """All generated tokens, the one being read included."""
    settled: int = 0
    """The tokens before the one being read, or before the first whose text is undecided."""
    _counted: int = 0
    _block_start: int = 0
    _block_end: int = 0

    def note_block_start(self, within: int | None = None) -> None:
        """Remember where the text being read starts, in case it opens a reasoning block.

        That is `within` so many of the last tokens, however long other text has been undecided.
        """
        earliest = 0 if within is None else self.tokens - within
        self._block_start = max(self.settled, earliest, self._block_end)

    def end_block(self, reasoning_tokens: int) -> None:
        """The count is that of all blocks so far."""
        self._counted, self._block_end = reasoning_tokens, self.tokens
        self.phase = Phase.ANSWER

    def count_end_token(self) -> None:
        """Count it as output but never as reasoning, since only some engines send it."""
        self.tokens += 1
        self.settled += 1
        self._block_start += 1

    def reasoning_tokens(self, up_to: int) -> int:
        is_open = self.phase is Phase.REASONING
        return self._counted + (max(up_to - self._block_start, 0) if is_open else 0)
