"""The two grammars whose arguments are JSON already."""

import re

import msgspec

from thinksplit.split.calls.grammar import CallSink, Grammar, ListGrammar, name_pattern, skip_closer
from thinksplit.split.calls.json_text import copy_container, copy_string, quoted, structure_or
from thinksplit.split.family import JsonSyntax, NamedJsonSyntax
from thinksplit.split.lexicon import CODES, Lexicon, has_code
from thinksplit.split.scanner import Reading, Scanner, terminals
from thinksplit.split.sinks import Buffer, Sink

_QUOTE, _COLON, _COMMA = terminals('"'), terminals(":"), terminals(",")
_OPEN, _CLOSE = terminals("{"), terminals("}")
_SCALAR = re.compile(rf'[^\s,:"{{}}\[\]<{CODES}]*')
_KEY_END = terminals('"', "\n", escape="\\")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_UNQUOTED_KEY = terminals(*(f"{key}:" for key in _ARGUMENT_KEYS))
_CALL_KEYS = ("name", "id", "type", *_ARGUMENT_KEYS)


class JsonGrammar(ListGrammar):
    """`{"name": "add", "arguments": {"a": 2}}`, with its keys in any order."""

    bare_start = "{"

    def __init__(self, syntax: JsonSyntax, lexicon: Lexicon) -> None:
        super().__init__(syntax, lexicon)
        self._markers = terminals(*self.openers, self._call_close, self._close)
        self._structure = structure_or(*self._markers.strings)

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        if not (yield from scanner.accept(_OPEN)):
            return False
        name = ""
        early = Buffer()  # Arguments that come before the name wait for it.
        others: list[str] = []  # Models also write the arguments right beside the name.
        has_arguments, is_whole = False, True
        while is_whole and (key := (yield from self._read_key(scanner, bool(name)))) is not None:
            if key == "name" and not name:
                name = (yield from self._read_string(scanner, is_in_call=False)) or ""
                if not name or (offered_only and calls.schema(name) is None):
                    return False
                scanner.end_capture()
                calls.start(name)
                calls.write(early.text)
            elif key in _ARGUMENT_KEYS and not has_arguments:
                has_arguments = True
                is_whole = yield from self._copy_arguments(scanner, calls if name else early)
            elif offered_only and not name and key not in _CALL_KEYS:
                return False  # An answer in JSON, which should not be kept waiting.
            else:
                is_whole = yield from self._copy_value(scanner, value := Buffer())
                if not has_arguments and key not in _CALL_KEYS:
                    others.append(f"{quoted(key)}: {value.text}")
                elif name and not is_whole and _has_run_on(value.text):
                    scanner.start_capture(value.text)
        if not name:
            return False
        is_closed = is_whole and bool((yield from scanner.accept(_CLOSE)))
        if not has_arguments and others:
            calls.write("{" + ", ".join(others) + ("}" if is_closed else ""))
        elif not has_arguments and (is_closed or not _is_cut(scanner)):
            calls.write("{}")
        calls.end(is_whole and (has_arguments or is_closed))
        return True

    def _read_key(self, scanner: Scanner, is_in_call: bool) -> Reading[str | None]:
        """Models slip on commas and colons, and neither is needed to understand them."""
        yield from scanner.space()
        yield from scanner.accept(_COMMA)
        yield from scanner.space()
        if is_in_call and (unquoted := (yield from scanner.accept(_UNQUOTED_KEY))):
            yield from scanner.space()
            return unquoted.removesuffix(":")
        key = yield from self._read_string(scanner, is_in_call)
        if key is not None:
            yield from scanner.space()
            yield from scanner.accept(_COLON)
            yield from scanner.space()
        return key

    def _read_string(self, scanner: Scanner, is_in_call: bool) -> Reading[str | None]:
        """A key or a name. One that lacks its last quote breaks at the end of its line."""
        if not (yield from scanner.accept(_QUOTE)):
            return None
        end = yield from scanner.until(_KEY_END, inside := Buffer())
        if end == "\n":
            scanner.step_back(end)
        source = '"' + inside.text + end.strip()
        text = self._decode_string(source)
        if text is None and is_in_call and (end or _has_run_on(source)):
            scanner.start_capture(source)
        return text

    def _decode_string(self, source: str) -> str | None:
        try:
            return msgspec.json.decode(self._spell(source), type=str)
        except msgspec.DecodeError:
            return None

    def _copy_value(self, scanner: Scanner, sink: Sink) -> Reading[bool]:
        if (yield from scanner.sees(self._markers)):
            return False
        if (yield from scanner.peek()) in ("{", "["):
            return (yield from copy_container(scanner, sink, self._structure))
        if (yield from scanner.accept(_QUOTE)):
            return (yield from copy_string(scanner, sink))
        sink.write((yield from scanner.take(_SCALAR)))
        return not scanner.is_over

    def _copy_arguments(self, scanner: Scanner, sink: Sink) -> Reading[bool]:
        if (yield from scanner.peek()) == "{":
            return (yield from copy_container(scanner, sink, self._structure))
        is_whole = yield from self._copy_value(scanner, value := Buffer())
        # Models that have seen OpenAI's wire format put the arguments' JSON inside a string.
        inner = self._decode_string(value.text) or ""
        if inner.lstrip().startswith("{"):
            sink.write(inner)
        else:
            sink.write("{}" if is_whole and value.text in ("", '""', "null") else value.text)
        return is_whole


