"""The engine step's live streams: admission, chunks, stopping, leases and the engine's health.

Every admitted stream ends with exactly one last chunk, whatever happens to it, because Triton
holds an ensemble request until then. All of this runs on the engine's event loop.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from contextlib import aclosing
from typing import Protocol

from thinksplit.errors import GenerationError, RequestError, UnavailableError
from thinksplit.generation.pacer import Pacer, affordable_rate
from thinksplit.generation.planner import Planner
from thinksplit.protocol.messages import HEARTBEAT_SECONDS, LEASE_SECONDS, Chunk, Context, Report
from thinksplit.protocol.sampling import TokenLogprobs
from thinksplit.protocol.settings import Settings
from thinksplit.protocol.tensors import STOPPED, error_text
from thinksplit.split.scanner import Ending

log = logging.getLogger("thinksplit")

_TICK_SECONDS = HEARTBEAT_SECONDS / 2
_EARLY_STOP_SECONDS = 600.0
_MAX_EARLY_STOPS = 100_000


class Outlet(Protocol):
    """Where one request's answers go."""

    def send(self, chunk: Chunk) -> None: ...
    def refuse(self, error: Exception) -> None: ...


class _Stream:
    def __init__(self, context: Context, outlet: Outlet) -> None:
        self.context = context
        self.outlet = outlet
        self.task: asyncio.Task[None] | None = None
        self.chunks = 0
        self.token_ids: list[int] = []
        self.logprobs: list[TokenLogprobs] = []
        self.cached_tokens = 0
        self.sent_at = 0.0
        self.unheard_seconds = 0.0

    def send(self, finish_reason: Ending | None = None, error: str | None = None) -> None:
        self.sent_at = time.monotonic()
        chunk = Chunk(self.context.key, self.chunks, self.sent_at, self.token_ids, self.logprobs)
        if not self.chunks:
            chunk.context = self.context
        if finish_reason or error:
            chunk.finish_reason, chunk.error = finish_reason, error
            chunk.cached_tokens = self.cached_tokens
        self.chunks += 1
        self.token_ids, self.logprobs = [], []
        self.outlet.send(chunk)


