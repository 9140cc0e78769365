"""The grammar of a call that is one JSON object: `{"name": "add", "arguments": {"a": 2}}`."""

import re

from thinksplit.split.calls.bounds import GAP, NEXT_JSON_ITEM
from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.grammar import ListGrammar
from thinksplit.split.calls.json_text import (
    copy_container,
    copy_string,
    decode_string,
    is_json,
    quoted,
)
from thinksplit.split.calls.keys import Key, read_key
from thinksplit.split.calls.recovery import Arguments
from thinksplit.split.calls.schema import Shape
from thinksplit.split.lexicon import CODES, Lexicon, has_code
from thinksplit.split.scanner import Reading, Scanner, terminals
from thinksplit.split.sinks import Buffer
from thinksplit.split.syntax import JsonSyntax

_QUOTE, _OPEN = terminals('"'), terminals("{")
_BARE_VALUE = re.compile(rf'[^\s,:"{{}}\[\]<{CODES}]*')
_COLONS = re.compile(r"[\s:]*")
_CUT_KEY = re.compile(r'[\s,]*(?:"\w*"?\s*)?')
_NAME_END = terminals('"', "\n", skip=r"\\.", waits=("\\",))


class JsonGrammar(ListGrammar):
    """The keys may come in any order."""

    bare_starts = ("{", "[")

    def __init__(
        self, syntax: JsonSyntax, lexicon: Lexicon, outer_closers: tuple[str, ...]
    ) -> None:
        super().__init__(syntax, lexicon, outer_closers)
        self._name_keys = (syntax.name_key, "name")
        self._argument_keys = (syntax.arguments_key, "arguments", "parameters", "args")
        self._call_keys = (
            *self._name_keys,
            syntax.id_key or "id",
            "id",
            "type",
            *self._argument_keys,
        )

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        yield from scanner.space()
        if not (yield from scanner.accept(_OPEN)):
            return False
        early = ""  # Arguments that come before the name wait for it.
        others: list[str] = []  # Models also write the arguments right beside the name.
        is_sound = True
        while key := (yield from self._read_key(scanner, is_first=not (early or others))):
            is_sound &= key.is_sound
            if key.name in self._name_keys:
                break
            if offered_only and key.name not in self._call_keys:
                return False  # An answer in JSON, which should not be kept waiting.
            is_whole, value = yield from self._read_value(scanner)
            if not is_whole:
                return False
            if key.name in self._argument_keys and not early:
                early = self._as_arguments(value)
            elif key.name not in self._call_keys:
                others.append(f"{quoted(key.name)}: {value}")
        name = (yield from self._read_name(scanner)) if key else ""
        if not self._may_be_called(calls, name, offered_only):
            if name and (yield from scanner.look(NEXT_JSON_ITEM))["key"] in self._argument_keys:
                calls.note_text("unknown_name")
            return False
        if (
            offered_only
            and not early
            and (yield from self._foreign_key_follows(scanner, calls, name))
        ):
            return False
        shape = self.recovery.start_call(scanner, calls, name)
        if not is_sound:
            calls.note_repair("head")
        if early:
            self.recovery.rewrite_arguments(early, calls, shape)
        calls.end((yield from self._read_after_name(scanner, calls, shape, bool(early), others)))
        return True

    def _read_after_name(
        self,
        scanner: Scanner,
        calls: CallSink,
        shape: Shape,
        has_arguments: bool,
        others: list[str],
    ) -> Reading[bool]:
        """Returns whether the call is complete."""
        is_whole = True
        if not has_arguments and (yield from self._skip_early_brace(scanner)):
            calls.note_repair("bracket")
        while is_whole and (key := (yield from self._read_key(scanner, is_first=False))):
            if not key.is_sound:
                calls.note_repair("head")
            if not has_arguments and (yield from self._holds_arguments(scanner, key, shape)):
                if key.name not in self._argument_keys:
                    calls.note_repair("head")
                has_arguments = True
                is_whole = yield from self._read_arguments(scanner, calls, shape)
                continue
            is_whole, value = yield from self._read_value(scanner)
            if not has_arguments and (key.name not in self._call_keys or key.name in shape.keys):
                others.append(f"{quoted(key.name)}: {value}")
            elif not is_whole and ("\n" in value or has_code(value)):
                scanner.start_capture(value)  # The string has swallowed text beyond the call.
        if is_whole and not (has_arguments or others or (yield from _closes(scanner))):
            if scanner.ending == "length" and _CUT_KEY.fullmatch(scanner.rest):
                scanner.skip(scanner.rest)
                return False
            arguments = yield from self.recovery.find_other_arguments(scanner, calls, shape)
            if arguments is None and shape.keys:
                return False
            has_arguments = True
            is_whole = yield from self.recovery.read_arguments(
                scanner, calls, shape, arguments or Arguments.NONE, is_enveloped=True
            )
        is_closed = yield from _skip_last_brace(scanner, calls, is_due=is_whole and has_arguments)
        if not has_arguments and others:
            text = "{" + ", ".join(others)
            if is_closed and is_whole:
                self.recovery.rewrite_arguments(text + "}", calls, shape)
            else:
                calls.write(text)
            calls.note_repair("syntax")
        elif not has_arguments and (is_whole or not (scanner.is_cut or shape.keys)):
            calls.write("{}")
        return is_whole and (has_arguments or is_closed)

    def _read_key(self, scanner: Scanner, is_first: bool) -> Reading[Key | None]:
        """Consumes nothing if no key comes next."""
        item = yield from scanner.look(NEXT_JSON_ITEM)
        if item["end"] and item["next"] == ":":
            scanner.skip(item[0])
            colon = yield from scanner.take(_COLONS)
            is_sound = colon.count(":") == 1 and (is_first or bool(item["comma"]))
            return Key(item["key"], '"', colon, is_sound)
        if item["next"] == "}" and item["key"] is None:
            return None
        with scanner.marked() as start:
            yield from scanner.take(GAP)
            key = yield from read_key(scanner, self._framing, self._call_keys)
            if key and not key.is_cut and (key.source or key.name in self._call_keys):
                return key._replace(is_sound=False)
            scanner.seek(start)
        return None

    def _read_name(self, scanner: Scanner) -> Reading[str]:
        """One that lacks its last quote breaks at the end of its line."""
        if not (yield from scanner.accept(_QUOTE)):
            return ""
        end = yield from scanner.until(_NAME_END, inside := Buffer())
        if end != '"':
            scanner.unread(end)
            return ""
        return self._decode_string(f'"{inside.text}"')

    def _decode_string(self, source: str) -> str:
        return decode_string(self._framing.spell(source)) or ""

    def _read_value(self, scanner: Scanner) -> Reading[tuple[bool, str]]:
        """Returns whether it was whole, and its text."""
        value = Buffer()
        if (yield from scanner.sees(self._framing.bounds)):
            is_whole = False
        elif (yield from scanner.peek()) in ("{", "["):
            is_whole = yield from copy_container(scanner, value, self._framing.structure)
        elif (yield from scanner.accept(_QUOTE)):
            is_whole = yield from copy_string(scanner, value)
        else:
            value.write((yield from scanner.take(_BARE_VALUE)))
            is_whole = not scanner.is_over
        return is_whole, value.text

    def _read_arguments(self, scanner: Scanner, calls: CallSink, shape: Shape) -> Reading[bool]:
        arguments = Arguments.BRACE
        if (yield from scanner.peek()) != "{":
            with scanner.marked() as start:
                is_whole, value = yield from self._read_value(scanner)
                # A string may also be the first key, or `"{"` where no quote is escaped.
                following = yield from scanner.peek()
                goes_on = following == ":" or following.isalnum() or value == '"{"'
                if is_whole and not goes_on and is_json(self._framing.spell(value)):
                    self.recovery.rewrite_arguments(self._as_arguments(value), calls, shape)
                    return True
                end = scanner.position
                scanner.seek(start)
                found = yield from self.recovery.find_other_arguments(scanner, calls, shape)
                if found is None:
                    scanner.seek(end)
                    calls.write(value.removesuffix('"'))  # A lone string would be valid JSON.
                    return False
                arguments = found
        return (yield from self.recovery.read_arguments(scanner, calls, shape, arguments, True))

    def _as_arguments(self, value: str) -> str:
        # Models that have seen OpenAI's wire format put the arguments' JSON inside a string.
        inner = self._decode_string(value)
        if inner.lstrip().startswith("{"):
            return inner
        return "{}" if value in ("", '""', "null") else value

    def _holds_arguments(self, scanner: Scanner, key: Key, shape: Shape) -> Reading[bool]:
        if key.name in self._argument_keys:
            return True
        return _is_like_arguments(key.name, shape) and (yield from scanner.peek()) == "{"

    def _foreign_key_follows(self, scanner: Scanner, calls: CallSink, name: str) -> Reading[bool]:
        """An answer in JSON can have a tool's name too, as in `{"name": "run", "miles": 3}`."""
        item = yield from scanner.look(NEXT_JSON_ITEM)
        key, shape = item["key"], calls.shape(name)
        if not shape or item["next"] != ":" or key is None or key in self._call_keys:
            return False
        return not (key in shape.keys or _is_like_arguments(key, shape))

    def _skip_early_brace(self, scanner: Scanner) -> Reading[bool]:
        """As in `{"name": "add"}, "arguments": {"a": 2}}`."""
        if (yield from scanner.peek()) != "}":
            return False
        with scanner.marked() as start:
            scanner.skip("}")
            is_early = (yield from scanner.look(NEXT_JSON_ITEM))["key"] in self._argument_keys
            if not is_early:
                scanner.seek(start)
        return is_early


