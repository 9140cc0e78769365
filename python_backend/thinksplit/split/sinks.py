"""What the scanner passes text to."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from thinksplit.split.events import Event
from thinksplit.split.lexicon import has_code


class FastPath(NamedTuple):
    """A sink's offer to be skipped: for harmless text, calling `make` is the same as `write`.

    Inside reasoning, for example, `make` is `Reasoning`, `triggers` has the "<" that could start a
    marker spelled as text, and `endings` is the newline that could come before the close marker.
    """

    make: Callable[[str], Event | None]
    """Returns the text's event, or None if the text is hidden or kept for later."""
    triggers: frozenset[str] = frozenset()
    """Text that holds one of these characters must go through `write`."""
    endings: str = ""
    """Whitespace that the caller must hold back at the text's end, until other text follows."""
    ordinary_start: Callable[[str], str | None] | None = None
    """Where triggers would be too coarse, this gives the part of a text that can go out now. The
    caller holds back the rest. It gives None for text that must go through `write`."""
    is_pure: bool = False
    """Whether `make` does nothing but return an event, which can then be used again."""

    def unless(self, triggers: frozenset[str]) -> "FastPath":
        """The same fast path, with these characters added to its triggers."""
        return FastPath(self.make, _union(self.triggers, triggers), *self[2:])


@lru_cache(maxsize=256)  # The cache lets live streams share one set.
def _union(some: frozenset[str], others: frozenset[str]) -> frozenset[str]:
    """Codes are left out, because control tokens never take the fast path."""
    return frozenset(character for character in some | others if not has_code(character))


class Sink:
    """Takes text in pieces. How the text is cut into pieces never changes the outcome."""

    __slots__ = ()

    fast_path: FastPath | None = None
    """`write` keeps this up to date. None is always correct, and only slower."""
    wants_prompt = True
    """Whether to pass it prompt text that was still undecided when the output began."""

    def write(self, text: str) -> None:
        raise NotImplementedError

    def can_batch(self, text: str) -> bool:
        """Whether the text of several tokens may be written at once.

        It may not if it could end the stream or a reasoning block, because the token counts would
        then depend on which of the tokens did so.
        """
        return True


class Buffer(Sink):
    def __init__(self) -> None:
        self._parts: list[str] = []

    def write(self, text: str) -> None:
        self._parts.append(text)

    @property
    def text(self) -> str:
        return "".join(self._parts)
