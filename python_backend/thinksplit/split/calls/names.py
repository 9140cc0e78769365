"""Finding the offered tool that a written name stands for. Resemblance is never enough."""

import re
from collections.abc import Iterable

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.framing import Framing

_SEPARATORS = (".", ":", "/", "__")
_WORDS = re.compile(r"[\w$@.:/-]+")
_SHORTEST_GLUED_WORD = 3


class Names:
    def __init__(self, framing: Framing, id_prefix: str) -> None:
        """With an `id_prefix` the model writes ids: that prefix, the name and a number."""
        self._framing = framing
        self._id_starts = [id_prefix[:end] for end in range(_SHORTEST_GLUED_WORD, len(id_prefix))]
        self._id_end = re.compile(r"[._:-]*[0-9]+$|[._:-]+$" if id_prefix else "(?!)")

    def resolve(self, written: str, calls: CallSink, may_be_id: bool = True) -> str:
        """The one offered name that fits, and else the written one."""
        if calls.offers(written):
            return written
        words = _WORDS.findall(self._framing.spell(written))
        if len(words) > 1:
            words = [
                word for word in words if calls.offers(word) or not self._framing.has_word(word)
            ]
        if len(words) != 1:
            return written
        return self._resolve_word(words[0], calls.names, may_be_id) or written

    def find_in(self, word: str, calls: CallSink) -> tuple[str, str] | None:
        """Where the framing is damaged, a word of it or a key may be glued to the name.

        Returns the name, and the start of the word that it accounts for.
        """
        names = calls.names
        if name := self._resolve_word(word.rstrip(".:/"), names, may_be_id=True):
            return name, word
        fits = []
        for name in names:
            if name not in word:  # With hundreds of tools, a pattern for each would be slow.
                continue
            for at in (found.start() for found in re.finditer(re.escape(name), word)):
                before, key = word[:at], word[at + len(name) :].partition(":")[0]
                shape = calls.shape(name)
                if self._may_precede(before) and (not key or (shape and key in shape.keys)):
                    fits.append((name, before + name))
        return fits[0] if len(fits) == 1 else None

    def _resolve_word(self, word: str, names: set[str], may_be_id: bool) -> str | None:
        spellings = [word]
        if may_be_id:
            spellings += [word.removeprefix(start).lstrip("._:-") for start in self._id_starts]
            spellings += [self._id_end.sub("", spelling) for spelling in spellings]
        if exact := names.intersection(spellings):
            return word if word in exact else _only(exact)
        # With hundreds of tools, this cheap test spares most of them the exact one.
        ends = tuple(spellings)
        candidates = [name for name in names if name in word or name.endswith(ends)]
        return _only(
            name
            for name in candidates
            if any(_extends(each, name) or _extends(name, each) for each in spellings)
        )

    def _may_precede(self, text: str) -> bool:
        if not text or text.endswith(_SEPARATORS):
            return True
        is_word = len(text) >= _SHORTEST_GLUED_WORD and text[-1].isalpha()
        return is_word and self._framing.has_word(text)


def _extends(long: str, short: str) -> bool:
    """Whether the first is the second with a namespace before it."""
    return bool(short) and long.endswith(short) and long[: -len(short)].endswith(_SEPARATORS)


def _only(names: Iterable[str]) -> str | None:
    first, *others = [*names, None]
    return first if len(others) == 1 else None
