"""Tells a hung engine from a busy one.

The engine hangs if one generation has waited for the whole time limit, and none has made progress
meanwhile. Time is counted in ticks, so that a pause of this process is held against nobody.
"""

from collections.abc import Hashable


class Watchdog:
    def __init__(self) -> None:
        self._now = 0.0
        self._progress_at = 0.0
        self._waiting_since: dict[Hashable, float] = {}
        """The oldest is first."""

    @property
    def silent_seconds(self) -> float:
        oldest = next(iter(self._waiting_since.values()), self._now)
        return self._now - max(oldest, self._progress_at)

    def tick(self, seconds: float) -> None:
        self._now += seconds

    def note_progress(self) -> None:
        self._progress_at = self._now

    def watch(self, generation: Hashable) -> None:
        self._waiting_since[generation] = self._now

    def forget(self, generation: Hashable) -> None:
        self._waiting_since.pop(generation, None)
