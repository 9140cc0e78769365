"""Cutting a template's markup into markers, without knowing its language.

A *tag* is an added token, or text in angle or square brackets. A *unit* is whitespace, or tags and
words that are glued together, such as `<|open|>think<|sep|>` or `<function=`. Markers are made of
whole units, so texts are compared unit by unit.
"""

import re
from collections.abc import Iterable
from itertools import accumulate, takewhile

from thinksplit.encoding import any_of
from thinksplit.split.lexicon import can_be_marker

_BRACKETED = r"<[^<>\n]*>|\[/?[A-Z|][^\[\]\n]*\]|\[[a-z]+[0-9]+\]"
_OPENING_WORDS = {"start", "begin", "open", "prefix"}
_CLOSING_WORDS = {"/", "end", "close", "suffix"}


class Markup:
    def __init__(self, tokens: Iterable[str]) -> None:
        known = any_of(token.strip() for token in tokens if can_be_marker(token))
        tag = f"{known.pattern}|{_BRACKETED}"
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

    def shared_start(self, first: str, *others: str) -> str:
        """The start of the first text that all have, however they are spaced."""
        texts = first, *others
        rows = [[unit for unit in self.units(text) if not unit.isspace()] for text in texts]
        shared = "".join(_shared(rows))
        # A text that ends in a word parts it from the tag that follows it in the others.
        shortest = min(map(without_space, texts), key=len)
        if all(shortest in accumulate(self._pieces(text)) for text in texts):
            shared = shortest
        return first.removesuffix(after_start(first, shared))

    def shared_end(self, *texts: str) -> str:
        return "".join(reversed(_shared(self.units(text)[::-1] for text in texts)))

    def _pieces(self, text: str) -> Iterable[str]:
        return map(without_space, self._piece.findall(text))

    def _is_plain(self, unit: str) -> bool:
        return not self.tags(unit)


def after_start(text: str, start: str) -> str:
    """The text less a start that it has, however either is spaced."""
    found = re.match("".join(rf"\s*{re.escape(sign)}" for sign in without_space(start)), text)
    return text[found.end() :] if found else text


def closes(closer: str, opener: str) -> bool:
    """Whether the two are a pair, as `</a>` and `<a>` are, or `<|END_A|>` and `<|START_A|>`."""
    closing, opening = _words(closer), _words(opener)
    name = closing - _CLOSING_WORDS
    return bool(name) and name != closing and name == opening - _OPENING_WORDS


def without_space(text: str) -> str:
    return "".join(text.split())


def _words(marker: str) -> set[str]:
    return set(re.findall(r"/|[^\W_]+", marker.lower()))


def _shared(rows: Iterable[list[str]]) -> list[str]:
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*rows, strict=False))
    return [column[0] for column in columns]
