"""Postprocessing without Triton: chunks go in, and the updates of their streams come out."""

import logging
import math
from collections.abc import Callable

import msgspec

from thinksplit.protocol.errors import UNPACKABLE_ERRORS, Failure
from thinksplit.protocol.messages import (
    HEARTBEAT_SECONDS,
    LARGE_NEWS_BYTES,
    TOLERATED_LAG_SECONDS,
    ChannelUpdate,
    Chunk,
    End,
    Report,
    StreamId,
    Update,
)
from thinksplit.splitter import Splitter
from thinksplit.steps.outputs import PlainOutputs
from thinksplit.steps.stream_state import StreamRecord, StreamState

log = logging.getLogger("thinksplit")

_SILENT_SECONDS = 2.0
"""This is longer than the time between two heartbeats."""
_LAST_CHUNK_SECONDS = 3.0
"""How long the last chunk of a channel that is known to be closed may still be on its way."""

_UNKNOWN_STREAM = Failure("generation_failed", "postprocessing does not know this stream")
_LOST_END = Failure("stopped", "the stream's channel has closed")


class ChannelState:
    def __init__(self, splitter: Splitter, on_end: Callable[[StreamRecord], None]) -> None:
        self.streams: dict[int, StreamState] = {}
        self.unwanted: set[int] = set()
        """Streams that the engine should stop. Whoever tells it clears this."""
        self.is_broken = False
        """A chunk went missing, so the engine should close the channel."""
        self.plain_outputs: PlainOutputs | None = None
        """For a private channel whose caller did not ask for events."""
        self.heard_at = 0.0
        self.closed_at = math.inf
        self._splitter = splitter
        self._on_end = on_end
        self._next_chunk = 0
        self._next_update = 0
        self._updated_at = 0.0
        self._failures: dict[int, Failure] = {}
        """Of streams that could not be started."""

    def take(self, chunks: list[Chunk]) -> ChannelUpdate | None:
        """Chunks that waited together get one update together, if there is anything to say."""
        admitted: list[int] = []
        ends: dict[int, End] = {}
        for chunk in chunks:
            self._check_order(chunk)
            admitted += self._start_streams(chunk)
            self._feed_streams(chunk)
            ends |= chunk.ends
        if is_last := chunks[-1].is_last:
            ends = dict.fromkeys(self.streams, End(_LOST_END)) | ends

        updates = {number: self._end_stream(number, end) for number, end in ends.items()}
        streams = self.streams
        updates |= {number: streams[number].admission() for number in admitted if number in streams}
        for chunk in chunks:
            for number in chunk.tokens:
                if (state := streams.get(number)) and (update := state.news()):
                    updates[number] = update
        # A frontend takes a long silence for a broken channel, so heartbeats are passed on to it.
        sent_at = chunks[-1].sent_at
        is_heartbeat = chunks[-1].is_shared and sent_at - self._updated_at >= HEARTBEAT_SECONDS
        if not (updates or is_last or is_heartbeat):
            return None
        self._next_update += 1
        self._updated_at = sent_at
        return ChannelUpdate(self._next_update - 1, updates, list(ends), is_last)

    def abandon(self) -> None:
        """Triton has dropped the last chunk, since its request was cancelled."""
        for state in self.streams.values():
            self._record(state)

    def fail_streams(self, failure: Failure) -> None:
        """Some of their news is lost, so they say nothing more until their end."""
        for number, state in self.streams.items():
            state.lose_news(failure)
            self.unwanted.add(number)

    def _record(self, state: StreamState) -> None:
        try:
            self._on_end(state.record())
        except Exception:
            log.exception("a stream could not be counted in the metrics")

    def _check_order(self, chunk: Chunk) -> None:
        if chunk.index != self._next_chunk:
            self.is_broken = True
            message = f"chunk {chunk.index} came in place of {self._next_chunk}"
            log.error("a channel is broken: %s", message)
            for state in self.streams.values():
                state.fail(Failure("generation_failed", message))
        self._next_chunk = chunk.index + 1

    def _start_streams(self, chunk: Chunk) -> list[int]:
        """Returns the streams whose reader is to be told of their admission."""
        admitted = []
        for number, start in chunk.starts.items():
            try:
                state = self.streams[number] = StreamState(self._splitter, start)
            except Exception as error:
                self._failures[number] = _splitting_failed(error)
                self.unwanted.add(number)
                continue
            if chunk.is_shared or (start.context.is_streamed and start.context.returns_events):
                admitted.append(number)
            elif not start.context.returns_events:
                self.plain_outputs = PlainOutputs(state)
        return admitted

    def _feed_streams(self, chunk: Chunk) -> None:
        streams, logprobs = self.streams, chunk.logprobs
        for number, token_ids in chunk.tokens.items():
            if state := streams.get(number):
                try:
                    state.feed(token_ids, logprobs.get(number))
                except Exception as error:
                    state.fail(_splitting_failed(error))
            if not (state and state.wants_tokens):
                self.unwanted.add(number)

    def _end_stream(self, number: int, end: End) -> Update:
        self.unwanted.discard(number)
        state = self.streams.pop(number, None)
        if state is None:
            refusal = end.outcome if isinstance(end.outcome, Failure) else _UNKNOWN_STREAM
            return Update([], failure=self._failures.pop(number, refusal))
        try:
            update = state.end(end)
        except Exception as error:
            state.fail(failure := _splitting_failed(error))
            update = Update([], failure=failure)
        self._record(state)
        return update