class NamedJsonGrammar(Grammar):
    """`add<separator>{"a": 2}`"""

    def __init__(self, syntax: NamedJsonSyntax, lexicon: Lexicon) -> None:
        super().__init__(syntax, lexicon)
        self._id_prefix = syntax.id_prefix
        self._id_open = terminals(lexicon.encode_marker(syntax.id_open))
        name_close = lexicon.encode_marker(syntax.name_close)
        self._arguments_close = lexicon.encode_marker(syntax.arguments_close)
        # A code fence may open without its language.
        bare_fence = self._arguments_close if name_close.startswith(self._arguments_close) else ""
        self._name_close = terminals(name_close)
        self._bare_fence = terminals(bare_fence)
        self._name = name_pattern(self._id_open, self._name_close)
        self._closers = terminals(self._arguments_close, self._call_close, self._close)
        self._markers = terminals(*self.openers, *self._closers.strings)
        self._structure = structure_or(*self._markers.strings)

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        yield from scanner.space()
        name, id = (yield from scanner.take(self._name)), ""
        ends_in_id = False
        if name and (yield from scanner.accept(self._id_open)):
            id = yield from scanner.take(self._name)
            if ends_in_id := scanner.is_over:
                id = ""
        elif self._id_prefix:
            name, id = re.sub(r":\d+$", "", name.removeprefix(self._id_prefix)), name
        if not name or (offered_only and calls.schema(name) is None):
            return False
        if not (ends_in_id or (yield from self._name_ends(scanner))):
            return False
        scanner.end_capture()
        calls.start(name, id)
        calls.end((yield from self._copy_arguments(scanner, calls)))
        yield from skip_closer(scanner, self._arguments_close)
        return True

    def _name_ends(self, scanner: Scanner) -> Reading[bool]:
        space = yield from scanner.space()
        return bool(
            (yield from scanner.accept(self._name_close))
            or (yield from scanner.peek()) == "{"
            or ("\n" in space and scanner.ends_in(self._name_close))
            or (yield from scanner.accept(self._bare_fence))
            or (yield from scanner.sees(self._closers))
        )

    def _copy_arguments(self, scanner: Scanner, calls: CallSink) -> Reading[bool]:
        yield from scanner.space()
        if _is_cut(scanner):
            return False
        if scanner.is_over or (yield from scanner.sees(self._markers)):
            calls.write("{}")
            return True
        if (yield from scanner.peek()) in ("{", "["):
            return (yield from copy_container(scanner, calls, self._structure))
        scanner.step_back((yield from scanner.until(self._markers, calls)))
        return False


def _has_run_on(unfinished: str) -> bool:
    """Whether a string without its last quote has swallowed text from beyond the call."""
    return "\n" in unfinished or has_code(unfinished)


def _is_cut(scanner: Scanner) -> bool:
    return scanner.is_over and scanner.ending == "length"
