"""From a tool's JSON schema to the values that it allows, and the keywords that stay unenforced."""

import operator
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from thinksplit.call_grammar import lark, probing
from thinksplit.call_grammar.formats import FORMATS, UNENFORCED_FORMATS
from thinksplit.call_grammar.schema_parts import Branches, Budget, Part
from thinksplit.call_grammar.values import (
    ANY_VALUE,
    Array,
    Constant,
    Number,
    Object,
    Option,
    OtherKeys,
    Scalar,
    Text,
    Value,
    are_disjoint,
    drop_impossible,
    is_same,
    type_of,
)
from thinksplit.engines.guides import MAX_ITEMS
from thinksplit.engines.schemas import (
    BEYOND_GRAMMARS,
    Schema,
    drop_idle_keywords,
    fit_bounds,
    pointer,
)
from thinksplit.split.calls.schema import json_types

_TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")
_BOUNDS: dict[str, Callable[[float, float], bool]] = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
    "multipleOf": lambda value, step: step > 0 and Fraction(str(value)) % Fraction(str(step)) == 0,
}
_DEEPEST = 32
_MOST_FIRST_ITEMS = 32
_PROBE_STEPS = 10


class SchemaReader:
    """Reads one tool's parameters."""

    def __init__(self, schema: Schema, budget: Budget) -> None:
        """The schema is changed in place."""
        fit_bounds(schema)
        drop_idle_keywords(schema)
        self.unenforced: list[str] = []
        """The paths of the keywords that a written value may break."""
        self._root = Part(schema, "#")
        self._budget = budget
        self._branches = Branches(schema, budget)
        self._values: dict[tuple[str, ...], Value] = {}
        self._one_ofs: dict[tuple[Value, str], dict[str, list[Option]]] = {}
        """They are written like `anyOf`, which is right only if their choices are disjoint."""
        self._depth = 0

    def read(self) -> Value:
        """Its options are all objects. Raises `TooComplex`."""
        arguments = self._value([self._root, Part({"type": "object"}, "")])
        drop_impossible(list(self._values.values()))
        for (value, path), choices in self._one_ofs.items():
            self._budget.spend(len(value.options) ** 2 // 50)
            if not are_disjoint(choices.values()):
                self.unenforced.append(path)
        return arguments

    def _value(self, parts: Sequence[Part]) -> Value:
        parts = [part for part in parts if part.schema is not True]
        if not parts:
            return ANY_VALUE
        key = tuple(map(self._identity, parts))
        if key not in self._values:
            if self._depth >= _DEEPEST:
                self.unenforced.append(parts[0].path)
                return ANY_VALUE
            self._values[key] = value = Value(key[0])
            self._depth += 1
            for branch in self._branches.of(parts):
                value.options += (options := list(self._options(branch)))
                for part in branch:
                    one_of, _, choice = part.path.rpartition("/")
                    if one_of.endswith("/oneOf"):
                        choices = self._one_ofs.setdefault((value, one_of), {})
                        choices.setdefault(choice, []).extend(options)
            self._depth -= 1
        return self._values[key]

    def _identity(self, part: Part) -> str:
        """Mere references to one definition share a value, which keeps the grammar small."""
        if isinstance(part.schema, dict) and part.schema.keys() <= {"$ref", "description", "title"}:
            return (self._branches.target(part) or part).path
        return part.path

    def _options(self, parts: list[Part]) -> Iterator[Option]:
        for part in parts:
            for keyword in part.schema.keys() & BEYOND_GRAMMARS:
                if keyword != "unevaluatedProperties" or part.schema[keyword] is not False:
                    self._give_up(part, keyword)
            if "$ref" in part.schema and not self._branches.target(part):
                self._give_up(part, "$ref")
        types = self._types(parts)
        if listed := next((part for part in parts if _listed(part) is not None), None):
            yield from self._listed_options(listed, parts, types)
            return
        for kind in types:
            if kind == "string":
                yield from self._text(parts)
            elif kind == "number" or (kind == "integer" and "number" not in types):
                yield self._number(parts, is_integer=kind == "integer")
            elif kind in ("boolean", "null"):
                yield from map(Constant, (True, False) if kind == "boolean" else (None,))
            elif kind == "array":
                yield from self._array(parts)
            elif kind == "object":
                yield from self._object(parts)

    def _give_up(self, part: Part, keyword: str) -> None:
        self.unenforced.append(pointer(part.path, keyword))

    def _types(self, parts: list[Part]) -> list[str]:
        declared = [names for part in parts if (names := _declared_types(part))]
        if not declared and not any(_listed(part) is not None for part in parts):
            implied = {"properties": {"object"}, "items": {"array"}}
            declared = [implied[key] for part in parts for key in part.schema if key in implied][:1]
        return [kind for kind in _TYPES if all(kind in names for names in declared)]

    # Scalars.

    def _listed_options(
        self, listed: Part, parts: list[Part], types: list[str]
    ) -> Iterator[Option]:
        others = [
            values for it in parts if it is not listed and (values := _listed(it)) is not None
        ]
        texts = list(self._text(parts)) if "string" in types else []
        for index, value in enumerate(_listed(listed) or ()):
            self._budget.spend(1 + sum(map(len, others)) // 50)
            if not all(any(is_same(value, each) for each in values) for values in others):
                continue
            if not isinstance(value, list | dict):
                if self._allows(value, parts, types, texts):
                    yield Constant(value)
                continue
            exact = [Part(_schema_of(value), pointer(listed.path, "enum", index)), *parts]
            if isinstance(value, list) and "array" in types:
                yield from self._array(exact)
            elif isinstance(value, dict) and "object" in types:
                yield from self._object(exact)

    def _allows(
        self, value: Scalar, parts: list[Part], types: list[str], texts: list[Text]
    ) -> bool:
        if isinstance(value, str):
            return any(self._fits(value, text) for text in texts)
        if isinstance(value, bool) or value is None:
            return type_of(Constant(value)) in types
        is_typed = "number" in types or ("integer" in types and value % 1 == 0)
        return is_typed and all(_BOUNDS[key](value, it) for _, key, it in _bounds(parts))

    def _fits(self, value: str, text: Text) -> bool:
        self._budget.spend(_PROBE_STEPS * bool(text.patterns))
        if text.patterns:
            return probing.matches(lark.bare_string(text), value)
        return text.shortest <= len(value) and (text.longest is None or len(value) <= text.longest)

    def _text(self, parts: list[Part]) -> Iterator[Text]:
        text = Text((), *_counts(parts, "minLength", "maxLength"))
        if text.longest is not None and text.shortest > text.longest:
            return
        for part in parts:
            if (name := part.get("format", str)) in UNENFORCED_FORMATS:
                self._give_up(part, "format")
            patterns = {"pattern": part.get("pattern", str), "format": FORMATS.get(name)}
            for keyword, pattern in patterns.items():
                if pattern:
                    narrower = Text((*text.patterns, pattern), text.shortest, text.longest)
                    if self._is_usable(lark.bare_string(narrower)):
                        text = narrower
                    else:
                        self._give_up(part, keyword)
        yield text

    def _number(self, parts: list[Part], is_integer: bool) -> Number:
        number = Number(is_integer)
        for part, keyword, bound in _bounds(parts):
            narrower = Number(is_integer, (*number.bounds, (keyword, bound)))
            if self._is_usable(lark.json_number(narrower)):
                number = narrower
            else:
                self._give_up(part, keyword)
        return number

    def _is_usable(self, expression: str) -> bool:
        self._budget.spend(_PROBE_STEPS)
        return probing.matches_anything(expression)

    # Containers.

    def _array(self, parts: list[Part]) -> Iterator[Array]:
        fewest, most = _counts(parts, "minItems", "maxItems")
        for part in parts:
            for keyword in ("minItems", "maxItems"):
                if (part.get(keyword, int) or 0) > MAX_ITEMS:
                    self._give_up(part, keyword)
        fewest, most = fewest * (fewest <= MAX_ITEMS), None if (most or 0) > MAX_ITEMS else most
        tuples = list(map(_items, parts))
        if (length := max((len(first) for first, _ in tuples), default=0)) > _MOST_FIRST_ITEMS:
            raise lark.TooComplex
        first_items = [
            self._value([it for first, rest in tuples for it in first[index : index + 1] or rest])
            for index in range(length)
        ]
        rests = [part for _, rest in tuples for part in rest]
        if most is None or fewest <= most:
            is_tuple = length >= max(fewest, 1) and not rests
            yield Array(first_items, None if is_tuple else self._value(rests), fewest, most)

    def _object(self, parts: list[Part]) -> Iterator[Object]:
        required = [
            key for it in parts for key in it.get("required", list) or () if type(key) is str
        ]
        declared = [key for part in parts for key in part.get("properties", dict) or ()]
        patterns = self._key_patterns(parts)
        names = self._value(
            [it.under("propertyNames") for it in parts if _has(it, "propertyNames")]
        )
        texts = [each for each in names.options if isinstance(each, Text)]
        listed = [each.value for each in names.options if isinstance(each, Constant)]

        is_open = _is_open(parts, is_root=self._depth == 1)
        keys = [*declared, *required, *(key for key in listed if is_open and isinstance(key, str))]
        members = {}
        for key in dict.fromkeys(keys):
            self._budget.spend(1 + len(parts) // 8)
            found = [each for each in patterns if self._fits(key, Text((each,)))]
            schemas = [each for part in parts for each in _member(part, key, found)]
            is_named = key in listed or any(self._fits(key, text) for text in texts)
            members[key] = self._value(schemas) if is_named else Value("")

        others = []
        for pattern in [*patterns, *[""] * is_open]:
            found = [pattern] * bool(pattern)
            value = self._value([each for part in parts for each in _member(part, None, found)])
            excluded = tuple(each for each in patterns if each != pattern)
            for text in texts:
                key_text = Text((*text.patterns, *found), text.shortest, text.longest)
                others.append(OtherKeys(key_text, excluded, value))
        yield self._counted(Object(members, frozenset(required), others), parts)

    def _key_patterns(self, parts: list[Part]) -> list[str]:
        patterns = []
        for part in parts:
            for pattern in part.get("patternProperties", dict) or ():
                if self._is_usable(lark.holding(pattern)):
                    patterns.append(pattern)
                else:
                    self._give_up(part, "patternProperties")
        return list(dict.fromkeys(patterns))

    def _counted(self, found: Object, parts: list[Part]) -> Object:
        """A model may write a key of its own choice twice, so only the first one surely counts."""
        for part in parts:
            fewest, most = _counts([part], "minProperties", "maxProperties")
            found.may_be_empty &= not fewest
            if fewest > max(len(found.required), 1):
                self._give_up(part, "minProperties")
            if most is not None and (room := most - len(found.members)) < 0:
                self._give_up(part, "maxProperties")
            elif most is not None:
                found.most_others = min(room, MAX_ITEMS, found.most_others or room)
                found.others = found.others if room else []
        return found


def _has(part: Part, keyword: str) -> bool:
    return isinstance(part.schema.get(keyword), dict | bool)


def _declared_types(part: Part) -> set[str]:
    names = part.get("type", list) or [part.get("type", str)]
    types = {each for name in names if isinstance(name, str) for each in json_types(name)}
    return types | {"integer"} if "number" in types else types


def _listed(part: Part) -> list[Any] | None:
    if "const" not in part.schema:
        return part.get("enum", list) or None
    value = part.schema["const"]
    return [value] * any(is_same(value, each) for each in part.get("enum", list) or [value])


def _schema_of(container: list[Any] | dict[str, Any]) -> Schema:
    if isinstance(container, list):
        items = [{"const": each} for each in container]
        return {"prefixItems": items, "items": False, "minItems": len(items)}
    members = {key: {"const": each} for key, each in container.items()}
    return {"properties": members, "required": list(members), "additionalProperties": False}


def _bounds(parts: list[Part]) -> Iterator[tuple[Part, str, float]]:
    for part in parts:
        for keyword in _BOUNDS:
            if (bound := part.get(keyword, int | float)) is not None:
                # In draft 4 and OpenAPI 3.0, a flag beside a bound makes it exclusive.
                exclusive = f"exclusive{keyword.title()}"
                yield part, exclusive if part.schema.get(exclusive) is True else keyword, bound


def _counts(parts: list[Part], lower: str, upper: str) -> tuple[int, int | None]:
    fewest = max((part.get(lower, int) or 0 for part in parts), default=0)
    limits = (max(most, 0) for part in parts if (most := part.get(upper, int)) is not None)
    return max(fewest, 0), min(limits, default=None)


def _items(part: Part) -> tuple[list[Part], list[Part]]:
    """The schemas of the first items, and that of the rest if there is one."""
    is_draft_7 = part.get("items", list) is not None
    first, rest = ("items", "additionalItems") if is_draft_7 else ("prefixItems", "items")
    return part.each_under(first), [part.under(rest)] if _has(part, rest) else []


def _is_open(parts: list[Part], is_root: bool) -> bool:
    """Whether a model may make up keys. Where some are declared, it may only if that is said."""
    if any(part.schema.get("unevaluatedProperties") is False for part in parts):
        return False
    if any(_has(part, "additionalProperties") for part in parts):
        return True  # If its schema is `false`, no value fits.
    tables = [part.get(key, dict) for part in parts for key in ("properties", "patternProperties")]
    # A tool without parameters has an empty table, but so has many a free-form object.
    return not any(table is not None if is_root else table for table in tables)


def _member(part: Part, key: str | None, found_patterns: list[str]) -> list[Part]:
    """The schemas that the part has for a key, in which those patterns are found."""
    declared, patterned = (part.get(it, dict) or {} for it in ("properties", "patternProperties"))
    schemas = [part.under("properties", key)] if key is not None and key in declared else []
    schemas += [part.under("patternProperties", it) for it in found_patterns if it in patterned]
    if not schemas and _has(part, "additionalProperties"):
        return [part.under("additionalProperties")]
    return schemas
