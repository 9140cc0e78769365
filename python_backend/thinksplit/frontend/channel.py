"""The frontend's end of a channel: one line of messages that carries all its streams of a model.

Three kinds of request make up a channel. `ReadChannel` brings its updates, `Presence` shows the
engine step that this process lives, and `Report` renews the lease and stops streams. None of them
is ever cancelled while Triton is well, because Triton may then never release it.
"""

import asyncio
import logging
import uuid
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from functools import reduce
from typing import Any

import msgspec

from thinksplit.errors import GenerationError, UnavailableError
from thinksplit.frontend.reading_pace import ReadingPace
from thinksplit.frontend.triton_client import Triton
from thinksplit.protocol.errors import EXPECTED_ERRORS, Failure
from thinksplit.protocol.limits import LARGE_REQUEST_SIZE
from thinksplit.protocol.messages import (
    HEARTBEAT_SECONDS,
    ChannelUpdate,
    Report,
    StreamId,
    Submission,
    Submit,
    Update,
)
from thinksplit.protocol.openai_shapes import merge

log = logging.getLogger("thinksplit")

UPDATES_PER_REQUEST = 250
"""Triton keeps every response until its request ends, so a new request takes over this often."""
_REST_PER_STREAM_SECONDS = 2e-6
_MAX_RESTS = 8
_MAX_SILENT_BEATS = 5
_MAX_BATCH = 512
_MAX_BATCH_SIZE = 2**16
"""In characters. Preprocessing does nothing else while it tokenizes a batch, not even health."""

Receiver = Callable[[Update], None]

_decode = msgspec.msgpack.Decoder(ChannelUpdate).decode


