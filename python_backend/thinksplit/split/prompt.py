"""Finding the prompt's tail: the part of the present turn that is already written."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from thinksplit.split.family import Family
from thinksplit.split.ids import Ids, id_list, id_row
from thinksplit.split.lexicon import CODES, SPACE, Lexicon

_FIRST_WINDOW = 16


class Tail(NamedTuple):
    text: str
    unfinished: bytes
    """The start of a character that the output may complete."""
    is_mid_text: bool
    """Whether the output continues text, so that its first space is a real one."""


class TailFinder:
    def __init__(self, family: Family, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        headers = [lexicon.encode_marker(text) for text in family.headers]
        others = [
            lexicon.encode_marker(text) for text in (*family.other_headers, *family.turn_ends)
        ]
        others += [code for id, code in lexicon.codes.items() if id in lexicon.end_ids]
        self._boundary = re.compile(f"(?P<header>{_any_of(headers)})|{_any_of(others)}")
        block = family.reasoning
        markers = (block.open + block.label, block.close) if block else ()
        self._block_markers = tuple(map(lexicon.encode_marker, markers))
        self._added_ids = frozenset(lexicon.vocabulary.added.values())

    def find(self, prompt: Ids) -> Tail:
        window, text, unfinished = self._last_window(prompt)
        boundaries = list(self._boundary.finditer(text))
        boundary = boundaries[-1] if boundaries else None
        if boundary and boundary["header"]:
            tail = text[boundary.end() :]
            written = tail.rstrip(SPACE)
            is_mid_text = bool(written) and not written.endswith(self._block_markers)
            return Tail(tail, unfinished, is_mid_text)
        # A prompt without any turns can still open a block, by ending in the marker.
        opener = self._block_markers[:1]
        if not boundary and text.rstrip(SPACE).endswith(opener):
            return Tail(text[text.rindex(opener[0]) :], b"", False)
        return Tail("", unfinished, len(window) > 0 and window[-1] not in self._added_ids)

    def shorten(self, prompt: Ids) -> list[int]:
        """The shortest end of the prompt that has the same tail."""
        window, text, _ = self._last_window(prompt)
        if self._boundary.search(text):
            # Find the first start that cuts off the last boundary, and begin one token earlier.
            starts = range(len(window))
            too_late = bisect_left(starts, True, key=lambda at: self._lacks_boundary(window[at:]))
            return window[too_late - 1 :]
        return window[-_FIRST_WINDOW:]

    def _lacks_boundary(self, ids: Sequence[int]) -> bool:
        return not self._boundary.search(self._lexicon.decode(ids)[0])

    def _last_window(self, prompt: Ids) -> tuple[list[int], str, bytes]:
        """Look back no further than needed, so that a long prompt costs what a short one does."""
        row, size = id_row(prompt), _FIRST_WINDOW
        while True:
            window = id_list(row[-size:])
            text, unfinished = self._lexicon.decode(window)
            if self._boundary.search(text):
                return window, text, unfinished
            if size >= len(row):
                window = window[-_FIRST_WINDOW:]
                return window, *self._lexicon.decode(window)
            size *= 4


def _any_of(markers: list[str]) -> str:
    pattern = "|".join(map(re.escape, sorted(markers, key=len, reverse=True)))
    # SentencePiece pads the word after a control token, as in `<|im_start|> assistant`.
    return re.sub(rf"([{CODES}])(?=\w)", r"\1 ?", pattern) or "(?!)"
