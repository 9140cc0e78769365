"""Walking a JSON schema, finding its loops, and fitting its bounds to the grammar compilers."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

Schema = dict[str, Any]
_Steps = tuple[str | int, ...]

# The members of these keywords have names that the schema's author chose.
_DEFINITIONS = ("$defs", "definitions")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_LITERALS = ("const", "enum", "default", "examples")

BEYOND_GRAMMARS = (
    *("not", "if", "contains", "uniqueItems", "unevaluatedItems", "unevaluatedProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "$dynamicRef", "$recursiveRef"),
)
"""Keywords that no grammar of ours or of llguidance's enforces."""
_NOTHING: Schema = {"not": {}}
_IDLE_VALUES: dict[str, tuple[object, ...]] = {
    "propertyNames": (True, {}, {"type": "string"}),
    "uniqueItems": (False,),
    "unevaluatedItems": (True, {}),
    "unevaluatedProperties": (True, {}),
    "dependencies": ({},),
    "dependentRequired": ({},),
    "dependentSchemas": ({},),
}

NO_LIMIT = 2**31 - 1
"""Generators write this count, or a larger one, for "any". No answer is that long."""
_UPPER_COUNTS = ("maxLength", "maxItems", "maxProperties")
_COUNTS = (*_UPPER_COUNTS, "minLength", "minItems", "minProperties")
_SIDES = {"minimum": -1, "exclusiveMinimum": -1, "maximum": 1, "exclusiveMaximum": 1}
# llguidance reads a bound as a double, and casts that to an int64. This is the largest double that
# the cast keeps. Only an integer's `maximum` survives being larger.
_WIDEST_BOUND = 2**63 - 1024
_MAX_INT64 = 2**63 - 1
_MAX_FLOAT32 = 3.4e38
# llguidance nests a group for each decimal place, and its parser refuses a hundred of them.
_FINEST_BOUND = 1e-50


def subschemas(schema: Schema) -> Iterator[Schema]:
    """The schema and all those inside it, but no literal value that merely looks like one."""
    return (part for _, part in located_subschemas(schema))


def located_subschemas(schema: Schema) -> Iterator[tuple[str, Schema]]:
    """Each with its path."""
    pending = [("#", schema)]
    while pending:
        path, part = pending.pop()
        yield path, part
        pending += ((pointer(path, *steps), it) for steps, it in _children(part, _LITERALS))


def pointer(path: str, *steps: str | int) -> str:
    """A JSON pointer as `$ref` spells it, which is also safe in a header and in a log."""
    escaped = (str(step).replace("~", "~0").replace("/", "~1") for step in steps)
    return "/".join([path, *(quote(step, safe="$", errors="replace") for step in escaped)])


def _children(part: Schema, left_out: tuple[str, ...]) -> Iterator[tuple[_Steps, Schema]]:
    pending: list[tuple[_Steps, Any]] = []
    for keyword, value in part.items():
        if keyword in _NAMED_SCHEMAS and keyword not in left_out and isinstance(value, dict):
            pending += (((keyword, name), each) for name, each in value.items())
        elif keyword not in left_out:
            pending.append(((keyword,), value))
    while pending:
        steps, value = pending.pop()
        if isinstance(value, list):
            pending += (((*steps, index), each) for index, each in enumerate(value))
        elif isinstance(value, dict):
            yield steps, value


def drop_idle_keywords(schema: Schema) -> bool:
    """Remove those that constrain nothing, since compilers refuse them all the same.

    Returns whether the schema has changed.
    """
    has_changed = False
    for part in subschemas(schema):
        for keyword in part.keys() & _IDLE_VALUES.keys():
            if part[keyword] in _IDLE_VALUES[keyword]:
                del part[keyword]
                has_changed = True
        # Zod writes an optional value as a choice between it and one that nothing fits.
        choices = part.get("anyOf")
        if isinstance(choices, list) and _NOTHING in choices[:1] and len(choices) > 1:
            del choices[0]
            has_changed = True
    return has_changed


