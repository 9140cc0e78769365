"""Rules for arguments that are literals: JSON's, Python's and those with bare keys."""

from collections.abc import Collection
from functools import partial

from thinksplit.call_grammar import lark, probing
from thinksplit.call_grammar.arguments import BARE_KEY, ArgumentRules, is_words
from thinksplit.call_grammar.lark import Rules, Unspelled, quoted
from thinksplit.call_grammar.values import (
    Array,
    Constant,
    Number,
    Object,
    OtherKeys,
    Scalar,
    Text,
    Value,
)
from thinksplit.split.calls.schema import Shape
from thinksplit.split.syntax import write_json

_COMMA, _COLON = "/, ?/", "/: ?/"
_INSIDE_A_JSON_KEY = r'/[^"\\\x00-\x1f\x7f<]*/'


class JsonRules(ArgumentRules):
    def __init__(self, rules: Rules, unspelled: Unspelled) -> None:
        super().__init__(rules)
        self._unspelled = unspelled

    def arguments(self, value: Value, shape: Shape) -> str:
        return self.value(value)

    def value(self, value: Value) -> str:
        return self._rules.recursive((self, value), partial(self._choices, value))

    def _choices(self, value: Value) -> str:
        choices = self._constants([it.value for it in value.options if isinstance(it, Constant)])
        for option in value.options:
            if isinstance(option, Text):
                choices.append(self._string(option, value.path))
            elif isinstance(option, Number):
                choices.append(self._rules.rule(lark.json_number(option)))
            elif isinstance(option, Array) and (items := self._items(option, _COMMA, self.value)):
                choices.append(f'"[" {items} "]"')
        for found in self._objects(value):
            if members := self._keyed(found, _COLON):
                choices.append(f'"{{" {members} "}}"')
        return self._any_of(choices)

    def _keyed(self, found: Object, colon: str, is_bare: bool = False) -> str | None:
        def declared(key: str, value: Value) -> str | None:
            spelled = quoted(key) if is_bare and is_words(key) else self._quoted(key)
            self.unenforced += [] if spelled else [value.path]
            return spelled and f"{spelled} {colon} {self.value(value)}"

        def other(others: OtherKeys) -> str | None:
            key = self._chosen_key(others, found.members, is_bare)
            return key and f"{self._rules.terminal(key)} {colon} {self.value(others.value)}"

        return self._members(found, _COMMA, declared, other)

    def _chosen_key(
        self, others: OtherKeys, declared: Collection[str], is_bare: bool
    ) -> str | None:
        if is_bare:
            return self._other_key(others, declared, BARE_KEY)
        key = self._other_key(others, declared, _INSIDE_A_JSON_KEY)
        return key and rf'"\"" ({key}) "\""'

    def _constants(self, values: list[Scalar]) -> list[str]:
        texts = " | ".join(quoted(self._spelled(value)) for value in values)
        return [self._rules.terminal(texts)] if values else []

    def _spelled(self, value: Scalar) -> str:
        text = write_json(value)
        return f'"{self._unspelled.escape(text[1:-1])}"' if isinstance(value, str) else text

    def _quoted(self, text: str) -> str | None:
        return quoted(self._spelled(text))

    def _string(self, text: Text, path: str) -> str:
        if not probing.matches_anything(rule := lark.json_string(self._unspelled.restrict(text))):
            self.unenforced.append(path)
            rule = lark.json_string(self._unspelled.restrict(Text()))
        return self._rules.rule(rule)


class PythonRules(JsonRules):
    """A string in JSON's spelling is Python's too."""

    def arguments(self, value: Value, shape: Shape) -> str:
        return self._any_of([self._keyed(it, '"="', True) for it in self._objects(value)])

    def _spelled(self, value: Scalar) -> str:
        return str(value) if isinstance(value, bool | None) else super()._spelled(value)


class BareKeyRules(JsonRules):
    def __init__(self, rules: Rules, unspelled: Unspelled, quote: str) -> None:
        super().__init__(rules, unspelled)
        self._quote = quote

    def arguments(self, value: Value, shape: Shape) -> str:
        return self._any_of([self._keyed(it, _COLON) for it in self._objects(value)])

    def _keyed(self, found: Object, colon: str, is_bare: bool = True) -> str | None:
        return super()._keyed(found, colon, is_bare)

    def _constants(self, values: list[Scalar]) -> list[str]:
        texts = [it for it in values if isinstance(it, str) and not self._unspelled.are_in(it)]
        choices = super()._constants([it for it in values if not isinstance(it, str)])
        if texts:
            choices.append(self._between_quotes(" | ".join(map(quoted, texts))))
        return choices

    def _quoted(self, text: str) -> str | None:
        is_readable = "\n" not in text and not self._unspelled.are_in(text)
        return self._between_quotes(quoted(text)) if is_readable else None

    def _string(self, text: Text, path: str) -> str:
        if not probing.matches_anything(body := lark.bare_string(self._unspelled.restrict(text))):
            self.unenforced.append(path)
            body = lark.bare_string(self._unspelled.restrict(Text()))
        return self._between_quotes(body)

    def _between_quotes(self, terminal_body: str) -> str:
        opener = self._rules.markers.exactly(self._quote)
        return f"{opener} {self._rules.ended(terminal_body, self._quote)}"
