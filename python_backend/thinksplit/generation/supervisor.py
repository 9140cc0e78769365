"""Tasks and timers whose failure is never missed. Left alone, an event loop only prints it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class Supervisor:
    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_failure = on_failure
        self.time = self._loop.time

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(work)
        task.add_done_callback(self._look_at)
        return task

    def call_later(self, seconds: float, callback: Callable[[], None]) -> asyncio.TimerHandle:
        return self._loop.call_later(seconds, self.call, callback)

    def call(self, callback: Callable[[], None]) -> None:
        try:
            callback()
        except Exception as error:
            self._on_failure(error)

    def _look_at(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._on_failure(error)
