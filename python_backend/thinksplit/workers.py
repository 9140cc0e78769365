"""Threads for work whose cost grows with its size, where large work lets smaller work go first."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

_BYTES_PER_SECOND_OF_YIELDING = 16_000
_MAX_YIELDING_SECONDS = 60

Result = TypeVar("Result")


class SmallFirstWorkers:
    """Work takes its place in line as if it had come later, by a time that grows with its size.

    So a short prompt overtakes long ones, and no flow of short ones holds a long one up for ever.
    """

    def __init__(
        self, count: int, name: str, initializer: Callable[[], object] | None = None
    ) -> None:
        self._threads = ThreadPoolExecutor(count, name, initializer)
        self._lock = threading.Lock()
        self._line: dict[Future[Any], tuple[float, Callable[[], Any]]] = {}

    def submit(self, size: int, work: Callable[[], Result]) -> Future[Result]:
        """Cancelling the future drops work that has not begun, and frees what it holds."""
        future: Future[Result] = Future()
        yielding = min(size / _BYTES_PER_SECOND_OF_YIELDING, _MAX_YIELDING_SECONDS)
        with self._lock:
            self._line[future] = time.monotonic() + yielding, work
        future.add_done_callback(self._leave_line)
        self._threads.submit(self._run_first)
        return future

    def shutdown(self) -> None:
        """Waits for all work that was not cancelled."""
        self._threads.shutdown()

    def _leave_line(self, future: Future[Any]) -> None:
        with self._lock:
            self._line.pop(future, None)

    def _run_first(self) -> None:
        with self._lock:
            if not self._line:
                return
            future = min(self._line, key=lambda each: self._line[each][0])
            _, work = self._line.pop(future)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            except BaseException as panic:  # From a library's Rust. No handler would catch it.
                future.set_exception(RuntimeError(repr(panic)))
