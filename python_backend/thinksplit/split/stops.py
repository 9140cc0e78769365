"""Matching stop strings in text that arrives in pieces."""

import re
from bisect import bisect_left
from functools import lru_cache


@lru_cache(maxsize=64)  # A client tends to send the same ones with every request.
def _prepare(stops: tuple[str, ...]) -> tuple[list[str], frozenset[str], re.Pattern[str]]:
    initials = frozenset(stop[0] for stop in stops)
    return sorted(stops), initials, re.compile(f"[{re.escape(''.join(initials))}]")


class StopMatcher:
    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops, self.initials, self._initial = _prepare(stops)
        self._longest = max(map(len, stops))
        self.held = ""
        """The longest end of the text so far that could become a stop string."""
        self.matched: str | None = None

    def would_match(self, text: str) -> bool:
        text = self.held + text
        return any(stop in text for stop in self._stops)

    def feed(self, text: str) -> tuple[str, bool]:
        """The text that is certain to come before any stop string, and whether one has matched."""
        text, self.held = self.held + text, ""
        if not self._initial.search(text):
            return text, False
        matches = [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]
        if matches:
            end_at, start = min(matches)  # The first to end, and of those the longest.
            self.matched = text[start:end_at]
            return text[:start], True
        for initial in self._initial.finditer(text, max(len(text) - self._longest, 0)):
            end = text[initial.start() :]
            index = bisect_left(self._stops, end)
            if index < len(self._stops) and self._stops[index].startswith(end):
                self.held = end
                return text[: initial.start()], False
        return text, False
