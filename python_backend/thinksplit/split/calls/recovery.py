"""Reading a call whose framing is damaged, by the names and keys of the offered tools.

Every grammar reads the heads of its own well-formed calls, and comes here with anything else.
"""

from collections.abc import Iterable
from enum import Enum
from functools import cached_property

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.framing import WORD, Framing
from thinksplit.split.calls.json_text import copy_string, decode_string, is_json, scalar
from thinksplit.split.calls.keys import read_key
from thinksplit.split.calls.literals import LiteralReader, translate_literal
from thinksplit.split.calls.names import Names
from thinksplit.split.calls.schema import Shape
from thinksplit.split.calls.tag_keys import TagKeys
from thinksplit.split.calls.tag_spelling import Tags
from thinksplit.split.calls.tags import TagReader
from thinksplit.split.lexicon import Lexicon
from thinksplit.split.scanner import Reading, Scanner, Terminals, lookahead, terminals
from thinksplit.split.sinks import Buffer
from thinksplit.split.syntax import TagSyntax

_ESCAPED_OBJECT = lookahead(r"(?:\{ *)?")


class Arguments(Enum):
    """How a call's arguments start."""

    NONE = ""
    BRACE = "{"
    PARENTHESIS = "("
    TAGS = "<"
    STRING = '"'
    """JSON inside a string, as in OpenAI's wire format."""
    KEY_AND_COLON = ":"
    """As in JSON, but without the opening brace."""
    KEY_AND_EQUALS = "="
    """As in Python, but without the opening parenthesis."""