def fit_bounds(schema: Schema) -> bool:
    """Rewrite the limits of a programming language's types, which compilers fail on.

    Returns whether the schema has changed.
    """
    has_changed = False
    for part in subschemas(schema):
        for keyword, value in list(part.items()):
            if type(value) not in (int, float):
                continue
            if keyword in _COUNTS:
                fitted = _fit_count(keyword, value)
            elif keyword in _SIDES:
                fitted = _fit_bound(keyword, value, part.get("type"))
            else:
                continue
            if fitted is None:
                del part[keyword]
            else:
                part[keyword] = fitted
            has_changed |= fitted is not value
    return has_changed


def _fit_count(keyword: str, count: float) -> float | None:
    if keyword in _UPPER_COUNTS and count >= NO_LIMIT:
        return None
    return int(count) if isinstance(count, float) and count.is_integer() else count


def _fit_bound(keyword: str, bound: float, kind: object) -> float | None:
    """An integer type's limit is narrowed, so that an answer still fits the caller's type.

    That of a floating type is dropped, since narrowing it would forbid a number like 6.02e23.
    """
    side = _SIDES[keyword]
    if side * bound >= _MAX_FLOAT32:
        return None
    is_integer = kind in ("integer", ["integer"], ["integer", "null"], ["null", "integer"])
    widest = _MAX_INT64 if is_integer and keyword == "maximum" else _WIDEST_BOUND
    if side * bound > widest:
        return side * widest
    return math.copysign(_FINEST_BOUND, bound) if 0 < abs(bound) < _FINEST_BOUND else bound


def looping_reference(schema: Schema) -> str | None:
    """A `$ref` in use that leads only to further references, so that no value can begin there."""
    parts = _parts_in_use(schema)
    if any(isinstance(part.get("$id"), str) for part in parts[1:]):
        return None  # Such a part gives `#` another meaning inside it.
    # A part is sound once each of its needs is met by a sound part. Those in a loop never are.
    unmet: dict[int, set[int]] = {}
    meets: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for part in parts:
        needs = _needs(part, schema)
        unmet[id(part)] = set(range(len(needs)))
        for need, alternatives in enumerate(needs):
            for alternative in alternatives:
                meets[id(alternative)].append((id(part), need))
    sound = [key for key, needs_left in unmet.items() if not needs_left]
    while sound:
        for key, need in meets.pop(sound.pop(), ()):
            unmet[key].discard(need)
            if not unmet[key]:
                sound.append(key)
    looping = (part for part in parts if (target := _target(part, schema)) and unmet[id(target)])
    return next((part["$ref"] for part in looping), None)


def _parts_in_use(schema: Schema) -> list[Schema]:
    """The schema first. A definition is in use only if a reference leads to it."""
    found: dict[int, Schema] = {}
    pending = [schema]
    while pending:
        if id(part := pending.pop()) not in found:
            found[id(part)] = part
            pending += (each for _, each in _children(part, (*_LITERALS, *_DEFINITIONS)))
            if (target := _target(part, schema)) is not None:
                pending.append(target)
    return list(found.values())


def _needs(part: Schema, schema: Schema) -> list[list[Schema]]:
    """The schemas that apply to the same value as the part. One of each list must hold."""
    needs: list[Any] = [[_target(part, schema)], part.get("anyOf"), part.get("oneOf")]
    if isinstance(part.get("allOf"), list):
        needs += [[each] for each in part["allOf"]]
    return [
        need
        for need in needs
        if isinstance(need, list) and need and all(isinstance(each, dict) for each in need)
    ]


def _target(part: Schema, schema: Schema) -> Schema | None:
    """Where the part's `$ref` points, if that is a JSON pointer to an object."""
    reference = part.get("$ref")
    if not isinstance(reference, str):
        return None
    start, *steps = unquote(reference).split("/")
    target: Any = schema if start == "#" else None
    for step in steps:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return target if isinstance(target, dict) else None
