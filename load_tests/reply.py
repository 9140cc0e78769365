"""A reply as a client saw it, whichever way it came."""

import time
from dataclasses import dataclass, field
from itertools import pairwise


class BadReplyError(Exception):
    """A request failed, or its reply is wrong."""


@dataclass
class Call:
    name: str = ""
    arguments: str = ""


@dataclass
class Reply:
    is_raw: bool = False
    """Whether it is unsplit by design, as a text completion is."""
    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)
    finish: str | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    was_left: bool = False

    sent_at: float = field(default_factory=time.perf_counter)
    chunk_times: list[float] = field(default_factory=list)
    """Seconds from the request to each chunk that held text."""
    first_answer_seconds: float | None = None

    def add(
        self, reasoning: str = "", content: str = "", calls: list[tuple[int, Call]] | None = None
    ) -> None:
        """Take one chunk. Each piece of a call comes with the call's index."""
        if not (reasoning or content or calls):
            return
        if self.finish:
            raise BadReplyError("text came after the finish reason")
        self.chunk_times.append(time.perf_counter() - self.sent_at)
        if (content or calls) and self.first_answer_seconds is None:
            self.first_answer_seconds = self.chunk_times[-1]
        self.reasoning += reasoning
        self.content += content
        for index, piece in calls or []:
            if index == len(self.calls):
                self.calls.append(Call())
            self.calls[index].name += piece.name
            self.calls[index].arguments += piece.arguments

    @property
    def gaps(self) -> list[float]:
        return [later - earlier for earlier, later in pairwise(self.chunk_times)]
