"""The engine step's end of a channel: it collects its streams' news, and decides when they leave.

A message through Triton costs as much as splitting hundreds of tokens. So a frontend's channel
sends one chunk for each iteration of the engine, and private channels share a rate of messages.
"""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

import msgspec

from thinksplit.errors import GenerationError, UnavailableError
from thinksplit.generation.pacer import Pacer
from thinksplit.generation.supervisor import Supervisor
from thinksplit.protocol.errors import UNPACKABLE_ERRORS, Failure
from thinksplit.protocol.messages import (
    HEARTBEAT_SECONDS,
    LARGE_NEWS_BYTES,
    TOLERATED_LAG_SECONDS,
    Chunk,
    End,
    Start,
    StreamId,
)
from thinksplit.protocol.sampling import TokenLogprobs

log = logging.getLogger("thinksplit")

PRIVATE_LEASE_SECONDS = 10.0
"""A channel whose lease has not been renewed for this long has lost its reader."""
SHARED_LEASE_SECONDS = 30.0
"""Newer Tritons take no report after SIGTERM, and give live streams this long to finish."""
IDLE_LEASE_SECONDS = 3.0
"""For a channel without streams or a reader, since an open channel keeps Triton from ending."""

_ITERATION_SECONDS = 0.02
"""News that can wait does so for about one iteration of an engine, and rides with its tokens."""
_WAIT_PER_STREAM_SECONDS = 0.0001
_LEAST_SPACING_SECONDS = 0.002
_RETRY_SECONDS = 0.25
_ATTEMPTS_WITH_LARGE_NEWS = 3
_ATTEMPTS_WITH_NEWS = 20
_ATTEMPTS_TO_END = 2400
"""Triton holds a request until its last chunk, so a small one is tried for ten minutes."""

Abort = Callable[[StreamId, Exception], None]
"""Has the scheduler end a live stream."""


class ChunkSender(Protocol):
    """Answers one of Triton's requests, which ends with the chunk that is final."""

    def send(self, chunk: Chunk, *, is_final: bool) -> None:
        """If this raises, nothing was sent, and the request is still open."""


class OpenRequest(Protocol):
    """A frontend's `Presence`."""

    def is_cancelled(self) -> bool: ...
    def end(self) -> None: ...


class Channel(ABC):
    is_shared: bool
    _lease_seconds: float

    def __init__(self, key: str, loop: Supervisor, pacer: Pacer, abort: Abort) -> None:
        self.key = key
        self.live: set[int] = set()
        """The streams that have been submitted and have not ended."""
        self.unrenewed_seconds = 0.0
        self.is_closing = False
        self.is_over = False
        """The last chunk has left, or nothing can be sent any more."""
        self._loop = loop
        self._pacer = pacer
        self._abort = abort
        self._senders: deque[ChunkSender] = deque()
        """The request that is being answered, and then any that are to take over."""
        self._chunk = self._new_chunk(0)
        self._sent_at = self._loop.time()
        self._due_at = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._has_asked_to_send = False
        self._failed_attempts = 0
        self._is_waiting_to_retry = False

    @property
    @abstractmethod
    def is_lease_running(self) -> bool: ...

    @property
    def has_lapsed(self) -> bool:
        is_in_use = self.live and self._senders
        lease = self._lease_seconds + self._pacer.lag if is_in_use else IDLE_LEASE_SECONDS
        return self.unrenewed_seconds > lease

    def renew(self) -> None:
        self.unrenewed_seconds = 0.0

    def start(self, number: int, start: Start) -> None:
        self._chunk.starts[number] = start
        self._send_within(_ITERATION_SECONDS)

    def add(self, number: int, token_ids: Sequence[int], logprobs: Sequence[TokenLogprobs]) -> None:
        """The tokens wait for the next chunk, whatever causes it."""
        tokens = self._chunk.tokens
        if number in tokens:
            tokens[number] += token_ids
        else:
            tokens[number] = [*token_ids]
        if logprobs:
            self._chunk.logprobs.setdefault(number, []).extend(logprobs)

    def end(self, number: int, end: End) -> None:
        self.live.discard(number)
        chunk = self._chunk
        # A stream that fails before its reader has heard of it is refused, and gets a status code.
        if not isinstance(end.outcome, str) and not chunk.tokens.get(number):
            chunk.starts.pop(number, None)
        chunk.ends[number] = end
        self.send_promptly()

    def send_tokens(self) -> None:
        """Somebody waits for the tokens that were added."""
        if not self._has_asked_to_send:
            self._has_asked_to_send = True
            self._ask_to_send()

    def send_promptly(self) -> None:
        """For a first token or an end. The more streams share a chunk, the longer it may wait."""
        self._send_within(min(_ITERATION_SECONDS, len(self.live) * _WAIT_PER_STREAM_SECONDS))

    def keep_alive(self) -> None:
        if self._loop.time() - self._sent_at >= HEARTBEAT_SECONDS:
            self.send_tokens()

    def close(self) -> None:
        """Sends the last chunk. The streams have been ended."""
        self.is_closing = True
        self._send_unpaced()

    @abstractmethod
    def _ask_to_send(self) -> None: ...

    def _send_within(self, seconds: float) -> None:
        due_at = self._loop.time() + seconds
        if due_at < self._due_at:
            self._cancel_timer()
            self._due_at = due_at
            self._timer = self._loop.call_later(seconds, self._send_unpaced)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._due_at = None, math.inf

    def _send_unpaced(self) -> None:
        self._send()

    def _send(self) -> None:
        self._cancel_timer()
        if self._is_waiting_to_retry:
            return
        if self.is_over or not self._senders:
            self.is_over = self.is_closing
            return
        chunk, has_successor = self._chunk, len(self._senders) > 1
        chunk.sent_at = self._loop.time()
        chunk.is_last = self.is_closing and not has_successor
        try:
            self._senders[0].send(chunk, is_final=chunk.is_last or has_successor)
        except Exception as error:
            self._retry(error)
            return
        self._chunk = self._new_chunk(chunk.index + 1)
        self._sent_at, self._has_asked_to_send, self._failed_attempts = chunk.sent_at, False, 0
        self.is_over = chunk.is_last
        if has_successor:
            self._senders.popleft()
            if self.is_closing:
                self._send()

    def _retry(self, error: Exception) -> None:
        """Most likely shared memory is full for a moment. The chunk keeps its news meanwhile."""
        self._failed_attempts += 1
        self._is_waiting_to_retry = True
        self._loop.call_later(_RETRY_SECONDS, self._send_again)
        if self._failed_attempts == 1:
            log.error("a chunk could not be sent", exc_info=error)
        if self._failed_attempts < _ATTEMPTS_WITH_NEWS:
            self._discard_streams_at_fault(error)
        else:
            self.is_closing = True
            self.is_over = self._failed_attempts >= _ATTEMPTS_TO_END
            for number in [*self.live, *self._chunk.ends]:
                self._discard(number, UnavailableError(f"its tokens could not be sent: {error}"))

    def _send_again(self) -> None:
        self._is_waiting_to_retry = False
        self._send()

    def _discard_streams_at_fault(self, cause: Exception) -> None:
        """One stream's odd value, such as NumPy's number, or its size must not fail the others."""
        chunk = self._chunk
        for number in [*self.live, *chunk.ends]:
            parts = (chunk.starts, chunk.tokens, chunk.logprobs, chunk.ends)
            try:
                size = len(msgspec.msgpack.encode([part.get(number) for part in parts]))
            except UNPACKABLE_ERRORS as error:
                self._discard(number, GenerationError(f"the engine gave an odd value: {error}"))
                continue
            if size > LARGE_NEWS_BYTES and self._failed_attempts >= _ATTEMPTS_WITH_LARGE_NEWS:
                self._discard(number, UnavailableError(f"its tokens could not be sent: {cause}"))

    def _discard(self, number: int, error: Exception) -> None:
        """Puts a failure in place of all the stream's unsent news."""
        chunk = self._chunk
        for part in (chunk.starts, chunk.tokens, chunk.logprobs):
            part.pop(number, None)
        if number in self.live:
            self._abort(StreamId(self.key, number), error)
        else:
            chunk.ends[number] = End(Failure.of(error))

    def _new_chunk(self, index: int) -> Chunk:
        return Chunk(channel=self.key, index=index, sent_at=0.0, is_shared=self.is_shared)


