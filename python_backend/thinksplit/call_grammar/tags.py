"""Rules for arguments that are raw values between tags: `<parameter=a>2</parameter>`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from thinksplit.call_grammar.arguments import BARE_KEY, ArgumentRules, is_words
from thinksplit.call_grammar.lark import GAP, Rules, quoted
from thinksplit.call_grammar.literals import JsonRules
from thinksplit.call_grammar.raw_values import RawValues
from thinksplit.call_grammar.values import Array, Object, Option, OtherKeys, Text, Value, type_of
from thinksplit.split.calls.schema import Shape
from thinksplit.split.syntax import CDATA_CLOSE, CDATA_OPEN, JSON_TYPES, TagSyntax

_LONGEST_SIGN = len('">')


class TagRules(ArgumentRules):
    def __init__(self, rules: Rules, syntax: TagSyntax, bounds: Sequence[str]) -> None:
        """`bounds` are the markers around calls."""
        super().__init__(rules)
        self._syntax = syntax
        self._key_closes = {it: syntax.key_close_for(it).strip() for it in JSON_TYPES.values()}
        self._key_closes["integer"] = self._key_closes["number"]
        # At the start of a value, the splitter takes these for a tag that the model has doubled.
        doubled = [it for it in self._key_closes.values() if len(it) > _LONGEST_SIGN]
        doubled += syntax.value_open, CDATA_OPEN * syntax.cdata
        markers = (*bounds, syntax.key_open, syntax.value_close)
        self._unspelled = rules.markers.unspelled([*markers, *doubled])
        self._json = JsonRules(rules, rules.markers.unspelled(markers))
        self._json.unenforced = self.unenforced
        self._newline = "\n" * syntax.value_newlines
        self._closer = self._newline + syntax.value_close.strip()

    def arguments(self, value: Value, shape: Shape) -> str:
        members = self._any_of([self._tagged(each, shape) for each in self._objects(value)])
        return f"{GAP} {members} {GAP}"

    def _tagged(self, found: Object, shape: Shape) -> str | None:
        key_open = self._rules.markers.exactly(self._syntax.key_open.lstrip())

        def declared(key: str, value: Value) -> str | None:
            if not self._is_readable(key):
                self.unenforced.append(value.path)
                return None
            return f"{key_open} {quoted(key)} {self._after_key(value, shape.member(key))}"

        def other(others: OtherKeys) -> str | None:
            if not (key := self._other_key(others, {*found.members, *shape.keys}, BARE_KEY)):
                return None
            value = self._after_key(others.value, shape.other_member)
            return f"{key_open} {self._rules.terminal(key)} {value}"

        return self._members(found, GAP, declared, other)

    def _is_readable(self, key: str) -> bool:
        has_marker = self._unspelled.are_in(key) or any(map(key.count, self._key_closes.values()))
        return is_words(key) or not (has_marker or "\n" in key or not key)

    def _after_key(self, value: Value, shape: Shape) -> str:
        if not (choices := list(self._choices(value.path, value.options, shape))):
            self.unenforced.append(value.path)
            choices = list(self._choices("", [Text()], Shape.of({})))
        return self._rules.one_of(choices)

    def _choices(self, path: str, options: Sequence[Option], shape: Shape) -> Iterator[str]:
        """Some syntaxes say the value's type in its key's tag, and then no schema is needed."""
        markers, syntax = self._rules.markers, self._syntax
        says_type = len(set(self._key_closes.values())) > 1
        key_close_of = partial(_key_close_of, self._key_closes)
        for key_close, group in groupby(sorted(options, key=key_close_of), key_close_of):
            alike = list(group)
            types = set(map(type_of, alike)) if says_type else shape.types
            if values := self._values(path, RawValues(self._rules, self._unspelled, alike, types)):
                value_open = syntax.value_open.strip()
                opener = markers.exactly(key_close), GAP * bool(value_open)
                yield f"{' '.join(opener)} {markers.exactly(value_open + self._newline)} {values}"

    def _values(self, path: str, raw: RawValues) -> str | None:
        markers = self._rules.markers
        choices = raw.strings(self._closer) + raw.other_scalars(self._closer)
        if self._syntax.cdata and not self._newline:
            sections = raw.strings(CDATA_CLOSE + self._closer)
            choices += [f"{markers.exactly(CDATA_OPEN)} {each}" for each in sections]
        if containers := [each for each in raw.options if isinstance(each, Array | Object)]:
            json = self._json.value(Value(path, [*containers]))
            choices.append(f"{json} {markers.exactly(self._closer)}")
        return self._rules.one_of(choices) if choices else None


def _key_close_of(key_closes: dict[str, str], option: Option) -> str:
    return key_closes[type_of(option)]