class NameAsKeyGrammar(JsonGrammar):
    """`{"add": {"a": 2}}`. A model may slip into the usual shape, which is read too."""

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        yield from scanner.space()
        with scanner.marked() as start:
            is_open = yield from scanner.accept(_OPEN)
            key = (yield from self._read_key(scanner, is_first=True)) if is_open else None
            name = key.name if key and (yield from scanner.peek()) == "{" else ""
            if name in self._call_keys and not calls.offers(name):
                name = ""
            if not name:
                scanner.seek(start)
        if not name:
            return (yield from super()._read_call(scanner, calls, offered_only))
        if not self._may_be_called(calls, name, offered_only):
            return False
        shape = self.recovery.start_call(scanner, calls, name)
        is_whole = yield from self._read_arguments(scanner, calls, shape)
        yield from _skip_last_brace(scanner, calls, is_due=is_whole)
        calls.end(is_whole)
        return True


def _is_like_arguments(key: str, shape: Shape) -> bool:
    return (key == "input" or key.startswith(("arg", "param"))) and key not in shape.keys


def _skip_last_brace(scanner: Scanner, calls: CallSink, is_due: bool) -> Reading[bool]:
    """Whether the call's own closing brace came. If it is due and missing, that is a repair."""
    if is_closed := (yield from _closes(scanner)):
        yield from scanner.take(GAP)
        scanner.skip("}")
    elif is_due and scanner.ending != "length":
        calls.note_repair("bracket")
    return is_closed


def _closes(scanner: Scanner) -> Reading[bool]:
    item = yield from scanner.look(NEXT_JSON_ITEM)
    return item["next"] == "}" and item["key"] is None
