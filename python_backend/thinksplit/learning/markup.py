"""Cutting a template's markup into markers, without knowing its language.

A *tag* is an added token, or text in angle or square brackets. A *unit* is whitespace, or tags and
words that are glued together, such as `<|open|>think<|sep|>` or `<function=`. Markers are made of
whole units, so texts are compared unit by unit.
"""

import re
from collections.abc import Iterable
from itertools import accumulate, takewhile

from thinksplit.encoding import any_of

_BRACKETED = r"<[^<>\n]*>|\[/?[A-Z][^\[\]\n]*\]"
_OPENING_WORDS = {"start", "begin", "open", "prefix"}
_CLOSING_WORDS = {"/", "end", "close", "suffix"}


class Markup:
    def __init__(self, tokens: Iterable[str]) -> None:
        # Some vocabularies list whitespace, digits or single signs among their added tokens.
        tag = f"{any_of(token.strip() for token in tokens if len(token.strip()) > 2).pattern}"
        tag += f"|{_BRACKETED}"
        self._tag = re.compile(tag)
        # A tag that is still open, as in `<invoke name="`, may hold a space.
        self._piece = re.compile(rf"{tag}|<[^<>\n]*\Z|\s+|.(?:(?!{tag})[^\s<])*")

    def tags(self, text: str) -> list[str]:
        return self._tag.findall(text)

    def is_tag(self, text: str) -> bool:
        return self._tag.fullmatch(text) is not None

    def units(self, text: str) -> list[str]:
        units: list[str] = []
        last = " "
        for piece in self._piece.findall(text):
            ends_tag = last.endswith(">") or self.is_tag(last)
            starts_tag = piece.startswith("<") or self.is_tag(piece)
            if last.isspace() or piece.isspace() or (ends_tag and starts_tag):
                units.append(piece)
            else:
                units[-1] += piece
            last = piece
        return units

    def first_marker(self, text: str) -> str:
        """With the whitespace around it. Plain words are one marker, up to the next tag."""
        units = self.units(text)
        start = next((at for at, unit in enumerate(units) if not unit.isspace()), len(units))
        goes_on = str.isspace if self.tags("".join(units[: start + 1])) else self._is_plain
        return "".join([*units[: start + 1], *takewhile(goes_on, units[start + 1 :])])

    def last_marker(self, text: str) -> str:
        return next((unit for unit in reversed(self.units(text)) if not unit.isspace()), "")

    def shared_start(self, *texts: str) -> str:
        """The units that all start with. A text that ends may part a word from the next tag."""
        shared = "".join(_shared(map(self.units, texts)))
        shortest = min(texts, key=len)
        is_whole = all(
            text.startswith(shortest)
            and len(shortest) in accumulate(map(len, self._piece.findall(text)))
            for text in texts
        )
        return shortest if is_whole else shared

    def shared_end(self, *texts: str) -> str:
        return "".join(reversed(_shared(self.units(text)[::-1] for text in texts)))

    def _is_plain(self, unit: str) -> bool:
        return not self.tags(unit)


def closes(closer: str, opener: str) -> bool:
    """Whether the two are a pair, as `</a>` and `<a>` are, or `<|END_A|>` and `<|START_A|>`."""
    closing, opening = _words(closer), _words(opener)
    name = closing - _CLOSING_WORDS
    return bool(name) and name != closing and name == opening - _OPENING_WORDS


def _words(marker: str) -> set[str]:
    return set(re.findall(r"/|[^\W_]+", marker.lower()))


def _shared(rows: Iterable[list[str]]) -> list[str]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return [column[0] for column in columns]
