"""The engine step's live streams: admission, stopping, leases and the engine's health.

Every stream that is submitted ends exactly once, whatever happens to it, and every channel gets a
last chunk, because Triton holds a request until then. All of this runs on one event loop, and
takes its time from that loop.
"""

import asyncio
import logging
import uuid
from collections import OrderedDict
from contextlib import aclosing
from dataclasses import dataclass

from thinksplit.errors import GenerationError, RequestError, StoppedError, UnavailableError
from thinksplit.generation.channel import (
    Channel,
    ChunkSender,
    OpenRequest,
    PrivateChannel,
    SharedChannel,
)
from thinksplit.generation.pacer import Pacer, affordable_rate
from thinksplit.generation.planner import Planner
from thinksplit.protocol.errors import EXPECTED_ERRORS, STOPPED, Failure
from thinksplit.protocol.messages import (
    HEARTBEAT_SECONDS,
    Batch,
    End,
    Report,
    RequestContext,
    Start,
    StreamId,
)
from thinksplit.protocol.settings import Settings
from thinksplit.split.scanner import Ending

log = logging.getLogger("thinksplit")

_TICK_SECONDS = HEARTBEAT_SECONDS / 2
_EARLY_STOP_SECONDS = 600.0
_MAX_EARLY_STOPS = 100_000


@dataclass
class _LiveStream:
    id: StreamId
    channel: Channel
    cancel_key: str
    choice: int
    task: asyncio.Task[None] | None = None
    cached_tokens: int = 0


