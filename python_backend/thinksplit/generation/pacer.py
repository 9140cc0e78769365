"""Bounds the messages that leave the engine step, which is what limits a Triton's throughput.

A message costs as much as splitting hundreds of tokens. While there is room, each token goes out
at once. When there is none, streams wait in line, and each takes all its new tokens with it.
"""

import asyncio
import os
from collections.abc import Callable

_TURN_SECONDS = 0.02
"""Messages that leave together are batched by the next step, which costs less than a trickle."""
_BURST_SECONDS = 2 * _TURN_SECONDS
_TOLERATED_LAG = 0.1

Send = Callable[[], None]


def affordable_rate() -> float:
    """A message takes over a millisecond in all, and no one process on its way manages 3,000."""
    return 700 * min(len(os.sched_getaffinity(0)), 3)


class Pacer:
    def __init__(self, messages_per_second: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._limit = self._rate = messages_per_second
        self._credit = 1.0
        self._credited_at = self._loop.time()
        self._line: dict[Send, None] = {}
        self._turn: asyncio.TimerHandle | None = None

    def request(self, send: Send) -> None:
        """Call `send` now if there is room, else once in its turn."""
        if self._turn is None and self._spend():
            send()
            return
        self._line[send] = None
        if self._turn is None:
            self._turn = self._loop.call_later(_TURN_SECONDS, self._serve_line)

    def note_sent(self, send: Send) -> None:
        """Account for a message that could not wait."""
        self._line.pop(send, None)
        self._credit = max(self._credit - 1, -self._burst)

    def note_lag(self, seconds: float) -> None:
        """Slow down while the next step is behind, since Triton's queue to it has no bound."""
        self._rate = self._limit * _TOLERATED_LAG / max(seconds, _TOLERATED_LAG)

    @property
    def _burst(self) -> float:
        return max(1.0, self._rate * _BURST_SECONDS)

    def _spend(self) -> bool:
        now = self._loop.time()
        self._credit = min(self._burst, self._credit + (now - self._credited_at) * self._rate)
        self._credited_at = now
        if self._credit < 1:
            return False
        self._credit -= 1
        return True

    def _serve_line(self) -> None:
        # Sending takes time and so earns credit: the count keeps the engine's loop from starving.
        for _ in range(min(len(self._line), int(self._burst))):
            if not self._spend():
                break
            send = next(iter(self._line))
            del self._line[send]
            send()
        self._turn = self._loop.call_later(_TURN_SECONDS, self._serve_line) if self._line else None
