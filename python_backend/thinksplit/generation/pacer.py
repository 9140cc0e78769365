"""Bounds the messages of private channels, each of which carries the tokens of only one stream.

While there is room, each token goes out at once. When there is none, channels wait in line, and
each takes all its new tokens with it.
"""

import os
from collections.abc import Callable

from thinksplit.generation.supervisor import Supervisor
from thinksplit.protocol.messages import TOLERATED_LAG_SECONDS

_TICK_SECONDS = 0.02
"""Messages that leave together are batched by the next step, which costs less than a trickle."""
_BURST_SECONDS = 2 * _TICK_SECONDS
_RATE_PER_CORE = 700
"""A message takes about 1.4 ms of CPU time in all."""
_USEFUL_CORES = 3
"""Each process on a message's way has one thread for it, which more cores do not speed up."""

Send = Callable[[], None]


def affordable_rate() -> float:
    return _RATE_PER_CORE * min(len(os.sched_getaffinity(0)), _USEFUL_CORES)


class Pacer:
    def __init__(self, messages_per_second: float, loop: Supervisor) -> None:
        self.lag = 0.0
        """How long chunks have lately waited for postprocessing, in seconds."""
        self._loop = loop
        self._limit = messages_per_second
        self._credit = 1.0
        self._credited_at = self._loop.time()
        self._line: dict[Send, None] = {}
        self._is_serving_line = False

    def request(self, send: Send) -> None:
        """Call `send` now if there is room, else once it is first in line. It must not raise."""
        if not self._is_serving_line and self._spend():
            send()
            return
        self._line[send] = None
        if not self._is_serving_line:
            self._is_serving_line = True
            self._loop.call_later(_TICK_SECONDS, self._serve_line)

    def note_sent(self, send: Send) -> None:
        """Account for a message that could not wait."""
        self._line.pop(send, None)
        self._credit = max(self._credit - 1, -self._burst)

    @property
    def _rate(self) -> float:
        """Lower while postprocessing is behind, since Triton's queue to it has no bound."""
        return self._limit * TOLERATED_LAG_SECONDS / max(self.lag, TOLERATED_LAG_SECONDS)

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
        self._is_serving_line = bool(self._line)
        if self._line:
            self._loop.call_later(_TICK_SECONDS, self._serve_line)
