"""Counts a load's responses, in memory that does not grow with their number."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Tally:
    sent: int = 0
    served: int = 0
    """Whole 200s that passed the quick check."""
    connections: int = 0
    refusals: Counter[int] = field(default_factory=Counter)
    """The 503s with `Retry-After`, by the whole milliseconds that they took."""
    wrong: Counter[str] = field(default_factory=Counter)
    """Any other response, by what is wrong with it."""
    broken: Counter[str] = field(default_factory=Counter)
    """Connections that failed, by how they did."""
    samples: list[bytes] = field(default_factory=list)
    """Some of the 200s, for the full check."""

    def refusal_p95(self) -> float | None:
        remaining = 0.95 * self.refusals.total()
        for milliseconds, count in sorted(self.refusals.items()):
            remaining -= count
            if remaining <= 0:
                return milliseconds / 1000
        return None