class PrivateChannel(Channel):
    """For one stream, whose caller gets the answers on its own request."""

    is_shared = False
    _lease_seconds = PRIVATE_LEASE_SECONDS

    def __init__(
        self, key: str, loop: Supervisor, pacer: Pacer, abort: Abort, sender: ChunkSender
    ) -> None:
        super().__init__(key, loop, pacer, abort)
        self._senders.append(sender)
        self._chunks_at_renewal = 0

    @property
    def is_lease_running(self) -> bool:
        """Postprocessing renews it for each chunk, so a wait in the pacer's line must not count."""
        return self._chunk.index > self._chunks_at_renewal

    def renew(self) -> None:
        super().renew()
        self._chunks_at_renewal = self._chunk.index

    def end(self, number: int, end: End) -> None:
        super().end(number, end)
        self.close()

    def _ask_to_send(self) -> None:
        self._pacer.request(self._send)

    def _send_unpaced(self) -> None:
        self._pacer.note_sent(self._send)
        self._send()


class SharedChannel(Channel):
    """For all the streams of one frontend worker."""

    is_shared = True
    is_lease_running = True
    _lease_seconds = SHARED_LEASE_SECONDS

    def __init__(self, key: str, loop: Supervisor, pacer: Pacer, abort: Abort) -> None:
        super().__init__(key, loop, pacer, abort)
        self.spacing = 0.0
        """What its reader has asked for, in seconds."""
        self._presence: OpenRequest | None = None

    def send_through(self, sender: ChunkSender) -> None:
        """Triton keeps every response until its request ends, so the frontend changes requests."""
        self._senders.append(sender)
        if len(self._senders) == 1 and (self.live or self._chunk.ends):
            self._send_within(0)

    def watch(self, presence: OpenRequest) -> None:
        self._release_presence()
        self._presence = presence

    def _release_presence(self) -> None:
        presence, self._presence = self._presence, None
        if presence:
            presence.end()

    def _send_within(self, seconds: float) -> None:
        super()._send_within(max(seconds, self._sent_at + self.spacing - self._loop.time()))

    def _send(self) -> None:
        # Triton 2.51 releases a cancelled ensemble request only if its very next chunk is final.
        if self._presence and self._presence.is_cancelled():
            self.is_closing = True
        super()._send()
        if self.is_over or self._failed_attempts >= _ATTEMPTS_WITH_NEWS:
            self._release_presence()

    def _ask_to_send(self) -> None:
        # The engine wakes all streams of an iteration at once, so they get their turn before this.
        lag = self._pacer.lag
        spacing = _ITERATION_SECONDS if lag > TOLERATED_LAG_SECONDS else _LEAST_SPACING_SECONDS
        self._send_within(max(0.0, self._sent_at + spacing - self._loop.time()))
