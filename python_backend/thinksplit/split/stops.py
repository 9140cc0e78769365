"""Matching stop strings in text that arrives in pieces."""

import re
from bisect import bisect_left


class StopMatcher:
    def __init__(self, stops: tuple[str, ...]) -> None:
        self.initials = frozenset(stop[0] for stop in stops)
        self.held = ""
        """The longest end of the text so far that could become a stop string."""
        self._stops = sorted(stops)
        self._longest = max(map(len, stops))
        self._initial = re.compile(f"[{re.escape(''.join(sorted(self.initials)))}]")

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
            _, start = min(matches)  # The first to end, and of those the longest.
            return text[:start], True
        for initial in self._initial.finditer(text, max(len(text) - self._longest, 0)):
            end = text[initial.start() :]
            index = bisect_left(self._stops, end)
            if index < len(self._stops) and self._stops[index].startswith(end):
                self.held = end
                return text[: initial.start()], False
        return text, False
