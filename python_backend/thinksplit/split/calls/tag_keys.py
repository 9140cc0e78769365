"""Reading the keys of tagged arguments, whatever has become of their tags."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from thinksplit.split.calls.framing import WORD, Framing
from thinksplit.split.calls.nesting import UnusedKeys
from thinksplit.split.calls.schema import Shape
from thinksplit.split.calls.tag_spelling import Tags
from thinksplit.split.lexicon import CODES, SPACE
from thinksplit.split.scanner import Reading, Scanner, lookahead, terminals
from thinksplit.split.sinks import Buffer

_QUOTE = terminals('"', "'")
_PLAIN_KEY = re.compile(rf"""[^<>"'={CODES}]*""")
_REST_OF_TAG = lookahead(r"[^<>\n]*>?")
_TAG_END = re.compile(r"""["']*(?: +(?:string|type)=["']?\w*["']?)* *>""")
_OTHER_SYNTAX = re.compile(r"""["']?[:=]|["']* +(?!string=)\w+=["']""")


class TagKey(NamedTuple):
    name: str
    tags: Tags
    close: str = ""
    """The tag that closed it, if that was whole."""
    is_repaired: bool = False
    is_cut: bool = False


class TagKeys:
    """Reads the keys of one call."""

    __slots__ = (
        "_expected",
        "_framing",
        "_scanner",
        "_spellings",
        "opens",
        "shape",
        "used",
        "usual",
    )

    def __init__(
        self, scanner: Scanner, framing: Framing, spellings: Mapping[str, Tags], shape: Shape
    ) -> None:
        """`spellings` are by their `key_open`. A key without one is taken to be in the first."""
        self._scanner = scanner
        self._framing = framing
        self._spellings = spellings
        self.usual = next(iter(spellings.values()))
        self.opens = terminals(*spellings)
        self.shape = shape
        self.used: dict[str, None] = {}
        self._expected = UnusedKeys(shape, self.used)

    def read(self) -> Reading[TagKey | None]:
        """Consumes nothing if no key comes next."""
        scanner = self._scanner
        with scanner.marked() as start:
            yield from scanner.space()
            if (yield from scanner.sees(self._framing.closers)):
                scanner.seek(start)
                return None
            key_open = yield from scanner.accept(self.opens)
            tags, inside = self._spellings.get(key_open, self.usual), scanner.position
            key = (yield from self._read_whole_key(tags)) if key_open else None
            if key is None:
                scanner.seek(inside)
                key = yield from self._find_key(tags, is_opened=bool(key_open))
            if key is None:
                scanner.seek(start)
        return key

    def _read_whole_key(self, tags: Tags) -> Reading[TagKey | None]:
        end = yield from self._scanner.until(tags.key_ends, source := Buffer())
        written = self._framing.spell(source.text)
        if not end:
            return TagKey(tags.key_closes.without_start(written), tags, is_cut=True)
        if end not in tags.key_closes.strings:
            return None
        name = written if written in self.shape.keys else written.strip(SPACE + "\"'")
        if name not in self.shape.keys and not _PLAIN_KEY.fullmatch(name):
            return None
        return TagKey(name, tags, end, is_repaired=name != written or tags is not self.usual)

    def _find_key(self, tags: Tags, is_opened: bool) -> Reading[TagKey | None]:
        """An expected key, whatever has become of the tag around it."""
        scanner, framing = self._scanner, self._framing
        yield from framing.skip(scanner, self._key_in, framing.bounds)
        word = yield from scanner.look(WORD)
        if (yield from scanner.sees(framing.bounds)):
            return None
        if found := self._key_in(word):
            name, written = found
        elif is_opened and (glued := self._key_before_value(word, tags)):
            name = written = glued
        else:
            return None
        scanner.skip(written)
        close = yield from self._skip_key_close(tags)
        if close is None or not (close or is_opened):
            return None
        return TagKey(name, tags, close, is_repaired=True)

    def _key_in(self, word: re.Match[str]) -> tuple[str, str] | None:
        """The expected key in which a word ends, and that word. Before `=` it is an attribute."""
        text = word[0]
        if word["next"] == "=" or not text:
            return None
        if text in self._expected:
            return text, text
        fits = [
            text[at:]
            for at in range(1, len(text))
            if text[at:] in self._expected and text[at - 1].isalpha()
            if self._framing.has_word(text[:at])
        ]
        return (fits[0], text) if len(fits) == 1 else None

    def _key_before_value(self, word: re.Match[str], tags: Tags) -> str | None:
        """Where nothing but its closer stands between them, a key can run into its value."""
        if tags.is_framed or tags.value_open:
            return None
        fits = [word[0][:end] for end in range(1, len(word[0])) if word[0][:end] in self._expected]
        return fits[0] if len(fits) == 1 and word["next"] not in ('"', ">") else None

    def _skip_key_close(self, tags: Tags) -> Reading[str | None]:
        """None if the value is written inside the key's tag, as in `name="a" value="2"`."""
        scanner = self._scanner
        rest = (yield from scanner.look(_REST_OF_TAG))[0]
        if _TAG_END.fullmatch(rest):
            scanner.skip(rest)
            return rest
        if _OTHER_SYNTAX.match(rest):
            return None
        if remnant := (yield from scanner.accept(tags.key_close_remnants)):
            return remnant
        if tags.value_open and (yield from scanner.accept(_QUOTE)):
            return (yield from scanner.accept(tags.key_close_remnants))
        return (yield from scanner.sees(terminals(tags.value_open)))

    def skip_repeat(self, key: TagKey) -> Reading[bool]:
        """Consume the key's whole tag if it comes once more."""
        scanner = self._scanner
        with scanner.marked() as start:
            yield from scanner.space()
            if (yield from scanner.accept(terminals(key.tags.key_open))):
                again = yield from self._read_whole_key(key.tags)
                if again and again.name == key.name and not again.is_cut:
                    return True
            scanner.seek(start)
        return False

    def expected_follows(self, is_opened: bool = True) -> Reading[bool]:
        """Consumes nothing. Without `is_opened`, even the start of the key's tag may be damaged."""
        scanner = self._scanner
        with scanner.looking_ahead():
            yield from scanner.space()
            if is_opened and not (yield from scanner.sees(self.opens)):
                return False
            key = yield from self.read()
        return bool(key and not key.is_cut and key.name in self._expected)