class Dispatcher:
    def __init__(self, planner: Planner, settings: Settings) -> None:
        self._planner = planner
        self._settings = settings
        self._pacer = Pacer(settings.max_message_rate or affordable_rate())
        self._streams: dict[str, _Stream] = {}
        self._early_stops: OrderedDict[str, float] = OrderedDict()
        self._lag = 0.0
        self._silent_seconds = 0.0
        self._broken: str | None = None
        self._check_up: asyncio.Task[None] | None = None
        self._ticker = asyncio.create_task(self._tick())

    @property
    def is_broken(self) -> bool:
        return self._broken is not None

    def submit(self, context: Context, prompt_ids: list[int], outlet: Outlet) -> None:
        stream = _Stream(context, outlet)
        try:
            if self._broken:
                raise UnavailableError(self._broken)
            if context.description:
                context.description.context_length = self._planner.context_length
                stream.send("stop")
                return
            if self._early_stops.pop(context.cancel_key, None):
                raise GenerationError(STOPPED)
            if len(self._streams) >= (limit := self._settings.max_live_requests):
                raise UnavailableError(f"the server is at its limit of {limit} live requests")
        except Exception as error:
            outlet.refuse(error)
            return
        self._streams[context.key] = stream
        stream.task = asyncio.create_task(self._run(stream, prompt_ids))

    def stop(self, cancel_key: str) -> None:
        streams = [each for each in self._streams.values() if each.context.cancel_key == cancel_key]
        for stream in streams:
            self._abort(stream, GenerationError(STOPPED))
        if not streams:  # The stop may have overtaken its request.
            self._early_stops.pop(cancel_key, None)
            self._early_stops[cancel_key] = time.monotonic() + _EARLY_STOP_SECONDS
            if len(self._early_stops) > _MAX_EARLY_STOPS:
                self._early_stops.popitem(last=False)

    def hear(self, report: Report) -> None:
        for key in report.heard:
            if stream := self._streams.get(key):
                stream.unheard_seconds = 0.0
        for key in report.unwanted:
            if stream := self._streams.get(key):
                self._abort(stream, GenerationError("postprocessing stopped the stream"))
        if report.lag is not None:
            self._lag = report.lag
            self._pacer.note_lag(report.lag)

    async def close(self) -> None:
        tasks = [self._ticker, self._check_up, *(each.task for each in self._streams.values())]
        self._break("the model is being unloaded")
        running = [task for task in tasks if task]
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=5)

    def _admit(self, stream: _Stream) -> None:
        if not stream.chunks and stream.context.key in self._streams:
            self._send_now(stream)

    async def _run(self, stream: _Stream, prompt_ids: list[int]) -> None:
        # Nobody waits for the tokens of a whole answer, so they ride on its heartbeats.
        is_awaited = stream.context.stream or bool(stream.context.split.stop)
        is_first = True
        send, request = stream.send, self._pacer.request
        try:
            outputs = await self._planner.plan(stream.context, prompt_ids)
            # After the engine's first step, so that its instant refusal is still a refusal.
            asyncio.get_running_loop().call_soon(self._admit, stream)
            async with aclosing(outputs):
                async for token_ids, finish_reason, logprobs, cached_tokens in outputs:
                    self._silent_seconds = 0.0
                    stream.token_ids += token_ids
                    stream.logprobs += logprobs
                    stream.cached_tokens = cached_tokens or stream.cached_tokens
                    if finish_reason:
                        self._end(stream, finish_reason)
                        return
                    if token_ids and is_first:
                        is_first = False
                        self._send_now(stream)
                    elif token_ids and is_awaited:
                        request(send)
            raise GenerationError("the engine ended a stream without a finish reason")
        except Exception as error:
            self._end(stream, error)
            if not isinstance(error, RequestError):
                is_bug = not isinstance(error, GenerationError | UnavailableError)
                log.error("the engine failed: %s", error, exc_info=is_bug)
                self._check_up = self._check_up or asyncio.create_task(self._check_engine())

    def _send_now(self, stream: _Stream) -> None:
        self._pacer.note_sent(stream.send)
        stream.send()

    def _end(self, stream: _Stream, ending: Ending | Exception) -> None:
        if self._streams.pop(stream.context.key, None) is None:
            return
        self._pacer.note_sent(stream.send)
        if isinstance(ending, str):
            stream.send(ending)
        elif stream.chunks or stream.token_ids:
            stream.send(error=error_text(ending))
        else:
            stream.outlet.refuse(ending)

    def _abort(self, stream: _Stream, error: Exception) -> None:
        """End a stream without waiting for the engine, which may never answer a queued one."""
        self._end(stream, error)
        if stream.task:
            stream.task.cancel()

    async def _check_engine(self) -> None:
        """Tell one request's failure from a dead engine, by asking for a single token."""
        try:
            await self._planner.try_engine()
        except RequestError:
            pass
        except Exception as error:
            self._give_up(f"the engine is broken: {error}")
        self._check_up = None

    def _give_up(self, reason: str) -> None:
        log.error("%s", reason)
        self._break(reason)

    def _break(self, reason: str) -> None:
        self._broken = reason
        for stream in list(self._streams.values()):
            self._abort(stream, UnavailableError(reason))

    async def _tick(self) -> None:
        # Time is counted in ticks, so that a pause of this process is held against nobody.
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            while self._early_stops and next(iter(self._early_stops.values())) < now:
                self._early_stops.popitem(last=False)
            for stream in list(self._streams.values()):
                if not stream.chunks:  # It is still being checked, and a chunk would admit it.
                    continue
                stream.unheard_seconds += _TICK_SECONDS
                if stream.unheard_seconds > LEASE_SECONDS + self._lag:
                    self._abort(stream, GenerationError("the stream's client is gone"))
                elif now - stream.sent_at >= HEARTBEAT_SECONDS - _TICK_SECONDS / 2:
                    self._pacer.request(stream.send)
            self._silent_seconds += _TICK_SECONDS if self._streams else 0
            if self._silent_seconds > (limit := self._settings.stall_timeout) and not self._broken:
                self._give_up(f"the engine hangs: no token for {limit:g} seconds")
            if not self._broken and (failure := self._planner.engine_failure()):
                self._give_up(f"the engine is broken: {failure}")
