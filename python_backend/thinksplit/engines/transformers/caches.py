"""KV caches, kept after their generations end for prompts that begin alike."""

import copy
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer


@dataclass(eq=False)
class CachedPrefix:
    """The tokens that a model has read, and its cache of them."""

    token_ids: list[int] = field(default_factory=list)
    cache: Any = None
    repeatable: int = 0
    """How many of the tokens were read in full pieces from the start.

    Floating-point results depend on how tokens are grouped. Only for these tokens does the cache
    hold, to the last bit, what reading the prompt afresh would give.
    """
    salt: str | None = None
    """The `cache_salt` of the generations that may reuse it."""
    lora: str | None = None
    """The adapter that has read it. With any other, the same tokens leave another cache."""

    def can_be_cropped(self) -> bool:
        """Recurrent layers, and windows that have begun to slide, cannot go back."""
        return type(self.cache) is DynamicCache and all(
            type(layer) is DynamicLayer
            or (
                type(layer) is DynamicSlidingWindowLayer
                and len(self.token_ids) < layer.sliding_window
            )
            for layer in self.cache.layers
        )

    def cropped(self, length: int) -> "CachedPrefix":
        # These layers replace their tensors and never write to them, so both may share them.
        cache = copy.copy(self.cache)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        cache.crop(length - len(self.token_ids))
        repeatable = min(self.repeatable, length)
        return CachedPrefix(self.token_ids[:length], cache, repeatable, self.salt, self.lora)


class KeptPrefixes:
    """The prefixes of the last few generations that ended."""

    def __init__(self, capacity: int) -> None:
        self._prefixes: deque[CachedPrefix] = deque(maxlen=capacity)

    def keep(self, prefix: CachedPrefix) -> None:
        if prefix.token_ids:
            self._prefixes.append(prefix)

    def take(
        self,
        token_ids: list[int],
        repeatable_piece: int | None = None,
        salt: str | None = None,
        lora: str | None = None,
    ) -> CachedPrefix:
        """The longest cached prefix of these tokens, short of the last one. It may be empty.

        With `repeatable_piece`, the prefix is whole pieces of that size, to the last bit as they
        would be read again.
        """

        def usable(prefix: CachedPrefix) -> int:
            length = _shared_length(prefix.token_ids, token_ids[:-1])
            if repeatable_piece:
                length = min(length, prefix.repeatable) // repeatable_piece * repeatable_piece
            return length if length == len(prefix.token_ids) or prefix.can_be_cropped() else 0

        shared = (each for each in self._prefixes if (each.salt, each.lora) == (salt, lora))
        best = max(shared, key=usable, default=None)
        if best is None or not (length := usable(best)):
            return CachedPrefix(salt=salt, lora=lora)
        if length < len(best.token_ids):
            return best.cropped(length)
        self._prefixes.remove(best)
        return best


def _shared_length(one: list[int], other: list[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
