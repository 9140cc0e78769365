"""The grammar of raw values between tags: `<function=add><parameter=a>2</parameter></function>`.

Values are not escaped, so any tag can occur inside one. Only what follows it tells.
"""

from thinksplit.split.calls.grammar import CallSink, Grammar, name_pattern
from thinksplit.split.calls.json_text import copy_container, quoted, structure_or
from thinksplit.split.calls.schema import Schema, Types, parameter_types
from thinksplit.split.calls.values import ANY_JSON, Value
from thinksplit.split.family import TagSyntax
from thinksplit.split.lexicon import Lexicon
from thinksplit.split.scanner import Reading, Scanner, terminals
from thinksplit.split.sinks import Buffer

_NEWLINE = terminals("\n")


class TagGrammar(Grammar):
    def __init__(self, syntax: TagSyntax, lexicon: Lexicon) -> None:
        super().__init__(syntax, lexicon)
        encode = lexicon.encode_marker
        self._is_framed = syntax.value_newlines
        self._name_close = terminals(encode(syntax.name_close))
        self._key_open = encode(syntax.key_open)
        self._json_key_close = encode(syntax.json_key_close)
        self._value_open = terminals(encode(syntax.value_open))
        self._value_close = encode(syntax.value_close)
        self._closers = (self._value_close, self._call_close, self._close)
        self._key_closes = terminals(encode(syntax.key_close), self._json_key_close)
        self._key_ends = terminals(*self._key_closes.strings, "\n", *self._closers)
        self._next_tags = terminals(self._key_open, self._call_close)
        self._name = name_pattern(self._name_close, self._next_tags)
        self._structure = structure_or(*self.openers, self._call_close, self._close)

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        yield from scanner.space()
        name = yield from scanner.take(self._name)
        schema = calls.schema(name)
        if not name or (offered_only and schema is None):
            return False
        if not (yield from self._name_ends(scanner, is_offered=schema is not None)):
            return False
        scanner.end_capture()
        calls.start(name)
        yield from scanner.space()
        if (yield from scanner.peek()) == "{":  # Models slip into JSON between the call's tags.
            calls.end((yield from copy_container(scanner, calls, self._structure)))
        else:
            calls.end((yield from self._read_arguments(scanner, calls, schema or {})))
        return True

    def _name_ends(self, scanner: Scanner, is_offered: bool) -> Reading[bool]:
        space = yield from scanner.space()
        if self._name_close.strings:
            return bool((yield from scanner.accept(self._name_close)))
        # GLM's name ends at the next tag. Without one, it may be the first word of a sentence.
        if (yield from scanner.sees(self._next_tags)):
            return True
        is_whole = bool(space or scanner.rest) or scanner.ending == "stop"
        return is_offered and is_whole and scanner.ends_in(self._next_tags)

    def _read_arguments(self, scanner: Scanner, calls: CallSink, schema: Schema) -> Reading[bool]:
        before_key, is_closed = "{", True
        while (tag := (yield from scanner.accept(self._next_tags))) == self._key_open:
            scanner.start_capture(tag)
            key_close = yield from scanner.until(self._key_ends, source := Buffer())
            key = self._spell(source.text)
            if not key_close:
                scanner.end_capture()
                calls.write(before_key + quoted(self._key_closes.without_start(key))[:-1])
                return False
            if key_close not in self._key_closes.strings:
                scanner.step_back(key_close)
                return False
            scanner.end_capture()
            calls.write(f"{before_key}{quoted(key)}: ")
            before_key = ", "
            if self._json_key_close:
                types = ANY_JSON if key_close == self._json_key_close else ()
            else:
                types = parameter_types(schema, key)
            is_closed = yield from self._read_value(scanner, calls, types)
            yield from scanner.space()
        scanner.step_back(tag)
        if not tag and scanner.ends_in(self._next_tags) and scanner.ending == "length":
            return False
        calls.write("{}" if before_key == "{" else "}")
        return is_closed

    def _read_value(self, scanner: Scanner, calls: CallSink, types: Types) -> Reading[bool]:
        """Whether a tag ended the value, and not the end of the text."""
        if self._value_open.strings:
            yield from scanner.space()
            found = yield from scanner.accept(self._value_open)
            if not found and scanner.ends_in(self._value_open) and scanner.ending == "length":
                return False
        if self._is_framed:
            yield from scanner.accept(_NEWLINE)
        value = Value(calls, self._spell, types, self._is_framed)
        while closer := (yield from scanner.until(terminals(*self._closers), value)):
            if (yield from self._value_ends(scanner, closer, value)):
                value.close()
                return True
        if scanner.ending == "stop":
            value.close()
        else:
            value.cut()
        return False

    def _value_ends(self, scanner: Scanner, closer: str, value: Value) -> Reading[bool]:
        """Look past a closer. If it proves to be data, give it to the value."""
        tags = closer + (yield from scanner.space())
        own = ""
        if closer == self._value_close:
            if (yield from scanner.sees(self._next_tags)) or scanner.ends_in(self._next_tags):
                return True
            own = tags
        # Where a closer is missing, the later ones count if the turn or a new call follows them.
        for later in self._closers[self._closers.index(closer) + 1 :]:
            if later and (yield from scanner.accept(terminals(later))):
                tags += later + (yield from scanner.space())
        if tags != own and (scanner.is_over or (yield from scanner.sees(terminals(*self.openers)))):
            scanner.unread(tags.removeprefix(own))
            return True
        value.write(tags)
        return False
