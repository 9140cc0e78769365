"""Reading arguments that are raw values between tags: `<parameter=a>2</parameter>`.

Values are not escaped, so any tag can occur inside one. Only what follows it tells.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.framing import CLOSING_TAG, WORD, Framing
from thinksplit.split.calls.json_text import quoted
from thinksplit.split.calls.nesting import UnusedKeys
from thinksplit.split.calls.schema import Shape
from thinksplit.split.calls.values import ANY_JSON, Value
from thinksplit.split.family import TagSyntax
from thinksplit.split.lexicon import SPACE, Lexicon, has_code
from thinksplit.split.scanner import Reading, Scanner, any_of, lookahead, terminals
from thinksplit.split.sinks import Buffer

_NEWLINE, _QUOTE = terminals("\n"), terminals('"', "'")
_PLAIN_KEY = re.compile(r"""[^<>"'=\ud800-\udfff]*""")
_REST_OF_TAG = lookahead(r"[^<>\n]*>?")
_TAG_END = re.compile(r"""["']*(?: +\w+=["']?\w*["']?)* *>""")
_MOST_REPEATS = 3
_TAG_START = len("</fun")


class Tags:
    """The terminals of one way to spell tagged arguments."""

    def __init__(
        self,
        framing: Framing,
        key_open: str,
        key_close: str,
        value_close: str,
        value_open: str = "",
        json_key_close: str = "",
        is_framed: bool = False,
    ) -> None:
        closers = framing.closers.strings
        self.is_framed = is_framed
        self.key_open, self.key_close, self.json_key_close = key_open, key_close, json_key_close
        self.value_open, self.value_close = value_open, value_close
        self.key_closes = terminals(self.key_close, self.json_key_close)
        self.key_ends = terminals(
            *self.key_closes.strings,
            "\n",
            self.key_open,
            self.value_open,
            self.value_close,
            *closers,
        )
        self.next_tags = terminals(self.key_open, *closers)
        self.next_tag_starts = terminals(*(tag[:_TAG_START] for tag in self.next_tags.strings))
        """A misspelt closer counts only before one of these. So most of HTML's are passed over."""
        own, following = any_of([value_close, *closers]), self.next_tag_starts
        could_follow = rf"{any_of(following.strings)}|(?:{any_of(following.starts)})\Z"
        other_tag = rf"(?!{own})</\w+>(?=[{SPACE}]*(?!{could_follow})[^{SPACE}])"
        self.value_ends = terminals(value_close, key_open, "</", *closers, skip=other_tag)
        self.key_close_remnants = framing.remnants(*self.key_closes.strings, shortest=1)
        self.value_open_remnants = framing.remnants(self.value_open, shortest=3)
        # A value may well start with `>` or `">`, unless a newline has to come first.
        repeats = [text for text in self.key_closes.strings if has_code(text) or len(text) > 2]
        self.repeats = terminals(self.value_open, *repeats)
        self.framed_repeat = terminals(f"{self.key_close}\n" if self.is_framed else "")

    @classmethod
    def of(cls, syntax: TagSyntax, lexicon: Lexicon, framing: Framing) -> "Tags":
        encode = lexicon.encode_marker
        return cls(
            framing,
            key_open=encode(syntax.key_open),
            key_close=encode(syntax.key_close),
            value_close=encode(syntax.value_close),
            value_open=encode(syntax.value_open),
            json_key_close=encode(syntax.json_key_close),
            is_framed=syntax.value_newlines,
        )


class _Key(NamedTuple):
    name: str
    tags: Tags
    close: str = ""
    """The tag that closed it, if that was whole."""
    is_repaired: bool = False
    is_cut: bool = False


