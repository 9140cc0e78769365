"""The two ways to extend a steered turn: by a leg of the engine, and by forced text.

A leg is one call of `Engine.generate`, which continues the turn so far. The prefix cache makes that
cheap. All legs share one `max_tokens`, and forced tokens are output like any other.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from enum import Enum, auto

import msgspec

from thinksplit.engines.base import Engine, Generation, Output
from thinksplit.generation.transcript import Transcript
from thinksplit.protocol.sampling import Guide, TokenLogprobs

_CERTAIN = TokenLogprobs(0.0, [])


class Outcome(Enum):
    ENDED = auto()
    """The model has ended its turn, or completed its guide."""
    OUT_OF_ROOM = auto()
    """The turn has reached `max_tokens`, or the engine's own limit."""
    PAUSED = auto()
    """The leg has reached a stop token or a limit of its own, or all forced text is written."""


@dataclass(frozen=True)
class End:
    """Of a leg or a forced text. Its end token is output only if the turn ends here too."""

    outcome: Outcome
    end_ids: Sequence[int] = ()
    logprobs: Sequence[TokenLogprobs] = ()


Writing = AsyncGenerator[Output, None]
"""Outputs without a finish reason. Once it is exhausted, `Legs.end` says why."""


class Legs:
    def __init__(
        self,
        engine: Engine,
        generation: Generation,
        transcript: Transcript,
        end_ids: Sequence[int],
        encode: Callable[[str], list[int]],
        on_progress: Callable[[], None],
    ) -> None:
        self._engine = engine
        self._generation = generation
        self._transcript = transcript
        self._end_ids = end_ids
        self._on_progress = on_progress
        self.encode = encode
        self.end = End(Outcome.PAUSED)
        self.cached_tokens: int | None = None

    @property
    def room(self) -> int:
        return self._generation.max_tokens - len(self._transcript.token_ids)

    @property
    def has_ended_turn(self) -> bool:
        """A call's closer can be an end token."""
        return any(each in self._end_ids for each in self._transcript.token_ids[-1:])

    def force(self, text: str) -> list[Output]:
        """Write as much of the text as there is room for. This releases all that is held."""
        token_ids, room = self.encode(text), self.room
        logprobs = [] if self._generation.sampling.logprobs is None else [_CERTAIN]
        for token_id in token_ids[:room]:
            self._transcript.hold(Output([token_id], None, logprobs))
        self.end = End(Outcome.PAUSED if len(token_ids) <= room else Outcome.OUT_OF_ROOM)
        return self._transcript.release()

    async def write(
        self, guide: Guide | None = None, grammar: str = "", limit: int | None = None
    ) -> Writing:
        """Run a leg whose tokens are all output."""
        async with aclosing(self.propose(guide, grammar, limit)) as tokens:
            async for token in tokens:
                self._transcript.hold(token)
                for output in self._transcript.release():
                    yield output

    async def propose(
        self,
        guide: Guide | None = None,
        grammar: str = "",
        limit: int | None = None,
        stop_ids: tuple[int, ...] = (),
        prefix: Sequence[int] = (),
    ) -> Writing:
        """Yield a leg's tokens one at a time. The model reads `prefix` after the transcript."""
        if (room := self.room - len(prefix)) < 1:
            self.end = End(Outcome.OUT_OF_ROOM)
            return
        self.end = End(Outcome.PAUSED)
        sampling, written = self._generation.sampling, self._transcript.token_ids
        max_tokens = min(room, limit or room)
        min_tokens = min(max(0, sampling.min_tokens - len(written)), max_tokens)
        leg = replace(
            self._generation,
            max_tokens=max_tokens,
            sampling=msgspec.structs.replace(sampling, min_tokens=min_tokens),
            guide=guide,
            grammar=grammar,
            continued_ids=[*written, *prefix],
            stop_ids=stop_ids,
        )
        proposed: list[int] = []
        async with aclosing(self._engine.generate(leg)) as outputs:
            async for token_ids, finish_reason, logprobs, cached_tokens in outputs:
                self._on_progress()
                if self.cached_tokens is None and (token_ids or cached_tokens):
                    self.cached_tokens = cached_tokens  # Later legs only find their own prefix.
                count = len(token_ids)
                if finish_reason == "stop" and count and token_ids[-1] in self._end_ids:
                    count -= 1
                proposed += token_ids
                for index in range(count):
                    yield Output(token_ids[index : index + 1], None, logprobs[index : index + 1])
                if finish_reason == "stop" and not (proposed and proposed[-1] in stop_ids):
                    self.end = End(Outcome.ENDED, token_ids[count:], logprobs[count:])
                elif finish_reason == "length" and not len(proposed) == max_tokens < room:
                    self.end = End(Outcome.OUT_OF_ROOM)