class Recovery:
    def __init__(
        self,
        lexicon: Lexicon,
        framing: Framing,
        own_tags: Iterable[TagSyntax] = (),
        id_prefix: str = "",
    ) -> None:
        self.framing = framing
        self._names = Names(framing, id_prefix)
        self._own_tags = [Tags.of(syntax, lexicon, framing) for syntax in own_tags]
        self._encode = lexicon.encode_marker

    @cached_property
    def _tags(self) -> dict[str, Tags]:
        """The syntax's own, and those that models of any family slip into."""
        framing = self.framing
        key_open, key_close, value_open, value_close = map(
            self._encode, ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>")
        )
        known = [
            Tags(framing, "<parameter=", ">", "</parameter>", is_framed=True),
            Tags(framing, '<parameter name="', '">', "</parameter>"),
            Tags(framing, key_open, key_close, value_close, value_open),
        ]
        spellings = {tags.key_open: tags for tags in self._own_tags}
        return spellings | {tags.key_open: tags for tags in known if tags.key_open not in spellings}

    @cached_property
    def _stops_after_name(self) -> Terminals:
        # A fence is left out, because it may also open the arguments.
        bounds = (text for text in self.framing.bounds.strings if text.strip("`"))
        return terminals("{", "(", "}", *self._tags, *bounds)

    def start_call(
        self, scanner: Scanner, calls: CallSink, written: str, id: str = "", is_exact: bool = False
    ) -> Shape:
        """Start a call under the offered name that was meant, and return its parameters' shape."""
        name, shape = written, calls.shape(written)
        if shape is None and not is_exact:
            name = self._names.resolve(written, calls, may_be_id=not id)
            shape = calls.shape(name)
        scanner.drop_capture()
        calls.name = name
        calls.start(name, id)
        if name != written:
            calls.note_repair("name")
        return shape or Shape.of({})

    def read_call(self, scanner: Scanner, calls: CallSink) -> Reading[bool]:
        """Whether an offered name and its arguments follow. If not, nothing is consumed."""
        with scanner.marked() as start:
            before, name = yield from self._find_name(scanner, calls)
            shape, arguments = calls.shape(name) or Shape.of({}), None
            if name:
                arguments = yield from self._find_arguments(scanner, calls, name, shape)
            if arguments is None or (yield from self._is_prose(scanner, shape, arguments)):
                scanner.seek(start)
                return False
        self.start_call(scanner, calls, name)
        calls.note_repair("head")
        calls.end((yield from self.read_arguments(scanner, calls, shape, arguments, "{" in before)))
        return True

    def _find_name(self, scanner: Scanner, calls: CallSink) -> Reading[tuple[str, str]]:
        """Consume framing, and an offered name if one follows. Returns both."""
        closers = self.framing.closers
        before = yield from self.framing.skip(
            scanner, lambda word: self._names.find_in(word[0], calls), closers
        )
        found = self._names.find_in((yield from scanner.look(WORD))[0], calls)
        if not found or (yield from scanner.sees(closers)):
            return before, ""
        name, written = found
        scanner.skip(written)
        return before, name

    def _is_prose(self, scanner: Scanner, shape: Shape, arguments: Arguments) -> Reading[bool]:
        """Whether a bracket holds bare words, as in `After <tool_call>, write (as JSON)`."""
        if arguments not in (Arguments.BRACE, Arguments.PARENTHESIS):
            return False
        with scanner.looking_ahead():
            scanner.skip(arguments.value)
            yield from scanner.space()
            word = (yield from scanner.look(WORD))[0]
            key = yield from read_key(scanner, self.framing, shape.keys)
        if key and (key.name in shape.keys or (key.has_colon and key.is_word_like)):
            return False
        return bool(word) and not scalar(word)

    def is_glued(self, written: str, calls: CallSink) -> bool:
        """Whether a word is an offered name with a key after it, whose bracket is missing."""
        found = self._names.find_in(written, calls)
        return found is not None and found[1] != written and written.endswith(":")

    def find_other_arguments(
        self, scanner: Scanner, calls: CallSink, shape: Shape
    ) -> Reading[Arguments | None]:
        """For a call that has started, and does not go on as its grammar says."""
        start = scanner.position
        arguments = yield from self._find_arguments(scanner, calls, calls.name, shape)
        if arguments is not None and scanner.position > start:
            calls.note_repair("head")
        elif arguments not in (None, Arguments.NONE):
            calls.note_repair("syntax")
        return arguments

    def _find_arguments(
        self, scanner: Scanner, calls: CallSink, name: str, shape: Shape
    ) -> Reading[Arguments | None]:
        """Skip the framing after a name. Other text gives None, and then nothing is consumed."""
        framing = self.framing
        with scanner.marked() as start:
            skipped, stop = yield from self._skip_after_name(scanner, shape)
            if stop in framing.openers.strings and shape.keys and "`" not in skipped:
                end = scanner.position
                if (yield from self._find_name(scanner, calls))[1] == name:  # The head is doubled.
                    skipped, stop = yield from self._skip_after_name(scanner, shape)
                else:
                    scanner.seek(end)
            if skipped.endswith('"') and (yield from scanner.look(_ESCAPED_OBJECT))["next"] == "\\":
                scanner.unread('"')
                return Arguments.STRING
            if stop in ("{", "("):
                return Arguments(stop)
            if stop in self._tags:
                return Arguments.TAGS
            if stop or (scanner.is_over and not scanner.is_cut and skipped.strip()):
                # Without a closer after it, a fence may well end an example.
                if "`" in skipped and stop not in ("}", *framing.closers.strings):
                    scanner.seek(start)
                    return None
                return Arguments.NONE
            scanner.unread(skipped[len(skipped.rstrip("\"'")) :])  # They may be a key's quotes.
            with scanner.looking_ahead():
                key = yield from read_key(scanner, framing, shape.keys)
            if key and key.has_colon and key.name in shape.keys:
                return Arguments.KEY_AND_EQUALS if "=" in key.colon else Arguments.KEY_AND_COLON
            scanner.seek(start)
            keys = TagKeys(scanner, framing, self._tags, shape)
            return Arguments.TAGS if (yield from keys.expected_follows(is_opened=False)) else None

    def _skip_after_name(self, scanner: Scanner, shape: Shape) -> Reading[tuple[str, str]]:
        """Returns the framing that was consumed, and the bracket or the marker that comes next."""
        stops = self._stops_after_name
        skipped = yield from self.framing.skip(
            scanner, lambda word: word[0].partition(":")[0] in shape.keys, stops
        )
        return skipped, (yield from scanner.sees(stops))

    def read_arguments(
        self,
        scanner: Scanner,
        calls: CallSink,
        shape: Shape,
        arguments: Arguments,
        is_enveloped: bool = False,
    ) -> Reading[bool]:
        """Returns whether they were whole."""
        match arguments:
            case Arguments.NONE:
                return _no_arguments(calls)
            case Arguments.STRING:
                return self._read_string(scanner, calls, shape)
            case Arguments.TAGS:
                keys = TagKeys(scanner, self.framing, self._tags, shape)
                return TagReader(scanner, calls, self.framing, keys).read()
            case Arguments.BRACE | Arguments.PARENTHESIS:
                scanner.skip(bracket := arguments.value)
            case _:
                bracket = "(" if arguments is Arguments.KEY_AND_EQUALS else "{"
                calls.note_repair("bracket")
        framing = self.framing
        as_json = bracket == "{" and not framing.raw_quote
        reader = LiteralReader(scanner, calls, calls.note_repair, framing, calls.offers, as_json)
        return reader.read_arguments(bracket, shape, is_enveloped)

    def _read_string(self, scanner: Scanner, calls: CallSink, shape: Shape) -> Reading[bool]:
        scanner.skip('"')
        yield from copy_string(scanner, source := Buffer())
        if text := decode_string(self.framing.spell(source.text)):
            self.rewrite_arguments(text, calls, shape)
        else:
            calls.write(source.text)
        return bool(text)

    def rewrite_arguments(self, text: str, calls: CallSink, shape: Shape) -> None:
        """Write arguments that had to be read whole first, repaired if they need and allow that."""
        if not is_json(text := self.framing.spell(text)) and text.lstrip().startswith("{"):
            json, repairs = translate_literal(text, self.framing, shape, is_json=True)
            for repair in repairs if json else ():
                calls.note_repair(repair)
            text = json or text
        calls.write(text)


def _no_arguments(calls: CallSink) -> Reading[bool]:
    calls.write("{}")
    yield from ()
    return True
