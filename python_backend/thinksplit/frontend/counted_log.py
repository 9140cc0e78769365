"""A log for what happens thousands of times a second under overload."""

import asyncio
import logging
from collections import Counter

log = logging.getLogger("thinksplit")

_SUMMARY_SECONDS = 5


class CountedLog:
    """Logs a message at once, and then only how often it came again."""

    def __init__(self) -> None:
        self._repeats: Counter[str] = Counter()

    def note(self, message: str) -> None:
        if message in self._repeats:
            self._repeats[message] += 1
        else:
            log.warning("%s", message)
            self._start_counting(message)

    def _start_counting(self, message: str) -> None:
        self._repeats[message] = 0
        asyncio.get_running_loop().call_later(_SUMMARY_SECONDS, self._sum_up, message)

    def _sum_up(self, message: str) -> None:
        if count := self._repeats.pop(message):
            log.warning("%s (%d more in %d seconds)", message, count, _SUMMARY_SECONDS)
            self._start_counting(message)
