"""What each token does on a fast path. It is worked out once, and then streams look it up."""

from thinksplit.split.events import Event
from thinksplit.split.lexicon import Lexicon, decode_start
from thinksplit.split.sinks import FastPath

_LONGEST_WAIT = 64
_MOST_STEPS = 200_000
"""For all the fast paths of one model. That many take about 35 MB."""


class Shortcut(dict[int, tuple[Event | None, "Shortcut"]]):
    """A place on a fast path. For each token met here, it has the event and the next place."""

    __slots__ = ("path", "unfinished", "waiting")

    def __init__(self, path: FastPath | None, waiting: str, unfinished: bytes) -> None:
        self.path = path
        self.waiting = waiting
        """Text that is held back, and that the parser has not seen yet."""
        self.unfinished = unfinished
        """The bytes of a character that is not whole yet."""


NO_SHORTCUT = Shortcut(None, "", b"")


class Shortcuts:
    """All streams of a model share these. Threads may race to add a step, and add the same one."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self._places: dict[tuple[FastPath, str, bytes], Shortcut] = {}
        self._size = 0

    def at(self, path: FastPath, waiting: str, unfinished: bytes) -> Shortcut:
        key = path, waiting, unfinished
        if (place := self._places.get(key)) is None:
            place = Shortcut(*key)
            if path.is_pure:
                self._places[key] = place
                self._grow()
        return place

    def find_step(self, place: Shortcut, id: int) -> tuple[Event | None, Shortcut] | None:
        """None if the token has to go through the parser."""
        path, piece = place.path, self._lexicon.pieces.get(id)
        if path is None or piece is None or len(place.waiting) > _LONGEST_WAIT:
            return None
        text, unfinished = decode_start(place.unfinished + piece)
        if not path.triggers.isdisjoint(text):
            return None
        text = place.waiting + text
        word = path.ordinary_start(text) if path.ordinary_start else text.rstrip(path.endings)
        if word is None:
            return None
        waiting = text.removeprefix(word)
        stays = (waiting, unfinished) == (place.waiting, place.unfinished)
        step = (
            path.make(word) if word else None,
            place if stays else self.at(path, waiting, unfinished),
        )
        if path.is_pure:
            place[id] = step
            self._grow()
        return step

    def _grow(self) -> None:
        self._size += 1
        if self._size > _MOST_STEPS:
            places, self._places, self._size = self._places, {}, 0
            for place in [*places.values()]:
                place.clear()