class ChannelStates:
    """All open channels, and what the engine step has to be told of them."""

    def __init__(self, splitter: Splitter, on_end: Callable[[StreamRecord], None]) -> None:
        self._splitter = splitter
        self._on_end = on_end
        self._states: dict[str, ChannelState] = {}
        self._renewed: set[str] = set()
        self._lag = self._reported_lag = 0.0

    @property
    def live_streams(self) -> int:
        return sum(len(state.streams) for state in self._states.values())

    @property
    def waiting_streams(self) -> int:
        streams = (each for state in self._states.values() for each in state.streams.values())
        return sum(each.is_waiting for each in streams)

    def state_for(self, chunk: Chunk, now: float) -> ChannelState:
        """Notes that a channel's chunks up to this one have come. The last one removes it."""
        key = chunk.channel
        state = self._states.pop(key, None) or ChannelState(self._splitter, self._on_end)
        state.heard_at, self._lag = now, max(0.0, now - chunk.sent_at)
        if not chunk.is_last:
            self._states[key] = state
            # Triton drops the chunks of a cancelled request, so this one shows a live caller.
            if not chunk.is_shared:
                self._renewed.add(key)
        return state

    def take_report(self, now: float) -> Report:
        report = Report(renewed=list(self._renewed))
        self._renewed.clear()
        if max(self._lag, self._reported_lag) > TOLERATED_LAG_SECONDS:
            report.lag = self._reported_lag = self._lag
        self._lag = self._lag if self._states else 0.0
        for key, state in self._states.items():
            report.cancelled += [StreamId(key, number) for number in state.unwanted]
            state.unwanted.clear()
            if state.is_broken:
                report.closed.append(key)
            if now - state.heard_at > _SILENT_SECONDS:
                report.silent.append(key)
        return report

    def reap(self, closed: list[str], now: float) -> None:
        """`closed` is the engine step's answer to a report."""
        for key in self._states.keys() & closed:
            state = self._states[key]
            state.closed_at = min(state.closed_at, now)
            if now - state.closed_at > _LAST_CHUNK_SECONDS + self._lag:
                self._states.pop(key).abandon()


def pack_updates(news: ChannelUpdate) -> msgspec.Raw:
    """An update that cannot be packed becomes a failure, so that the other streams go on."""
    try:
        return msgspec.Raw(msgspec.msgpack.encode(news))
    except UNPACKABLE_ERRORS:
        for number, update in news.updates.items():
            try:
                msgspec.msgpack.encode(update)
            except UNPACKABLE_ERRORS as error:
                news.updates[number] = Update([], failure=_splitting_failed(error))
        return msgspec.Raw(msgspec.msgpack.encode(news))


def fail_large_updates(news: ChannelUpdate, failure: Failure) -> None:
    """Makes room in a message that could not be sent, at the cost of those that filled it."""
    for number, update in news.updates.items():
        if len(msgspec.msgpack.encode(update)) > LARGE_NEWS_BYTES:
            news.updates[number] = Update([], failure=failure)


def _splitting_failed(error: Exception) -> Failure:
    """A bug that one stream runs into must not fail the others."""
    log.error("splitting failed", exc_info=error)
    return Failure("generation_failed", f"splitting failed: {error!a}")
