"""What the rules for arguments share in all syntaxes: which keys and items may follow which."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import permutations

from thinksplit.call_grammar import lark, probing
from thinksplit.call_grammar.lark import EMPTY, Rules, TooComplex
from thinksplit.call_grammar.values import Array, Object, OtherKeys, Value
from thinksplit.split.calls.schema import Shape

BARE_KEY = r"/[a-zA-Z0-9_$@][a-zA-Z0-9_$@.\/-]*/"
"""For a key that the model chooses, where no quotes stand around it."""

_MOST_KEYS_IN_ANY_ORDER = 3
_MOST_KEYS_IN_SEVERAL_ORDERS = 64
# llguidance gives up when more than 2,000 rules could go on from one place.
_MOST_OPEN_CHOICES = 400
_WORDS = re.compile(r"-{0,2}[\w$@]([\w$@. \[\]-]*[\w$@.\]-])?")


class ArgumentRules:
    """Writes the rules for one syntax."""

    def __init__(self, rules: Rules) -> None:
        self.unenforced: list[str] = []
        """The paths of the schemas that this syntax cannot hold a value to."""
        self._rules = rules

    def arguments(self, value: Value, shape: Shape) -> str:
        """All that stands between a call's name and its end. `shape` is the splitter's view."""
        raise NotImplementedError

    def _any_of(self, choices: Sequence[str | None]) -> str:
        if not any(choices):
            raise TooComplex
        return self._rules.one_of(filter(None, choices))

    def _objects(self, value: Value) -> list[Object]:
        objects = [option for option in value.options if isinstance(option, Object)]
        optional = sum(len(each.members) - len(each.required) + 1 for each in objects)
        if optional > _MOST_OPEN_CHOICES:
            raise TooComplex
        return objects

    def _members(
        self,
        found: Object,
        separator: str,
        declared: Callable[[str, Value], str | None],
        other: Callable[[OtherKeys], str | None],
        may_be_empty: bool = True,
    ) -> str | None:
        """The two functions write one member. None stands for what cannot be written."""
        written = {key: declared(key, it) for key, it in found.members.items() if it.options}
        members = {key: self._rules.rule(each) for key, each in written.items() if each}
        if not found.required <= members.keys():
            return None
        last = []
        if others := list(filter(None, (other(it) for it in found.others if it.value.options))):
            one = self._rules.one_of(others)
            most = None if found.most_others is None else found.most_others - 1
            last = [
                (self._rules.rule(f"{one} {lark.repeated(f'{separator} {one}', 0, most)}"), False)
            ]
        orders = (
            [(members[key], key in found.required) for key in order] + last
            for order in _orders(list(members), found.required)
        )
        choices = [self._some(order, separator) for order in orders if order]
        choices += [EMPTY] * (may_be_empty and found.may_be_empty and not found.required)
        return self._rules.one_of(choices) if choices else None

    def _some(self, members: list[tuple[str, bool]], separator: str) -> str:
        """At least one of them, and all that are required. Halving keeps the rules shallow."""
        if len(members) == 1:
            return members[0][0]
        halves = members[: len(members) // 2], members[len(members) // 2 :]
        first, second = (self._some(half, separator) for half in halves)
        needs_first, needs_second = (any(required for _, required in half) for half in halves)
        both = (
            f"{first} {separator} {second}" if needs_second else f"{first} ({separator} {second})?"
        )
        return self._rules.rule(both if needs_first else f"{both} | {second}")

    def _items(
        self,
        array: Array,
        separator: str,
        write: Callable[[Value], str | None],
        may_be_empty: bool = True,
    ) -> str | None:
        def item_of(value: Value | None) -> str | None:
            return write(value) if value and value.options else None

        fewest, most = max(array.fewest, not may_be_empty), array.most
        item = item_of(array.item)
        first = ([item_of(each) for each in array.first_items] or [item])[:most]
        if None in first:
            first, item = first[: first.index(None)], None
        if len(first) < fewest and not item:
            return None
        rest, left = "", None if most is None else most - len(first)
        if item:
            rest = lark.repeated(f"{separator} {item}", max(fewest - len(first), 0), left)
        for index, each in reversed(list(enumerate(first))):
            rest = self._rules.rule(f"{separator if index else ''} {each} {rest}")
            rest += "?" * (index >= fewest)
        return rest or (None if fewest else EMPTY)

    def _other_key(self, others: OtherKeys, declared: Collection[str], spelling: str) -> str | None:
        """The body of a terminal. A declared key has a schema of its own."""
        parts = [spelling, lark.bare_string(others.key)]
        parts += [f"~{lark.holding(pattern)}" for pattern in others.excluded_patterns]
        parts += [f"~({' | '.join(map(lark.quoted, declared))})"] * bool(declared)
        body = " & ".join(part for part in parts if part != lark.ANY_TEXT)
        return body if probing.matches_anything(body) else None


def is_words(key: str) -> bool:
    """Whether the splitter reads it back in any syntax, without quotes."""
    return bool(_WORDS.fullmatch(key))


def _orders(keys: list[str], required: Collection[str]) -> Sequence[Sequence[str]]:
    """A grammar for any order would need a rule for each set of keys.

    So larger objects get the orders that models write. Gemma's template sorts all keys.
    """
    if len(keys) <= _MOST_KEYS_IN_ANY_ORDER:
        return list(permutations(keys))
    if len(keys) > _MOST_KEYS_IN_SEVERAL_ORDERS:
        return [keys]
    return [keys, sorted(keys, key=lambda key: key not in required), sorted(keys, key=str.lower)]
