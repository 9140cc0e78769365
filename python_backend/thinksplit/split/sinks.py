"""What the scanner passes text to."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from thinksplit.split.events import Event
from thinksplit.split.lexicon import has_code


class FastPath(NamedTuple):
    """A promise: writing a word would do nothing but `make(word)`, which gives its event if any.

    A word is ordinary text with none of `triggers` in it, and none of `endings` at its end. Those
    would only be held, until the next word.
    """

    make: Callable[[str], Event | None]
    triggers: frozenset[str] = frozenset()
    endings: str = ""

    def unless(self, triggers: frozenset[str]) -> "FastPath":
        return FastPath(self.make, _union(self.triggers, triggers), self.endings)


@lru_cache(maxsize=256)  # Live streams then share their sets.
def _union(some: frozenset[str], others: frozenset[str]) -> frozenset[str]:
    return frozenset(character for character in some | others if not has_code(character))


class Sink:
    """Takes text in pieces. How the text is cut into pieces never changes the outcome."""

    __slots__ = ()

    fast_path: FastPath | None = None
    """Kept up to date by `write`. None is always safe."""
    wants_prompt = True
    """Whether to pass it prompt text that was still undecided when the output began."""

    def write(self, text: str) -> None:
        raise NotImplementedError

    def can_batch(self, text: str) -> bool:
        """Whether this text is sure to neither end the stream nor move the reasoning count."""
        return True


class Buffer(Sink):
    def __init__(self) -> None:
        self._parts: list[str] = []

    def write(self, text: str) -> None:
        self._parts.append(text)

    @property
    def text(self) -> str:
        return "".join(self._parts)