class Scheduler:
    def __init__(self, planner: Planner, settings: Settings) -> None:
        self.failure: str | None = None
        """Why no request can be served any more."""
        self._loop = asyncio.get_running_loop()
        self._planner = planner
        self._settings = settings
        self._pacer = Pacer(settings.max_message_rate or affordable_rate())
        self._channels: dict[str, Channel] = {}
        self._streams: dict[StreamId, _LiveStream] = {}
        self._early_stops: OrderedDict[str, float] = OrderedDict()
        self._silent_seconds = 0.0
        self._check_up: asyncio.Task[None] | None = None
        self._ticker = asyncio.create_task(self._keep_ticking())

    def submit(self, context: RequestContext, prompt_ids: list[int], sender: ChunkSender) -> None:
        """For a caller without a channel, who gets a private one."""
        channel = PrivateChannel(uuid.uuid4().hex, self._pacer, self._abort_by_id, sender)
        self._channels[channel.key] = channel
        self._admit(channel, 0, context, prompt_ids)

    def submit_batch(self, batch: Batch, all_prompt_ids: list[int]) -> None:
        channel, start = self._shared(batch.channel), 0
        for number, failure in batch.refusals.items():
            channel.end(number, End(failure))
        for first_number, context in batch.contexts.items():
            prompt_ids = all_prompt_ids[start : start + context.split.input_tokens]
            start += len(prompt_ids)
            self._admit(channel, first_number, context, prompt_ids)

    def send_through(self, channel: str, sender: ChunkSender) -> None:
        self._shared(channel).send_through(sender)

    def watch(self, channel: str, presence: OpenRequest) -> None:
        self._shared(channel).watch(presence)

    def stop(self, cancel_key: str) -> None:
        streams = [each for each in self._streams.values() if each.cancel_key == cancel_key]
        for stream in streams:
            self._abort(stream, StoppedError(STOPPED))
        if not streams:  # The stop may have overtaken its request.
            self._early_stops.pop(cancel_key, None)
            self._early_stops[cancel_key] = self._loop.time() + _EARLY_STOP_SECONDS
            if len(self._early_stops) > _MAX_EARLY_STOPS:
                self._early_stops.popitem(last=False)

    def take_report(self, report: Report) -> list[str]:
        """Returns those of the report's silent channels that are closed."""
        for key in report.renewed:
            if channel := self._channels.get(key):
                channel.renew()
        for key in report.awaited:
            if channel := self._channels.get(key):
                channel.keep_alive()
        for stream_id in report.cancelled:
            self._abort_by_id(stream_id, StoppedError("the stream's reader has stopped it"))
        for key in report.closed:
            if channel := self._channels.get(key):
                self._close(channel, StoppedError("the stream's reader has closed its channel"))
        if report.lag is not None:
            self._pacer.lag = report.lag
        return [key for key in report.silent if key not in self._channels]

    async def close(self) -> None:
        tasks = [self._ticker, self._check_up, *(each.task for each in self._streams.values())]
        self._break("the model is being unloaded")
        running = [task for task in tasks if task]
        for task in running:
            task.cancel()
        await asyncio.wait(running, timeout=5)

    def _shared(self, key: str) -> SharedChannel:
        """A frontend's requests can overtake each other, so whichever comes first opens it."""
        channel = self._channels.get(key)
        if channel and (channel.is_over or not isinstance(channel, SharedChannel)):
            self._close(channel, StoppedError("the stream's channel has closed"))
            channel = None
        if not isinstance(channel, SharedChannel):
            channel = self._channels[key] = SharedChannel(key, self._pacer, self._abort_by_id)
        channel.renew()
        return channel

    def _admit(
        self, channel: Channel, first_number: int, context: RequestContext, prompt_ids: list[int]
    ) -> None:
        for choice in range(context.choices):
            stream_id = StreamId(channel.key, first_number + choice)
            if stream_id in self._streams:
                log.error("a frontend has submitted the same stream twice")
            elif error := self._objection(channel, context):
                channel.end(stream_id.number, End(Failure.of(error)))
            else:
                stream = _LiveStream(stream_id, channel, context.cancel_key, choice)
                self._streams[stream_id] = stream
                channel.live.add(stream_id.number)
                stream.task = asyncio.create_task(self._run(stream, context, prompt_ids))

    def _objection(self, channel: Channel, context: RequestContext) -> Exception | None:
        if self.failure:
            return UnavailableError(self.failure)
        if channel.is_closing:
            return UnavailableError("the stream's channel has closed")
        if self._early_stops.pop(context.cancel_key, None):
            return StoppedError(STOPPED)
        if len(self._streams) >= (limit := self._settings.max_live_requests):
            return UnavailableError(f"the server is at its limit of {limit} live requests")
        return None

    async def _run(
        self, stream: _LiveStream, context: RequestContext, prompt_ids: list[int]
    ) -> None:
        channel, number = stream.channel, stream.id.number
        # Nobody waits for the tokens of a whole answer, so they ride on other chunks.
        is_awaited = context.split.is_streamed or bool(context.split.options.stop)
        is_first = True
        try:
            outputs, ignored_fields = await self._planner.plan(context, prompt_ids, stream.choice)
            channel.start(number, Start(context.split, ignored_fields))
            async with aclosing(outputs):
                async for token_ids, ending, logprobs, cached_tokens in outputs:
                    self._silent_seconds = 0.0
                    if cached_tokens:
                        stream.cached_tokens = cached_tokens
                    if token_ids:
                        channel.add(number, token_ids, logprobs)
                    if ending:
                        self._end(stream, ending)
                        return
                    if token_ids and is_first:
                        is_first = False
                        channel.send_promptly()
                    elif token_ids and is_awaited:
                        channel.send_tokens()
            raise GenerationError("the engine ended a stream without a finish reason")
        except asyncio.CancelledError:
            # If the scheduler cancelled this task, the stream has ended already.
            self._end(stream, Failure("generation_failed", "the engine has cancelled the stream"))
            raise
        except Exception as error:
            failure = Failure.of(error)
            self._end(stream, failure)
            if not isinstance(error, RequestError):
                is_bug = not isinstance(error, EXPECTED_ERRORS)
                log.error("the engine failed: %s", failure.message, exc_info=is_bug)
                self._check_up = self._check_up or asyncio.create_task(self._check_engine())

    def _end(self, stream: _LiveStream, outcome: Ending | Failure) -> None:
        if self._streams.get(stream.id) is stream:
            del self._streams[stream.id]
            stream.channel.end(stream.id.number, End(outcome, stream.cached_tokens))

    def _abort(self, stream: _LiveStream, error: Exception) -> None:
        """End a stream without waiting for the engine, which may never answer a queued one."""
        self._end(stream, Failure.of(error))
        if stream.task:
            stream.task.cancel()

    def _abort_by_id(self, stream_id: StreamId, error: Exception) -> None:
        if stream := self._streams.get(stream_id):
            self._abort(stream, error)

    def _close(self, channel: Channel, error: Exception) -> None:
        for number in list(channel.live):
            self._abort_by_id(StreamId(channel.key, number), error)
        channel.close()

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
        self.failure = reason
        for channel in list(self._channels.values()):
            self._close(channel, UnavailableError(reason))

    async def _keep_ticking(self) -> None:
        # Time is counted in ticks, so that a pause of this process is held against nobody.
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            try:
                self._tend_channels()
                self._watch_engine()
            except Exception as error:
                if not self.failure:
                    log.exception("the scheduler has failed")
                    self._break(f"the scheduler has failed: {error!r}")

    def _tend_channels(self) -> None:
        while self._early_stops and next(iter(self._early_stops.values())) < self._loop.time():
            self._early_stops.popitem(last=False)
        for channel in list(self._channels.values()):
            if channel.is_lease_running:
                channel.unrenewed_seconds += _TICK_SECONDS
            if channel.is_closing or channel.has_lapsed:
                self._close(channel, StoppedError("the stream's client is gone"))
            elif channel.live:
                channel.keep_alive()
            if channel.is_over:
                del self._channels[channel.key]

    def _watch_engine(self) -> None:
        if self.failure:
            return
        self._silent_seconds += _TICK_SECONDS if self._streams else 0
        if self._silent_seconds > (limit := self._settings.stall_timeout):
            self._give_up(f"the engine hangs: no token for {limit:g} seconds")
        elif failure := self._planner.engine_failure():
            self._give_up(f"the engine is broken: {failure}")
