"""Reading a bare name, with the id or the position that some syntaxes write beside it."""

import re
from typing import NamedTuple

from thinksplit.split.calls.grammar import name_pattern
from thinksplit.split.lexicon import Lexicon
from thinksplit.split.scanner import Reading, Scanner, Terminals, terminals
from thinksplit.split.syntax import NamedSyntax


class NameAndId(NamedTuple):
    name: str
    id: str = ""
    is_cut_in_id: bool = False
    """The text ended after the name was known, and before its closer."""


class NameReader:
    def __init__(self, syntax: NamedSyntax, lexicon: Lexicon, *followers: Terminals) -> None:
        """`followers` are the markers that can come right after the name."""
        prefix = re.escape(syntax.id_prefix)
        self._id = re.compile(rf"{prefix}(.+?)(?::[0-9]+)+") if prefix else None
        self._id_close, self._id_open, self._index_open = (
            terminals(lexicon.encode_marker(marker))
            for marker in (syntax.id_close, syntax.id_open, syntax.index_open)
        )
        self._word = name_pattern(self._id_close, self._id_open, self._index_open, *followers)

    def read(self, scanner: Scanner) -> Reading[NameAndId]:
        name, id = (yield from self._take_word(scanner)), ""
        if (yield from _accept_after_space(scanner, self._id_close)):
            # A mere number is the call's position, which would not be unique as an id.
            name, id = (yield from self._take_word(scanner)), "" if name.isdecimal() else name
        if name and (yield from _accept_after_space(scanner, self._id_open)):
            id = yield from self._take_word(scanner)
            if scanner.is_over:
                return NameAndId(name, is_cut_in_id=True)
        elif self._id and (parts := self._id.fullmatch(name)):
            name, id = parts[1], name
        if name and (yield from _accept_after_space(scanner, self._index_open)):
            yield from self._take_word(scanner)
        return NameAndId(name, id)

    def _take_word(self, scanner: Scanner) -> Reading[str]:
        yield from scanner.space()
        return (yield from scanner.take(self._word))


def _accept_after_space(scanner: Scanner, marker: Terminals) -> Reading[bool]:
    """Consumes nothing unless the marker comes."""
    if not marker.strings:
        return False
    space = yield from scanner.space()
    if not (found := (yield from scanner.accept(marker))):
        scanner.unread(space)
    return bool(found)
