"""The line of large requests in preprocessing, which wait beside the small ones and not before."""

import os
import threading
from collections.abc import Callable
from functools import partial

from thinksplit.errors import UnavailableError
from thinksplit.protocol.limits import has_room_to_wait, too_much_waiting
from thinksplit.workers import SmallFirstWorkers


class LongPrompts:
    def __init__(self, max_waiting_bytes: int) -> None:
        count = max(1, min(8, len(os.sched_getaffinity(0)) // 2))
        # On Linux, a nice value belongs to one thread.
        self._threads = SmallFirstWorkers(count, "long-prompts", partial(os.nice, 10))
        self._limit = max_waiting_bytes
        self._waiting_bytes = 0
        self._lock = threading.Lock()

    def submit(self, size: int, work: Callable[[], None]) -> None:
        """Raises if too much waits already. `work` must answer its request, and not raise."""
        with self._lock:
            if not has_room_to_wait(size, self._waiting_bytes, self._limit):
                raise UnavailableError(too_much_waiting(self._limit))
            self._waiting_bytes += size
        self._threads.submit(size, work).add_done_callback(lambda _: self._release(size))

    def close(self) -> None:
        self._threads.shutdown()

    def _release(self, size: int) -> None:
        with self._lock:
            self._waiting_bytes -= size