class TagReader:
    """Reads the arguments of one call."""

    def __init__(
        self,
        scanner: Scanner,
        calls: CallSink,
        framing: Framing,
        spellings: Sequence[Tags],
        shape: Shape,
    ) -> None:
        """A key whose own tag is damaged is taken to be in the first of the `spellings`."""
        self._scanner = scanner
        self._calls = calls
        self._framing = framing
        self._usual = spellings[0]
        self._spellings = {tags.key_open: tags for tags in reversed(spellings)}
        self._key_opens = terminals(*self._spellings)
        self._shape = shape
        self._used: set[str] = set()
        self._expected = UnusedKeys(shape, self._used)

    def read(self) -> Reading[bool]:
        """Returns whether every value was closed."""
        calls = self._calls
        before_key, is_closed = "{", True
        while key := (yield from self._read_key()):
            if key.is_cut:
                calls.write(before_key + quoted(key.name)[:-1])
                return False
            calls.write(f"{before_key}{quoted(key.name)}: ")
            before_key = ", "
            self._used.add(key.name)
            if key.is_repaired:
                calls.note_repair("key")
            if (ending := (yield from self._read_value(key))) is None:
                return False
            is_closed = ending
        if not (yield from self._arguments_end(is_empty=before_key == "{")):
            return False
        calls.write("{}" if before_key == "{" else "}")
        return is_closed

    def _arguments_end(self, is_empty: bool) -> Reading[bool]:
        scanner, framing = self._scanner, self._framing
        with scanner.looking_ahead():
            yield from framing.skip_junk(scanner)
            yield from scanner.space()
            if (yield from scanner.sees(framing.bounds)):
                return True
            is_cut = scanner.ending == "length" and scanner.ends_in(self._usual.next_tags)
            # Other text may have been meant as arguments, and the call must not run without them.
            is_over = scanner.is_over or scanner.ends_in(self._usual.next_tags)
            has_key = bool((yield from scanner.sees(self._key_opens)))
        if is_over and not has_key:
            yield from scanner.space()
            scanner.ends_in(self._usual.next_tags)
        return not is_cut and (is_over or (is_empty and not has_key and not self._shape.keys))

    # Keys.

    def _read_key(self) -> Reading[_Key | None]:
        """Consumes nothing if no key comes next."""
        scanner = self._scanner
        with scanner.marked() as start:
            yield from scanner.space()
            if (yield from scanner.sees(self._framing.closers)):
                scanner.seek(start)
                return None
            key_open = yield from scanner.accept(self._key_opens)
            tags, inside = self._spellings.get(key_open, self._usual), scanner.position
            key = (yield from self._read_whole_key(tags)) if key_open else None
            if key is None:
                scanner.seek(inside)
                key = yield from self._find_key(tags, is_opened=bool(key_open))
            if key is None:
                scanner.seek(start)
        return key

    def _read_whole_key(self, tags: Tags) -> Reading[_Key | None]:
        end = yield from self._scanner.until(tags.key_ends, source := Buffer())
        written = self._framing.spell(source.text)
        if not end:
            return _Key(tags.key_closes.without_start(written), tags, is_cut=True)
        if end not in tags.key_closes.strings:
            return None
        name = written if written in self._shape.keys else written.strip(SPACE + "\"'")
        if name not in self._shape.keys and not _PLAIN_KEY.fullmatch(name):
            return None
        return _Key(name, tags, end, is_repaired=name != written or tags is not self._usual)

    def _find_key(self, tags: Tags, is_opened: bool) -> Reading[_Key | None]:
        """An expected key, whatever has become of the tag around it."""
        scanner, framing = self._scanner, self._framing
        yield from framing.skip(scanner, self._key_in, framing.bounds)
        word = yield from scanner.look(WORD)
        if (yield from scanner.sees(framing.bounds)):
            return None
        if found := self._key_in(word):
            name, written = found
        elif is_opened and not tags.is_framed and (glued := self._key_before_value(word)):
            name = written = glued
        else:
            return None
        scanner.skip(written)
        close = yield from self._skip_key_close(tags)
        return _Key(name, tags, close, is_repaired=True) if close or is_opened else None

    def _key_in(self, word: re.Match[str]) -> tuple[str, str] | None:
        """The expected key in which a word ends, and that word. Before `=` it is an attribute."""
        text = word[0]
        if word["next"] == "=" or not text:
            return None
        if text in self._expected:
            return text, text
        fits = [
            key
            for key in self._expected
            if text.endswith(key) and text[: -len(key)][-1:].isalpha()
            if self._framing.has_word(text[: -len(key)])
        ]
        return (fits[0], text) if len(fits) == 1 else None

    def _key_before_value(self, word: re.Match[str]) -> str | None:
        fits = [key for key in self._expected if word[0].startswith(key)]
        return fits[0] if len(fits) == 1 and word["next"] not in ('"', ">") else None

    def _skip_key_close(self, tags: Tags) -> Reading[str]:
        scanner = self._scanner
        rest = (yield from scanner.look(_REST_OF_TAG))[0]
        if _TAG_END.fullmatch(rest):
            scanner.skip(rest)
            return rest
        if remnant := (yield from scanner.accept(tags.key_close_remnants)):
            return remnant
        if tags.value_open and (yield from scanner.accept(_QUOTE)):
            return (yield from scanner.accept(tags.key_close_remnants))
        return (yield from scanner.sees(terminals(tags.value_open)))

    # Values.

    def _read_value(self, key: _Key) -> Reading[bool | None]:
        """Whether a tag ended the value, and not the end of the text. None if it stays open."""
        scanner, tags = self._scanner, key.tags
        if not (yield from self._skip_value_open(tags)):
            return None
        if tags.json_key_close and key.close in tags.key_closes.strings:
            types = ANY_JSON if key.close == tags.json_key_close else ()
        else:
            types = tuple(self._shape.member(key.name).types - {"string"})
        value, has_closer = Value(self._calls, self._framing, types), False
        # Where the key's tag is `<key>`, any closing tag may be the value's own.
        wanted = terminals(*tags.value_ends.strings) if key.is_repaired else tags.value_ends
        while found := (yield from scanner.until(wanted, value)):
            scanner.unread(found)
            if found == tags.key_open:
                ends = (has_code(found) or value.newline) and (yield from self.key_follows())
                # With a closer in it too, the value could end at either.
                if ends and has_closer:
                    value.cut()
                    return None
            else:
                ends = yield from self._skip_closer(key, found)
            if ends:
                if found != tags.value_close:
                    self._calls.note_repair("tag")
                if not tags.is_framed and found in (tags.value_close, "</"):
                    value.keep_newline()
                value.close()
                return True
            scanner.skip(found)
            value.write(found)
            has_closer |= found not in ("</", tags.key_open)
        if not tags.is_framed:
            value.keep_newline()
        if scanner.is_cut or has_closer:
            value.cut()
            return None
        self._calls.note_repair("tag")
        value.close()
        return False

    def _skip_value_open(self, tags: Tags) -> Reading[bool]:
        """Returns False if the text was cut off in it."""
        scanner, opens = self._scanner, 0
        for _ in range(_MOST_REPEATS):
            if tags.value_open and not opens:
                yield from scanner.space()
            if not (found := (yield from scanner.accept(tags.repeats))):
                break
            opens += found == tags.value_open
            if found != tags.value_open or opens > 1:
                self._calls.note_repair("key")
        if tags.value_open and not opens:
            if scanner.ending == "length" and scanner.ends_in(terminals(tags.value_open)):
                return False
            yield from scanner.accept(tags.value_open_remnants)
            self._calls.note_repair("key")
        if (yield from scanner.accept(tags.framed_repeat)):
            self._calls.note_repair("key")
        elif tags.is_framed:
            yield from scanner.accept(_NEWLINE)
        return True

    def key_follows(self, is_opened: bool = True) -> Reading[bool]:
        scanner = self._scanner
        with scanner.looking_ahead():
            yield from scanner.space()
            if is_opened and not (yield from scanner.sees(self._key_opens)):
                return False
            key = yield from self._read_key()
        return bool(key and not key.is_cut and key.name in self._expected)

    def _skip_closer(self, key: _Key, found: str) -> Reading[bool]:
        """Whether the closer that comes next ends the value. The value's own one is consumed."""
        scanner, tags = self._scanner, key.tags
        if found in self._framing.closers.strings:
            return (yield from self._call_ends(tags))
        with scanner.marked() as start:
            closer = (
                found if found == tags.value_close else (yield from scanner.look(CLOSING_TAG))[0]
            )
            scanner.skip(closer)
            if closer == tags.value_close or (key.is_repaired and closer == f"</{key.name}>"):
                ends = yield from self._next_tag_follows(tags)
            else:
                ends = yield from self._is_misspelt_closer(key, closer)
            if not ends:
                scanner.seek(start)
        return ends

    def _is_misspelt_closer(self, key: _Key, tag: str) -> Reading[bool]:
        """From after the tag."""
        scanner = self._scanner
        with scanner.looking_ahead():
            yield from scanner.space()
            is_last = scanner.is_over and not scanner.is_cut
            if not (is_last or (yield from scanner.sees(key.tags.next_tag_starts))):
                return False
        if tag != f"</{key.name}>" and not self._framing.is_closing_tag(tag):
            return False
        return (yield from self.key_follows()) or (yield from self._call_ends(key.tags))

    def _next_tag_follows(self, tags: Tags) -> Reading[bool]:
        """From after a value's own closer. If so, repeats of that closer are consumed."""
        scanner, framing = self._scanner, self._framing
        for repeats in range(_MOST_REPEATS):
            with scanner.looking_ahead():
                space = yield from scanner.space()
                is_repeated = yield from scanner.sees(terminals(tags.value_close))
                ends = not is_repeated and (
                    (yield from scanner.sees(tags.next_tags))
                    or scanner.ends_in(tags.next_tags)
                    or (yield from self.key_follows(is_opened=False))
                    or (yield from self._call_ends(tags))
                    or (yield from scanner.sees(framing.openers))
                )
            if not is_repeated:
                if ends and repeats:
                    self._calls.note_repair("tag")
                return bool(ends)
            scanner.skip(space + tags.value_close)
        return False

    def _call_ends(self, tags: Tags) -> Reading[bool]:
        """Whether only closers follow, none the value's own, and then the end or a new call."""
        scanner, framing = self._scanner, self._framing
        with scanner.looking_ahead():
            for _ in range(_MOST_REPEATS + 1):
                if tags.value_close in (yield from framing.skip_junk(scanner, tags_only=True)):
                    return False
                yield from scanner.space()
                if not (yield from scanner.accept(framing.closers)):
                    break
            return bool((yield from scanner.sees(framing.openers))) or scanner.is_over
