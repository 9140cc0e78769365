"""The `replay` engine: plays recorded generations at a set rate, with no model and no GPU."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from itertools import cycle, islice
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import EngineSetup, Generation, Output, Reproduction
from thinksplit.engines.options import read_options
from thinksplit.engines.replay.recordings import Recording, read_recordings
from thinksplit.engines.replay.resuming import Resumer
from thinksplit.errors import GenerationError, RequestError
from thinksplit.protocol.messages import SplitContext
from thinksplit.protocol.sampling import PENALTIES, Guide, Sampling
from thinksplit.splitter import Splitter

_CONTEXT_LENGTH = 262_144
"""For a tokenizer that comes without its model's config."""
_LONG_PROMPT_TOKENS = 4096
_LEAST_BATCH_RATE = 10
"""A slower rate is for holding streams open, and their first token must not wait for it."""
_TUNING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "seed", *PENALTIES)


class _Options(msgspec.Struct):
    file: Any
    rate: float | None = None
    context_length: Annotated[int, msgspec.Meta(ge=2, lt=2**31)] | None = None


class _Script(NamedTuple):
    token_ids: list[int]
    ending: Literal["stop", "length", "error"]


class _Clock:
    """Advances all streams together, as a GPU's batch does, with one timer for all of them."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._waiting: list[asyncio.Future[None]] = []

    @property
    def is_about_to_strike(self) -> bool:
        return bool(self._waiting) and self._rate >= _LEAST_BATCH_RATE

    def step(self) -> int:
        return int(time.monotonic() * self._rate)

    def next_step(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        if not self._waiting:
            # Timers count whole milliseconds, and one that fires early finds no token due.
            delay = (self.step() + 1) / self._rate - time.monotonic() + 0.001
            loop.call_later(delay, self._strike)
        self._waiting.append(waiter := loop.create_future())
        return waiter

    def _strike(self) -> None:
        waiting, self._waiting = self._waiting, []
        for waiter in waiting:
            if not waiter.cancelled():
                waiter.set_result(None)


class ReplayEngine:
    # It honours a salt by having no cache to share.
    applies = frozenset({"min_tokens", "ignore_eos", "cache_salt"})
    takes_grammars = False

    def __init__(self, setup: EngineSetup, splitter: Splitter | None = None) -> None:
        options = read_options("replay", _Options, setup.options)
        length = options.context_length or setup.checkpoint.context_length
        self.context_length = length or _CONTEXT_LENGTH
        self._encoder = encoder = PromptEncoder(setup.checkpoint)
        self._resumer = Resumer(splitter or Splitter(setup.checkpoint), encoder)
        self._recordings = [(each, each.ids_for(encoder)) for each in read_recordings(options.file)]
        self._by_request_id: dict[str, list[tuple[Recording, list[int]]]] = defaultdict(list)
        for recording, token_ids in self._recordings:
            for request_id in recording.request_ids:
                self._by_request_id[request_id].append((recording, token_ids))
        self._clock = _Clock(options.rate) if options.rate else None

    def check(self, sampling: Sampling, guide: Guide | None) -> None:
        for name in sampling.in_use():
            if name in ("logprobs", "logit_bias"):
                raise RequestError(f"{name} is not supported by the replay engine", param=name)
        if guide:
            self._resumer.check(guide)

    def ignored(self, sampling: Sampling) -> dict[str, str]:
        names = (name for name in sampling.in_use() if name in _TUNING_FIELDS)
        return dict.fromkeys(names, "it does not change what the replay engine plays")

    def failure(self) -> None:
        return None

    async def reproduce(
        self, context: SplitContext, prompt_ids: list[int], choice: int
    ) -> Reproduction | None:
        if not (candidates := self._by_request_id.get(context.request_id)):
            return None
        prompt = await self._decode(prompt_ids)

        def fit(candidate: tuple[Recording, list[int]]) -> tuple[bool, bool]:
            request = candidate[0].recorded_request
            return candidate[0].prompt == prompt, request is not None and request.choice == choice

        # One id can have several prompts and choices, and a client's retry repeats it.
        recording, token_ids = max(reversed(candidates), key=fit)
        assert recording.recorded_request
        recorded = recording.recorded_request.applied_to(context)
        # A text completion has no place for reasoning or a call, so its text is never split.
        if context.options.reasoning_format != "raw" or recorded.options.reasoning_format == "raw":
            context = recorded
        return Reproduction(context, self._play(_Script(token_ids, recording.finish_reason)))

    def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        return self._play(generation)

    async def _choose(self, generation: Generation) -> _Script:
        recording, token_ids = await self._find(generation.prompt_ids)
        ending = recording.finish_reason
        if generation.continued_ids or generation.guide:
            token_ids, is_complete = self._resumer.resume(token_ids, generation, ending != "stop")
            ending = "stop" if is_complete else ending
        sampling, limit = generation.sampling, generation.max_tokens
        wanted = limit + 1 if sampling.ignore_eos else sampling.min_tokens
        if len(token_ids) < wanted and ending == "stop" and not generation.guide:
            token_ids = list(islice(cycle(token_ids), wanted))
        if len(token_ids) > limit:
            token_ids, ending = token_ids[:limit], "length"
        for stop_id in generation.stop_ids:
            if stop_id in token_ids:
                token_ids, ending = token_ids[: token_ids.index(stop_id) + 1], "stop"
        return _Script(token_ids, ending)

    async def _play(self, what: Generation | _Script) -> AsyncGenerator[Output, None]:
        token_ids, ending = what if isinstance(what, _Script) else await self._choose(what)
        played, due, loop = 0, 1, asyncio.get_running_loop()
        # A request joins running streams at their next token, as it would join a GPU's batch.
        if self._clock and self._clock.is_about_to_strike:
            await self._clock.next_step(loop)
        started = self._clock.step() if self._clock else 0
        while due < len(token_ids):
            if due > played:
                yield Output(token_ids[played:due])
            played = due
            if self._clock:
                await self._clock.next_step(loop)
                due = self._clock.step() - started + 1
            else:
                await asyncio.sleep(0)
                due += 1
        if ending == "error":
            yield Output(token_ids[played:])
            raise GenerationError("the recording ends in an engine failure")
        yield Output(token_ids[played:], ending)

    def close(self) -> None:
        self._recordings, self._by_request_id = [], {}

    async def _find(self, prompt_ids: list[int]) -> tuple[Recording, list[int]]:
        first, _ = self._recordings[0]
        prompt = await self._decode(prompt_ids) if first.match or first.recorded_request else ""
        for recording, token_ids in self._recordings:
            if recording.answers(prompt):
                return recording, token_ids
        message = "no line of the replay file has a `match` that occurs in the prompt"
        if self._by_request_id:
            message += ", or was recorded for this prompt or this X-Request-Id"
        raise RequestError(message)

    async def _decode(self, prompt_ids: list[int]) -> str:
        if len(prompt_ids) > _LONG_PROMPT_TOKENS:
            return await asyncio.to_thread(self._encoder.decode, prompt_ids)
        return self._encoder.decode(prompt_ids)
