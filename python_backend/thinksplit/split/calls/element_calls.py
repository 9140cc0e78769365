"""The grammar of arguments as nested XML elements: `<a>2</a><b><item>3</item></b>`.

Nothing but the schema tells an empty string from an empty array, or a number from its digits.
"""

import re

from thinksplit.split.calls.call_heads import NameReader
from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.grammar import Grammar
from thinksplit.split.calls.json_text import quoted
from thinksplit.split.calls.schema import Shape
from thinksplit.split.calls.values import Value
from thinksplit.split.lexicon import CODES, Lexicon
from thinksplit.split.scanner import Reading, Scanner, any_of, lookahead, terminals
from thinksplit.split.syntax import ElementSyntax

_KEY = lookahead(rf"(?:[^<>/\n{CODES}][^<>\n{CODES}]*)?")
_ANY_KEY = lookahead(r"/?[\w.-]*")
GUESSED_TYPES = ("null", "boolean", "number")
"""Those that a value may have instead of string, where its schema names none."""
_DEEPEST = 32


class ElementGrammar(Grammar):
    def __init__(
        self, syntax: ElementSyntax, lexicon: Lexicon, outer_closers: tuple[str, ...]
    ) -> None:
        super().__init__(syntax, lexicon, outer_closers)
        self._tag = lexicon.encode_marker(syntax.tag_prefix) + "<"
        starts = any_of([self._tag[:end] for end in range(1, len(self._tag))])
        self._cut_tag = re.compile(rf"{starts}|{re.escape(self._tag)}/?[\w.-]*")
        self._has_prefix = bool(syntax.tag_prefix)
        self._item = syntax.item
        self._name_close = terminals(lexicon.encode_marker(syntax.name_close))
        self._next_tags = terminals(self._tag, *self._framing.bounds.strings)
        self._names = NameReader(syntax, lexicon, self._name_close, self._next_tags)

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        name, id, _ = yield from self._names.read(scanner)
        if not self._may_be_called(calls, name, offered_only):
            return False
        yield from scanner.space()
        if not (yield from scanner.accept(self._name_close)) and (
            self._name_close.strings or not (yield from scanner.sees(self._next_tags))
        ):
            return False
        shape = self.recovery.start_call(scanner, calls, name, id)
        is_whole = yield from self._read_members(scanner, calls, shape, is_array=False, depth=0)
        # Other text may have been meant as arguments, and the call must not run without them.
        yield from scanner.space()
        is_ended = (yield from scanner.sees(self._framing.bounds)) or (
            scanner.is_over and not scanner.is_cut
        )
        if is_whole and is_ended:
            calls.write("}")
        elif scanner.ending == "length" and self._cut_tag.fullmatch(scanner.rest):
            scanner.skip(scanner.rest)
        calls.end(is_whole and bool(is_ended))
        return True

    def _read_members(
        self, scanner: Scanner, calls: CallSink, shape: Shape, is_array: bool, depth: int
    ) -> Reading[bool]:
        """Writes a container but for its last bracket. Returns whether each member was whole."""
        calls.write("[" if is_array else "{")
        comma = ""
        while opening := (yield from self._look_at_opening(scanner)):
            text, key = opening
            if is_array and key != self._item:
                return False
            scanner.skip(text)
            calls.write(comma if is_array else f"{comma}{quoted(key)}: ")
            comma = ", "
            inner = shape.item if is_array else shape.member(key)
            if not (yield from self._read_element(scanner, calls, inner, key, depth + 1)):
                return False
        return True

    def _read_element(
        self, scanner: Scanner, calls: CallSink, shape: Shape, key: str, depth: int
    ) -> Reading[bool]:
        """From after its opening tag. Returns whether it was whole."""
        closer = f"{self._tag}/{key}>"
        may_nest = depth < _DEEPEST and not shape.is_text
        child = (yield from self._look_at_opening(scanner)) if may_nest else None
        if child:
            is_array = child[1] == self._item and shape.allows("array")
        elif shape.types & {"array", "object"} and "string" not in shape.types and may_nest:
            with scanner.looking_ahead():
                yield from scanner.space()
                is_empty = yield from scanner.sees(terminals(closer))
            if not is_empty:
                return (yield from self._read_scalar(scanner, calls, shape, closer))
            is_array = "array" in shape.types
        else:
            return (yield from self._read_scalar(scanner, calls, shape, closer))
        if not (yield from self._read_members(scanner, calls, shape, is_array, depth)):
            return False
        yield from scanner.space()
        if not (yield from scanner.accept(terminals(closer))):
            if not (yield from scanner.sees(self._framing.bounds)):
                return False
            calls.note_repair("tag")
        calls.write("]" if is_array else "}")
        return True

    def _read_scalar(
        self, scanner: Scanner, calls: CallSink, shape: Shape, closer: str
    ) -> Reading[bool]:
        """Text is not escaped, so the closer counts only before another tag or the end."""
        types = tuple(shape.types - {"string"}) if shape.types else GUESSED_TYPES
        value, is_closed = Value(calls, self._framing, types), False
        ends = terminals(closer, self._tag) if self._has_prefix else terminals(closer)
        while not is_closed and (found := (yield from scanner.until(ends, value))):
            if found != closer:
                scanner.unread(found)
                if not (is_closed := (yield from self._skip_wrong_closer(scanner, calls))):
                    scanner.skip(found)
                    value.write(found)
                continue
            with scanner.looking_ahead():
                yield from scanner.space()
                has_next = yield from scanner.sees(self._next_tags)
                is_closed = bool(has_next) or scanner.ends_in(self._next_tags)
            if not is_closed:
                value.write(closer)
        value.keep_newline()
        if is_closed:
            value.close()
        else:
            value.cut()
        return is_closed

    def _skip_wrong_closer(self, scanner: Scanner, calls: CallSink) -> Reading[bool]:
        """Whether a whole tag with the prefix comes next, which no value's text would hold."""
        if not (yield from scanner.sees(self._framing.bounds)):
            with scanner.looking_ahead():
                scanner.skip(self._tag)
                tag = yield from scanner.look(_ANY_KEY)
            if tag["next"] != ">":
                return False
            if tag[0].startswith("/"):
                scanner.skip(f"{self._tag}{tag[0]}>")
        calls.note_repair("tag")
        return True

    def _look_at_opening(self, scanner: Scanner) -> Reading[tuple[str, str] | None]:
        """The text up to the end of an opening tag that comes next, and that tag's name."""
        opening = None
        with scanner.looking_ahead():
            space = yield from scanner.space()
            if (yield from scanner.accept(self._next_tags)) == self._tag:
                key = yield from scanner.look(_KEY)
                if key[0] and key["next"] == ">":
                    opening = f"{space}{self._tag}{key[0]}>", key[0]
        return opening