class Channel:
    def __init__(
        self, triton: Triton, ensemble: str, engine_step: str, on_failure: Callable[[str], None]
    ) -> None:
        """`on_failure` is told when one of its own loops has died, and all its streams with it."""
        self.is_open = True
        self.is_retired = False
        """Its steps were loaded anew. It reads its streams to their end, and is to get no more."""
        self._triton = triton
        self._ensemble = ensemble
        self._engine_step = engine_step
        self._on_failure = on_failure
        self._key = uuid.uuid4().hex
        self._next_number = 0
        self._unsent: deque[Submission] = deque()
        self._is_sending = False
        self._large_on_their_way: dict[str, range] = {}
        """The streams of each, by its cancel key."""
        self._receivers: dict[int, Receiver] = {}
        self._on_their_way: set[int] = set()
        """Streams that the engine step may not have yet."""
        self._cancelled: set[int] = set()
        """Streams that the engine step has yet to be told to stop, once it has them."""
        self._has_had_streams = False
        self._has_news_to_report = asyncio.Event()
        self._arrived: dict[int, ChannelUpdate] = {}
        self._has_arrivals = asyncio.Event()
        self._next_index = 0
        self._readers = 0
        self._pace = ReadingPace()
        self._read_error: Exception | None = None
        self._is_in_doubt = False
        """The engine step has closed the channel, or did not take the last report."""
        self._silent_beats = 0
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    def open(
        cls, triton: Triton, ensemble: str, engine_step: str, on_failure: Callable[[str], None]
    ) -> "Channel":
        channel = cls(triton, ensemble, engine_step, on_failure)
        channel._start_reader()
        channel._start(channel._deliver_until_closed())
        channel._start(channel._report_until_closed())
        channel._start(channel._stay_present())
        asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, channel._beat)
        return channel

    @property
    def is_over(self) -> bool:
        return not self._tasks

    def submit(self, submissions: list[Submission], receivers: Sequence[Receiver]) -> range:
        """Takes one request's prompts, and a receiver for each choice of each.

        Returns the numbers of their streams. A stream's last update holds `Finish` or a failure.
        """
        numbers = range(self._next_number, self._next_number + len(receivers))
        for submission in submissions:
            submission.first_number = self._next_number
            self._next_number += submission.choices
        self._receivers.update(zip(numbers, receivers, strict=True))
        self._on_their_way.update(numbers)
        self._has_had_streams = True
        if sum(each.size for each in submissions) > LARGE_REQUEST_SIZE:
            self._start(self._send_large(submissions, numbers))
        else:
            self._unsent += submissions
            if not self._is_sending:
                self._is_sending = True
                self._start(self._send_batches())
        return numbers

    def cancel(self, number: int) -> None:
        """Stops a stream, whose receiver hears no more of it."""
        if number in self._receivers:
            self._receivers[number] = _ignore
            self._cancelled.add(number)
            self._has_news_to_report.set()

    def close(self) -> None:
        """Has the engine step end the channel, and with it any streams that are left."""
        self.is_open = False
        self._has_news_to_report.set()

    def fail(self, error: Exception) -> None:
        """Ends all streams and requests at once, for when Triton cannot be relied on to do so."""
        self.is_open = False
        self._fail_streams(error)
        for task in self._tasks:
            task.cancel()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            log.error("a channel has failed", exc_info=error)
            reason = f"a channel has failed: {type(error).__name__}"
            self.fail(GenerationError(reason))
            self._on_failure(reason)

    async def _send_batches(self) -> None:
        """Submissions that come while a batch is on its way share the next one."""
        while self._unsent:
            batch: list[Submission] = []
            size = 0
            while self._unsent and len(batch) < _MAX_BATCH and size < _MAX_BATCH_SIZE:
                batch.append(self._unsent.popleft())
                size += batch[-1].size
            await self._send(Submit(self._key, is_large=False), batch)
        self._is_sending = False

    async def _send_large(self, submissions: list[Submission], numbers: range) -> None:
        cancel_key = f"{self._key}/{numbers[0]}"
        self._large_on_their_way[cancel_key] = numbers
        await self._send(Submit(self._key, is_large=True, cancel_key=cancel_key), submissions)
        self._large_on_their_way.pop(cancel_key, None)

    async def _send(self, command: Submit, submissions: list[Submission]) -> None:
        wanted = []
        for submission in submissions:
            if self._cancelled.issuperset(submission.numbers) or not self.is_open:
                self._refuse(submission, UnavailableError("the channel has closed"))
            else:
                wanted.append(submission)
        try:
            if wanted:
                await self._triton.submit(self._ensemble, command, wanted)
        except Exception as error:
            if not isinstance(error, EXPECTED_ERRORS):
                log.exception("a batch could not be submitted")
            for submission in wanted:
                # An unavailable Triton may have taken the batch. Any other fault came before the
                # engine step, and may be that of one submission.
                if len(wanted) == 1 or isinstance(error, UnavailableError):
                    self._refuse(submission, error)
                else:
                    await self._send(command, [submission])
        else:
            for submission in wanted:
                self._on_their_way.difference_update(submission.numbers)
            if self._cancelled:
                self._has_news_to_report.set()

    def _refuse(self, submission: Submission, error: Exception) -> None:
        for number in self._on_their_way.intersection(submission.numbers):
            self._fail_stream(number, error)
            self._drop(number)

    def _start_reader(self) -> None:
        self._readers += 1
        self._start(self._read())

    async def _read(self) -> None:
        count = 0
        try:
            async for data in self._triton.read_channel(self._ensemble, self._key):
                update = _decode(data)
                self._arrived[update.index] = update
                self._has_arrivals.set()
                self._silent_beats = 0
                count += 1
                if count % UPDATES_PER_REQUEST == 0 and self._readers == 1 and not self.is_retired:
                    self._start_reader()
        except EXPECTED_ERRORS as error:
            # This need not be the end. While an ensemble unloads, Triton refuses a new request,
            # and the old one reads on.
            self._read_error = error
        self._readers -= 1
        self._has_arrivals.set()

    async def _deliver_until_closed(self) -> None:
        error = await self._deliver_in_order()
        self.close()
        self._fail_streams(error)

    async def _deliver_in_order(self) -> Exception:
        """Returns the error for the streams that are left when no more can come."""
        while True:
            await self._has_arrivals.wait()
            self._has_arrivals.clear()
            due = []
            while update := self._arrived.pop(self._next_index, None):
                self._next_index += 1
                due.append(update)
            news = reduce(_joined, due) if due else None
            if news:
                self._deliver(news)
                if news.is_last:
                    return UnavailableError("the engine step has closed the channel")
            # An update may wait for an earlier one only while an earlier request is being read.
            if not self._readers or (self._arrived and self._readers == 1):
                return self._read_error or GenerationError("Triton has lost part of the stream")
            await self._rest(len(news.updates) * _REST_PER_STREAM_SECONDS if news else 0)

    async def _rest(self, seconds: float) -> None:
        """Waits for the updates that Triton has sent while the last ones were being written.

        Writing to the sockets is the slowest part of the frontend. With those updates joined,
        each socket gets one write in place of several.
        """
        # A timer counts from the start of the loop's turn, and the writing has made this turn long.
        await asyncio.sleep(0)
        now = asyncio.get_running_loop().time
        for _ in range(_MAX_RESTS):
            waiting, due_at = len(self._arrived), now() + seconds
            await asyncio.sleep(seconds)
            if self._pace.note_turn(now() - due_at):
                self._has_news_to_report.set()
            if len(self._arrived) == waiting:
                return

    def _deliver(self, news: ChannelUpdate) -> None:
        receivers = self._receivers
        for number, update in news.updates.items():
            try:
                if receiver := receivers.get(number):
                    receiver(update)
                else:  # Its submission failed on the way back, after the engine step had taken it.
                    self._cancelled.add(number)
            except Exception as error:  # A bug that one stream runs into must not fail the others.
                log.exception("a stream could not be written")
                self._fail_stream(
                    number, GenerationError(f"internal error: {type(error).__name__}")
                )
        for number in news.ended:
            self._drop(number)
        if self._on_their_way:
            self._on_their_way -= news.updates.keys() & self._on_their_way
        if self._cancelled - self._on_their_way:
            self._has_news_to_report.set()

    def _drop(self, number: int) -> None:
        self._receivers.pop(number, None)
        self._on_their_way.discard(number)
        self._cancelled.discard(number)

    def _fail_stream(self, number: int, error: Exception) -> None:
        receiver = self._receivers[number]
        self.cancel(number)
        receiver(Update([], failure=Failure.of(error)))

    def _fail_streams(self, error: Exception) -> None:
        for number in list(self._receivers):
            self._fail_stream(number, error)
            self._drop(number)

    async def _stay_present(self) -> None:
        try:
            await self._triton.stay_present(self._engine_step, self._key)
        except Exception as error:
            _log_failure("the engine step cannot see whether the frontend lives", error)
        else:
            self.close()

    def _beat(self) -> None:
        """Renews the lease, or closes an idle channel, which would keep a model from unloading."""
        if not self.is_over:  # This comes first, so that no fault below ends the beats.
            asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self._beat)
        if self._receivers or self._has_had_streams:
            self._has_had_streams = False
            self._has_news_to_report.set()
        else:
            self.close()
        # After SIGTERM, Triton 2.51 drops a live channel's chunks and never ends its request.
        self._silent_beats = self._silent_beats + 1 if self._is_in_doubt else 0
        if self._silent_beats > _MAX_SILENT_BEATS:
            self.fail(UnavailableError("Triton has stopped answering"))

    async def _report_until_closed(self) -> None:
        report = Report()
        while not report.closed:
            await self._has_news_to_report.wait()
            self._has_news_to_report.clear()
            # A stop that overtook its stream would be lost, so it waits for its arrival.
            stopping = self._cancelled - self._on_their_way
            self._cancelled -= stopping
            report = Report(
                renewed=[self._key],
                cancelled=[StreamId(self._key, number) for number in stopping],
                withdrawn=self._take_withdrawn(),
                closed=[] if self.is_open else [self._key],
                awaited=[self._key] if self._receivers else [],
                spacings={self._key: self._pace.spacing},
            )
            try:
                await self._triton.report(self._engine_step, report)
            except Exception as error:
                _log_failure("the engine step did not take a report", error)
                self._cancelled |= stopping & self._receivers.keys()
                self._is_in_doubt = True
            else:
                self._is_in_doubt = bool(report.closed)

    def _take_withdrawn(self) -> list[str]:
        if not self._cancelled:
            return []
        large = self._large_on_their_way
        keys = [key for key, numbers in large.items() if self._cancelled.issuperset(numbers)]
        for key in keys:
            del large[key]
        return keys


def _log_failure(what: str, error: Exception) -> None:
    """While Triton stops, these calls are bound to fail, and their streams get the reason."""
    if isinstance(error, UnavailableError):
        log.debug("%s: %s", what, error)
    else:
        log.error("%s", what, exc_info=error)


def _joined(earlier: ChannelUpdate, later: ChannelUpdate) -> ChannelUpdate:
    updates = earlier.updates
    for number, update in later.updates.items():
        if before := updates.get(number):
            if before.failure:
                continue
            update.events = merge(before.events + update.events)
            update.logprobs = before.logprobs + update.logprobs
            update.ignored_fields += before.ignored_fields
            update.unenforced += before.unenforced
            update.input_tokens = update.input_tokens or before.input_tokens
            update.token_ids = before.token_ids + update.token_ids
            update.prompt_ids += before.prompt_ids
        updates[number] = update
    return ChannelUpdate(later.index, updates, earlier.ended + later.ended, later.is_last)


def _ignore(_: Update) -> None:
    pass
