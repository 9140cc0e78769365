"""Reading arguments that are raw values between tags: `<parameter=a>2</parameter>`.

Values are not escaped, so any tag can occur inside one. Only what follows it tells.
"""

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.framing import CLOSING_TAG, Framing
from thinksplit.split.calls.json_text import quoted
from thinksplit.split.calls.tag_keys import TagKey, TagKeys
from thinksplit.split.calls.tag_spelling import Tags
from thinksplit.split.calls.values import ANY_JSON, Value
from thinksplit.split.lexicon import has_code
from thinksplit.split.scanner import Reading, Scanner, lookahead, terminals

_NEWLINE = terminals("\n")
_OPENING_TAG = lookahead(r"(?:<\w*)?")
_SLOPPY_END = lookahead(r"(?:=(?P<key>\w*))? *>*")
_MOST_REPEATS = 3


class TagReader:
    """Reads the arguments of one call."""

    def __init__(self, scanner: Scanner, calls: CallSink, framing: Framing, keys: TagKeys) -> None:
        self._scanner = scanner
        self._calls = calls
        self._framing = framing
        self._keys = keys

    def read(self) -> Reading[bool]:
        """Returns whether every value was closed."""
        calls = self._calls
        before_key, is_closed = "{", True
        while key := (yield from self._keys.read()):
            if key.is_cut:
                calls.write(before_key + quoted(key.name)[:-1])
                return False
            calls.write(f"{before_key}{quoted(key.name)}: ")
            before_key = ", "
            self._keys.used[key.name] = None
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
            is_cut = scanner.ending == "length" and scanner.ends_in(self._keys.usual.next_tags)
            # Other text may have been meant as arguments, and the call must not run without them.
            is_over = scanner.is_over or scanner.ends_in(self._keys.usual.next_tags)
            has_key = bool((yield from scanner.sees(self._keys.opens)))
        if is_over and not has_key:
            yield from scanner.space()
            scanner.ends_in(self._keys.usual.next_tags)
        return not is_cut and (is_over or (is_empty and not has_key and not self._keys.shape.keys))

    def _read_value(self, key: TagKey) -> Reading[bool | None]:
        """Whether a tag ended the value, and not the end of the text. None if it stays open."""
        scanner, tags = self._scanner, key.tags
        is_framed = tags.is_framed or self._keys.usual.is_framed
        if not (yield from self._skip_value_open(key, is_framed)):
            return None
        if tags.json_key_closes and key.close in tags.key_closes.strings:
            types = ANY_JSON if key.close in tags.json_key_closes else ()
        else:
            types = tuple(self._keys.shape.member(key.name).types - {"string"})
        value, has_closer = Value(self._calls, self._framing, types), False
        if tags.cdata_open and (yield from scanner.accept(terminals(tags.cdata_open))):
            return (yield from self._read_cdata(tags, value))
        # Where the key's tag is `<key>`, any closing tag may be the value's own.
        wanted = terminals(*tags.value_ends.strings) if key.is_repaired else tags.value_ends
        # A value may be markup, and then a closer can be that of one of its own elements.
        root, open_elements = (yield from scanner.look(_OPENING_TAG))[0][1:], 0
        while found := (yield from scanner.until(wanted, value)):
            scanner.unread(found)
            if found == tags.key_open:
                ends = (has_code(found) or value.newline) and (
                    yield from self._keys.expected_follows()
                )
            elif found == tags.value_close and open_elements:
                ends = yield from self._skip_strict_closer(tags)
            else:
                ends = yield from self._skip_closer(key, found, root)
            # With its own closer in it too, the value could end at either tag.
            if ends and has_closer and found != tags.value_close:
                value.cut()
                return None
            if ends:
                if found != tags.value_close:
                    self._calls.note_repair("tag")
                if not is_framed and found in (tags.value_close, "</"):
                    value.keep_newline()
                value.close()
                return True
            scanner.skip(found)
            value.write(found)
            has_closer |= found not in ("</", tags.key_open, tags.element)
            if found in (tags.element, tags.key_open):
                open_elements += 1
            elif found == tags.value_close and open_elements:
                open_elements -= 1
        if not is_framed:
            value.keep_newline()
        if scanner.is_cut or has_closer:
            value.cut()
            return None
        self._calls.note_repair("tag")
        value.close()
        return False

    def _read_cdata(self, tags: Tags, value: Value) -> Reading[bool | None]:
        """Templates do not escape the section's closer, so it counts only before another tag."""
        scanner = self._scanner
        while (yield from scanner.until(terminals(tags.cdata_close), value)):
            if (yield from scanner.accept(terminals(tags.cdata_open))):
                continue  # This is how XML writes a closer inside a section: it starts another.
            space = yield from scanner.space()
            is_closed = bool((yield from scanner.accept(terminals(tags.value_close))))
            is_over = scanner.ending == "stop" and scanner.is_over
            if is_closed or is_over or (yield from scanner.sees(tags.next_tags)):
                if not is_closed:
                    self._calls.note_repair("tag")
                value.keep_newline()
                value.close()
                return is_closed or not is_over
            value.write(tags.cdata_close + space)
        value.keep_newline()
        value.cut()
        return None

    def _skip_value_open(self, key: TagKey, is_framed: bool) -> Reading[bool]:
        """Returns False if the text was cut off in it."""
        scanner, tags, opens = self._scanner, key.tags, 0
        if (yield from self._keys.skip_repeat(key)):
            self._calls.note_repair("key")
        for _ in range(_MOST_REPEATS):
            if tags.value_open and not opens:
                yield from scanner.space()
                yield from self._skip_swapped_tag(tags)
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
        elif is_framed:
            yield from scanner.accept(_NEWLINE)
        return True

    def _skip_swapped_tag(self, tags: Tags) -> Reading[None]:
        """A value's closer in place of the key's, or a key's opener in place of the value's."""
        scanner = self._scanner
        found = yield from scanner.sees(terminals(tags.value_close, tags.key_open))
        if found == tags.key_open and not (yield from self._keys.expected_follows()):
            scanner.skip(found)
        elif found == tags.value_close:
            with scanner.marked() as start:
                scanner.skip(found)
                yield from scanner.space()
                if not (yield from scanner.sees(terminals(tags.value_open))):
                    scanner.seek(start)

    def _skip_strict_closer(self, tags: Tags) -> Reading[bool]:
        """Consume the value's closer if it stands as in a well-formed call."""
        scanner = self._scanner
        with scanner.looking_ahead():
            scanner.skip(tags.value_close)
            yield from scanner.space()
            ends = (yield from scanner.sees(tags.next_tags)) or scanner.ends_in(tags.next_tags)
        if ends:
            scanner.skip(tags.value_close)
        return bool(ends)

    def _skip_closer(self, key: TagKey, found: str, root: str) -> Reading[bool]:
        """Whether the closer that comes next ends the value. The value's own one is consumed."""
        scanner, tags = self._scanner, key.tags
        if found in self._framing.closers.strings:
            return (yield from self._only_closers_follow(tags))
        with scanner.marked() as start:
            closer = (yield from scanner.look(CLOSING_TAG))[0] if found == "</" else found
            is_own = closer == tags.value_close or (key.is_repaired and closer == f"</{key.name}>")
            scanner.skip(closer)
            ends = is_own and (yield from self._next_tag_follows(tags))
            if not ends and closer != f"</{root}>":
                scanner.seek(start + len(closer))
                is_named = closer in (found, f"</{key.name}>")
                may_close = is_named or self._framing.is_closing_tag(closer)
                if ends := may_close and (yield from self._is_misspelt_closer(key)):
                    self._calls.note_repair("tag")
            if not ends:
                scanner.seek(start)
        return ends

    def _is_misspelt_closer(self, key: TagKey) -> Reading[bool]:
        """From after the tag's name. The rest of the tag is consumed."""
        scanner, tags = self._scanner, key.tags
        rest = yield from scanner.look(_SLOPPY_END)
        if rest[0].endswith(">") and rest["key"] in (None, key.name):
            scanner.skip(rest[0])
        with scanner.looking_ahead():
            yield from scanner.space()
            is_last = scanner.is_over and not scanner.is_cut
            if not (is_last or (yield from scanner.sees(tags.next_tag_starts))):
                return False
        return (yield from self._keys.expected_follows()) or (
            yield from self._only_closers_follow(tags)
        )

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
                    or (yield from self._keys.expected_follows(is_opened=False))
                    or (yield from self._only_closers_follow(tags))
                    or (yield from scanner.sees(framing.openers))
                )
            if not is_repeated:
                if ends and repeats:
                    self._calls.note_repair("tag")
                return bool(ends)
            scanner.skip(space + tags.value_close)
        return False

    def _only_closers_follow(self, tags: Tags) -> Reading[bool]:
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
