"""The engine step's live streams: admission, stopping, leases and the engine's health.

Every stream that is submitted ends exactly once, whatever happens to it, and every channel gets a
last chunk, because Triton holds a request until then. All of this runs on one event loop, and
takes its time from that loop.
"""

import asyncio
import logging
import uuid
from collections import OrderedDict
from collections.abc import Callable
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
from thinksplit.generation.recorder import Generated, Recorder
from thinksplit.generation.supervisor import Supervisor
from thinksplit.generation.watchdog import Watchdog
from thinksplit.protocol.errors import EXPECTED_ERRORS, STOPPED, Failure
from thinksplit.protocol.limits import too_many_streams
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
_SUSPECT_SECONDS = 2.0
"""If a stream is given up after the engine has been silent for this long, the engine is tried."""


@dataclass(eq=False)
class _LiveStream:
    id: StreamId
    channel: Channel
    cancel_key: str
    choice: int
    task: asyncio.Task[None] | None = None
    cached_tokens: int = 0
    generated: Generated | None = None
    """Only while generations are recorded."""


class Scheduler:
    def __init__(
        self, planner: Planner, settings: Settings, recorder: Recorder | None = None
    ) -> None:
        self.failure: str | None = None
        """Why no request can be served any more."""
        self._loop = Supervisor(self._fail)
        self._planner = planner
        self._settings = settings
        self._recorder = recorder
        self._pacer = Pacer(settings.max_message_rate or affordable_rate(), self._loop)
        self._channels: dict[str, Channel] = {}
        self._streams: dict[StreamId, _LiveStream] = {}
        self._early_stops: OrderedDict[str, float] = OrderedDict()
        self._watchdog = Watchdog()
        self._check_up: asyncio.Task[None] | None = None
        self._ticker = self._loop.start(self._keep_ticking())

    def run(self, work: Callable[[], None]) -> None:
        """For calls of the methods below, which leave streams in doubt if they fail half way."""
        self._loop.call(work)

    def submit(self, context: RequestContext, prompt_ids: list[int], sender: ChunkSender) -> None:
        """For a caller without a channel, who gets a private one."""
        channel = PrivateChannel(
            uuid.uuid4().hex, self._loop, self._pacer, self._abort_by_id, sender
        )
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
            self._remember_stop(cancel_key)

    def take_early_stop(self, cancel_key: str) -> bool:
        """Whether a stop came before its request. It stops only that one request."""
        return self._early_stops.pop(cancel_key, None) is not None

    def take_report(self, report: Report) -> list[str]:
        """Returns those of the report's silent channels that are closed."""
        for key in report.renewed:
            if channel := self._channels.get(key):
                channel.renew()
        for key in report.awaited:
            if channel := self._channels.get(key):
                channel.keep_alive()
        for key, seconds in report.spacings.items():
            if isinstance(channel := self._channels.get(key), SharedChannel):
                channel.spacing = seconds
        for stream_id in report.cancelled:
            self._abort_by_id(stream_id, StoppedError("the stream's reader has stopped it"))
        for cancel_key in report.withdrawn:
            self._remember_stop(cancel_key)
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

    def _remember_stop(self, cancel_key: str) -> None:
        self._early_stops.pop(cancel_key, None)
        self._early_stops[cancel_key] = self._loop.time() + _EARLY_STOP_SECONDS
        if len(self._early_stops) > _MAX_EARLY_STOPS:
            self._early_stops.popitem(last=False)

    def _shared(self, key: str) -> SharedChannel:
        """A frontend's requests can overtake each other, so whichever comes first opens it."""
        channel = self._channels.get(key)
        if channel and (channel.is_over or not isinstance(channel, SharedChannel)):
            self._close(channel, StoppedError("the stream's channel has closed"))
            channel = None
        if not isinstance(channel, SharedChannel):
            channel = self._channels[key] = SharedChannel(
                key, self._loop, self._pacer, self._abort_by_id
            )
        channel.renew()
        return channel

    def _admit(
        self, channel: Channel, first_number: int, context: RequestContext, prompt_ids: list[int]
    ) -> None:
        # One refused choice fails its whole request, so all get in or none.
        error = self._objection(channel, context)
        for choice in range(context.choices):
            stream_id = StreamId(channel.key, first_number + choice)
            if stream_id in self._streams:
                log.error("a frontend has submitted the same stream twice")
            elif error:
                channel.end(stream_id.number, End(Failure.of(error)))
            else:
                stream = _LiveStream(stream_id, channel, context.cancel_key, choice)
                self._streams[stream_id] = stream
                channel.live.add(stream_id.number)
                stream.task = self._loop.start(self._run(stream, context, prompt_ids))

    def _objection(self, channel: Channel, context: RequestContext) -> Exception | None:
        if self.failure:
            return UnavailableError(self.failure)
        if channel.is_closing:
            return UnavailableError("the stream's channel has closed")
        if self.take_early_stop(context.cancel_key):
            return StoppedError(STOPPED)
        if len(self._streams) + context.choices > (limit := self._settings.max_live_requests):
            return UnavailableError(too_many_streams(limit))
        return None

    async def _run(
        self, stream: _LiveStream, context: RequestContext, prompt_ids: list[int]
    ) -> None:
        channel, number = stream.channel, stream.id.number
        is_first, generated = True, None
        note_progress = self._watchdog.note_progress
        try:
            outputs, ignored_fields, unenforced, split = await self._planner.plan(
                context, prompt_ids, stream.choice, note_progress
            )
            # Nobody waits for the tokens of a whole answer, so they ride on other chunks.
            is_awaited = split.is_streamed or split.may_stop_early
            if self._recorder:
                generated = Generated(split, context.sampling, stream.choice, prompt_ids, [])
                stream.generated = generated
            self._watchdog.watch(stream)
            channel.start(number, Start(split, ignored_fields, unenforced))
            async with aclosing(outputs):
                async for token_ids, ending, logprobs, cached_tokens in outputs:
                    note_progress()
                    if cached_tokens:
                        stream.cached_tokens = cached_tokens
                    if token_ids:
                        channel.add(number, token_ids, logprobs)
                        if generated:
                            generated.token_ids.extend(token_ids)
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
                self._start_check_up()

    def _end(self, stream: _LiveStream, outcome: Ending | Failure) -> None:
        if self._streams.get(stream.id) is stream:
            del self._streams[stream.id]
            self._watchdog.forget(stream)
            stream.channel.end(stream.id.number, End(outcome, stream.cached_tokens))
            if self._recorder and stream.generated:
                self._recorder.record(stream.generated, outcome)

    def _abort(self, stream: _LiveStream, error: Exception) -> None:
        """End a stream without waiting for the engine, which may never answer a queued one."""
        if self._watchdog.silent_seconds >= _SUSPECT_SECONDS:
            self._start_check_up()  # Clients that give up early must not hide a hung engine.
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

    def _start_check_up(self) -> None:
        if not self._check_up and not self.failure:
            self._check_up = self._loop.start(self._check_engine())

    async def _check_engine(self) -> None:
        """Tell one request's failure from a dead engine, by asking for a single token."""
        self._watchdog.watch(self)
        try:
            await self._planner.try_engine()
            self._watchdog.note_progress()
        except RequestError as error:
            log.info("the engine lives, but has refused a trial request: %s", error)
        except Exception as error:
            self._give_up(f"the engine is broken: {error}")
        self._watchdog.forget(self)
        self._check_up = None

    def _give_up(self, reason: str) -> None:
        log.error("%s", reason)
        self._break(reason)

    def _fail(self, error: BaseException) -> None:
        """A task or a timer has died, and nobody can tell which streams still needed it."""
        if not self.failure:
            log.error("the scheduler has failed", exc_info=error)
            self._break(f"the scheduler has failed: {error!r}")

    def _break(self, reason: str) -> None:
        self.failure = reason
        for channel in list(self._channels.values()):
            self._close(channel, UnavailableError(reason))

    async def _keep_ticking(self) -> None:
        # Time is counted in ticks, so that a pause of this process is held against nobody.
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._loop.call(self._tend_channels)
            self._loop.call(self._watch_engine)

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
        self._watchdog.tick(_TICK_SECONDS)
        if self._watchdog.silent_seconds > (limit := self._settings.stall_timeout):
            self._give_up(f"the engine hangs: no progress for {limit:g} seconds")
        elif failure := self._planner.engine_failure():
            self._give_up(f"the engine is broken: {failure}")
