"""How often a frontend can read its channel.

gRPC hands over at most one message in each turn of the event loop, and a flood of requests makes
the turns long. Messages would pile up for seconds, so the engine step is asked to send fewer.
"""

import statistics
from collections import deque

_TURNS_PER_MESSAGE = 3
_LEAST_SECONDS = 0.03
"""An engine's own iterations come about this far apart."""
_MOST_SECONDS = 0.25
_NOTABLE_CHANGE = 1.5


class ReadingPace:
    def __init__(self) -> None:
        self.spacing = 0.0
        """The seconds that should pass between two chunks."""
        self._turns = deque([0.0] * 5, maxlen=5)

    def note_turn(self, seconds: float) -> bool:
        """Returns whether the spacing has changed. A single long turn changes nothing."""
        self._turns.append(seconds)
        wanted = min(_TURNS_PER_MESSAGE * statistics.median(self._turns), _MOST_SECONDS)
        wanted = wanted if wanted > _LEAST_SECONDS else 0.0
        if self.spacing / _NOTABLE_CHANGE <= wanted <= self.spacing * _NOTABLE_CHANGE:
            return False
        self.spacing = wanted
        return True
