"""A vocabulary as one family sees it: ordinary tokens, and the control tokens of its markers.

A control token decodes to a *code*: one lone surrogate, which no decoded text can contain. Markers
are spelled with the same codes, so that matching on text tells a real marker from a look-alike, and
works the same whether a marker is one token, several, or a mixture like `<｜DSML｜invoke`.
"""

import re
from codecs import utf_8_decode
from collections.abc import Iterable

from thinksplit.split.vocabulary import Vocabulary

SPACE = " \t\n\r"
CODES = "\ud800-\udfff"
"""The range of all codes, to be put in a regular expression's character class."""

_CODE = re.compile(f"[{CODES}]")


class Lexicon:
    def __init__(
        self, vocabulary: Vocabulary, markers: Iterable[str], end_ids: Iterable[int]
    ) -> None:
        self.vocabulary = vocabulary
        self.end_ids = frozenset(end_ids)
        marker_text = "\0".join(markers)
        control = {
            text: id
            for text, id in vocabulary.added.items()
            if id in self.end_ids or (text in marker_text and can_be_marker(text))
        }
        self._code_of = {text: chr(0xD800 + index) for index, text in enumerate(control)}
        self._text_of = {code: text for text, code in self._code_of.items()}
        longest_first = sorted(control, key=len, reverse=True)
        self._control = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

        self.codes = {id: self._code_of[text] for text, id in control.items()}
        self.pieces = dict(vocabulary.pieces)
        """The bytes of ordinary tokens."""
        for id in self.codes.keys() | self.end_ids:
            self.pieces.pop(id, None)
        self.end_codes = frozenset(self.codes[id] for id in self.end_ids & {*self.codes})
        self.special_codes = frozenset(self.codes[id] for id in vocabulary.special & {*self.codes})

    def encode_marker(self, marker: str) -> str:
        """A family's marker, as it appears in decoded text."""
        return self.encode(marker.strip())

    def encode(self, text: str) -> str:
        """The opposite of `spell`, for a text whose control tokens are all real."""
        return self._control.sub(lambda token: self._code_of[token[0]], text)

    def spell(self, text: str) -> str:
        """Decoded text as the user sees it, with control tokens that turned out to be literal."""
        if text.isascii():
            return text
        try:
            text.encode()  # Encoding fails on a code, and is far quicker than searching for one.
        except UnicodeEncodeError:
            return _CODE.sub(self._spell_code, text)
        return text

    def _spell_code(self, code: re.Match[str]) -> str:
        return self._text_of[code[0]]

    def decode(self, ids: Iterable[int]) -> tuple[str, bytes]:
        """The text, and the bytes of an unfinished last character."""
        parts: list[str] = []
        data = bytearray()
        for id in ids:
            if code := self.codes.get(id):
                parts += data.decode(errors="replace"), code
                data.clear()
            else:
                data += self.pieces.get(id, b"")
        text, unfinished = decode_start(bytes(data))
        return "".join(parts) + text, unfinished


def can_be_marker(added_token: str) -> bool:
    """Some vocabularies list whitespace, digits or single signs among their added tokens."""
    return len(added_token.strip()) > 2


def decode_start(data: bytes) -> tuple[str, bytes]:
    """The text, and the bytes of an unfinished last character."""
    text, used = utf_8_decode(data, "replace", False)
    return text, data[used:]


def has_code(text: str) -> bool:
    return _CODE.search(text) is not None


def up_to_first_code(text: str) -> str:
    """The start of the text with its first control token, or "" if it has none."""
    code = _CODE.search(text)
    return text[: code.end()] if code else ""
