"""What a worker lets in. Everything that could queue is counted here, before any work is done.

Each worker counts for itself. The steps hold the same limits over all workers and other callers.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from thinksplit.errors import RequestError
from thinksplit.frontend.counted_log import CountedLog
from thinksplit.frontend.errors import Overloaded
from thinksplit.frontend.models import ServedModel
from thinksplit.protocol.limits import (
    LARGE_REQUEST_SIZE,
    has_room_to_wait,
    too_many_streams,
    too_much_waiting,
)

MAX_UPLOADING_BYTES = 256 * 2**20
_REQUESTS_PER_TURN = 32


class Door:
    def __init__(self, max_body_bytes: int) -> None:
        self.max_requests = math.inf
        """How many requests the worker's open files allow."""
        self.requests = 0
        self.choices: Counter[str] = Counter()
        self.waiting_bytes: Counter[str] = Counter()
        """Of large bodies whose prompts wait to be rendered or tokenized. Both are by ensemble."""
        self._announced = 0
        self._uploading_bytes = 0
        self._max_uploading_bytes = max(MAX_UPLOADING_BYTES, max_body_bytes)
        self._turns = asyncio.Semaphore(_REQUESTS_PER_TURN)
        self._log = CountedLog()

    def announce(self, models: Iterable[ServedModel]) -> str | None:
        """For a request whose head has just been read. Returns why it is refused, if it is.

        One turn of the event loop can read thousands of heads, and none of them enters before the
        next. So each holds a place until then, or all would be sent on for the same free one.
        """
        if objection := self.objection_to_any(models, ahead=self._announced):
            self._note_refusal(objection)
            return objection
        if not self._announced:
            asyncio.get_running_loop().call_soon(self._forget_announced)
        self._announced += 1
        return None

    def objection_to_any(self, models: Iterable[ServedModel], ahead: int = 0) -> str | None:
        """Why no request at all can enter. Its body need not be read then."""
        if self.requests + ahead >= self.max_requests:
            return f"the server has open files for only {self.max_requests} requests at a time"
        objection = None
        for model in models:
            limit = model.description.max_live_requests
            if self.choices[model.ensemble] + ahead < limit:
                return None
            objection = too_many_streams(limit)
        return objection

    def refusal(self, objection: str) -> Overloaded:
        self._note_refusal(objection)
        return Overloaded(objection)

    @contextmanager
    def upload(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that is told a body's size so far, and raises if there is no room.

        A declared length takes no room, since a few idle clients could otherwise claim all of it.
        """
        held = 0

        def grow_to(size: int) -> None:
            nonlocal held
            self._uploading_bytes += size - held
            held = size
            if size > LARGE_REQUEST_SIZE and self._uploading_bytes > self._max_uploading_bytes:
                limit = self._max_uploading_bytes
                raise self.refusal(f"the server is at its limit of {limit} bytes being uploaded")

        try:
            yield grow_to
        finally:
            self._uploading_bytes -= held

    def enter(self, model: ServedModel, body_bytes: int, choices: int) -> "Ticket":
        """Raises unless there is room for the request. Its ticket must be released."""
        if objection := self.objection_to_any(()):
            raise self.refusal(objection)
        limit = model.description.max_waiting_bytes
        waiting = body_bytes if body_bytes > LARGE_REQUEST_SIZE else 0
        if not has_room_to_wait(waiting, self.waiting_bytes[model.ensemble], limit):
            raise self.refusal(too_much_waiting(limit))
        return Ticket(self, model, waiting, choices)

    async def wait_for_turn(self) -> None:
        """Spreads a burst over turns of the event loop, so that streams and health get theirs."""
        await self._turns.acquire()
        asyncio.get_running_loop().call_soon(self._turns.release)

    def _forget_announced(self) -> None:
        self._announced = 0

    def _note_refusal(self, objection: str) -> None:
        self._log.note(f"refused a request: {objection}")


class Ticket:
    """What one request holds of the door's limits."""

    def __init__(self, door: Door, model: ServedModel, waiting_bytes: int, choices: int) -> None:
        self._door = door
        self._ensemble = model.ensemble
        self._max_choices = model.description.max_live_requests
        self._choices = 0
        self.hold_choices(choices)
        self._waiting_bytes = waiting_bytes
        door.waiting_bytes[self._ensemble] += waiting_bytes
        door.requests += 1

    def hold_choices(self, choices: int) -> None:
        """Changes how many it holds. Raises if there is no room for all of them."""
        door, limit = self._door, self._max_choices
        if choices > limit:  # A retry could never work.
            message = f"n: {choices} choices are over the server's limit of {limit} live requests"
            raise RequestError(message, param="n")
        total = door.choices[self._ensemble] + choices - self._choices
        if total > limit:
            raise door.refusal(too_many_streams(limit))
        door.choices[self._ensemble], self._choices = total, choices

    def end_waiting(self) -> None:
        self._door.waiting_bytes[self._ensemble] -= self._waiting_bytes
        self._waiting_bytes = 0

    def release(self) -> None:
        self.end_waiting()
        self._door.choices[self._ensemble] -= self._choices
        self._door.requests -= 1
