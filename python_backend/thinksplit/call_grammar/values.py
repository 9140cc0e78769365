"""The values that a schema allows, in a form that every syntax of calls can write.

This may allow less than the schema does, and never more, but for what is reported as unenforced.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from thinksplit.split.syntax import JSON_TYPES

Scalar = str | bool | int | float | None


@dataclass(eq=False)
class Value:
    """A place in the arguments. A recursive schema makes a cycle of these."""

    path: str
    """Where its schema stands, as a JSON pointer that starts with `#`."""
    options: list["Option"] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Constant:
    value: Scalar


@dataclass(frozen=True)
class Text:
    patterns: tuple[str, ...] = ()
    """As in JSON Schema, each must be found somewhere in the text."""
    shortest: int = 0
    longest: int | None = None


@dataclass(frozen=True)
class Number:
    is_integer: bool
    bounds: tuple[tuple[str, float], ...] = ()
    """Keywords such as `minimum`, with their values."""


@dataclass(eq=False)
class Array:
    first_items: list[Value]
    item: Value | None
    """For all items after the first ones. None allows none."""
    fewest: int = 0
    most: int | None = None


class OtherKeys(NamedTuple):
    """The members of an object whose keys the model chooses."""

    key: Text
    excluded_patterns: tuple[str, ...]
    value: Value


@dataclass(eq=False)
class Object:
    members: dict[str, Value]
    required: frozenset[str] = frozenset()
    others: list[OtherKeys] = field(default_factory=list)
    most_others: int | None = None
    may_be_empty: bool = True


Option = Constant | Text | Number | Array | Object


def type_of(option: Option) -> str:
    """Its name in JSON Schema."""
    match option:
        case Constant(value):
            return "integer" if type(value) is int else JSON_TYPES[type(value)]
        case Number(is_integer):
            return "integer" if is_integer else "number"
    return {Text: "string", Array: "array", Object: "object"}[type(option)]


def _any_value() -> Value:
    value = Value("")
    value.options += Text(), Number(is_integer=False), *map(Constant, (True, False, None))
    value.options += Array([], value), Object({}, others=[OtherKeys(Text(), (), value)])
    return value


ANY_VALUE = _any_value()
ANY_ARGUMENTS = Value("", ANY_VALUE.options[-1:])


def drop_impossible(values: list[Value]) -> None:
    """Remove the options that no finite value fits, so that a model is never led into one."""
    possible = {ANY_VALUE}
    while found := [
        value
        for value in values
        if value not in possible and any(_is_possible(each, possible) for each in value.options)
    ]:
        possible.update(found)
    for value in values:
        value.options = [each for each in value.options if _is_possible(each, possible)]


def _is_possible(option: Option, possible: set[Value]) -> bool:
    if isinstance(option, Array):
        needed: list[Value | None] = [*option.first_items[: option.fewest]]
        needed += [option.item] * (option.fewest > len(option.first_items))
        return all(each in possible for each in needed)
    if isinstance(option, Object):
        if not (option.may_be_empty or any(each in possible for each in _held_by(option))):
            return False
        return all(option.members[key] in possible for key in option.required)
    return True


def _held_by(option: Object) -> Iterator[Value]:
    yield from option.members.values()
    yield from (others.value for others in option.others)


def are_disjoint(choices: Iterable[list[Option]]) -> bool:
    """Whether it is plain that what is written for one of them fits none of the others."""
    earlier: list[Option] = []
    for options in choices:
        if not all(_differ(option, other) for option in options for other in earlier):
            return False
        earlier += options
    return True


def _differ(one: Option, other: Option) -> bool:
    if isinstance(one, Constant) and isinstance(other, Constant):
        return not is_same(one.value, other.value)
    if isinstance(one, Object) and isinstance(other, Object):
        keys = one.required & other.required
        has_tag = any(_are_tags(one.members[key], other.members[key]) for key in keys)
        return has_tag or (_lacks_a_key_of(one, other) and _lacks_a_key_of(other, one))
    kinds = {type_of(one), type_of(other)}
    return len(kinds) == 2 and kinds != {"integer", "number"}


def _are_tags(one: Value, other: Value) -> bool:
    """Whether their constants tell two objects apart, as in a discriminated union."""
    are_constant = all(isinstance(each, Constant) for each in (*one.options, *other.options))
    return are_constant and are_disjoint([one.options, other.options])


def _lacks_a_key_of(one: Object, other: Object) -> bool:
    return not one.others and not other.required <= one.members.keys()


def is_same(one: object, other: object) -> bool:
    """To Python, `True` equals 1."""
    return one == other and isinstance(one, bool) == isinstance(other, bool)
