"""What a tool's JSON schema says of a value: its types, its keys and its items.

Schemas come from requests, so they may be cyclic, deep or nonsense. Nothing is ever fetched.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
Types = tuple[str, ...]
"""The types that a value may have instead of string, which it always can be."""

_MOST_BRANCHES = 1000
_DEEPEST = 16
_TYPE_NAMES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ALIASES = {kind.__name__.lower(): name for kind, name in _TYPE_NAMES.items()}
_ALIASES |= {name: name for name in _TYPE_NAMES.values()}
_ALIASES |= {"none": "null", "double": "number", "tuple": "array", "set": "array"}
_LONGEST_TYPE = 100


class Shape:
    """Each answer is worked out when it is first asked for, which most calls never do."""

    def __init__(self, root: Schema, find_schemas: Callable[[], list[Any]], depth: int = 0) -> None:
        self._root = root
        self._find_schemas = find_schemas
        self._depth = depth

    @classmethod
    def of(cls, schema: Schema) -> "Shape":
        return cls(schema, lambda: [schema])

    @cached_property
    def types(self) -> frozenset[str]:
        """Empty if the schema names none."""
        return frozenset(name for branch in self._branches for name in _own_types(branch))

    @property
    def is_text(self) -> bool:
        """Whether the value can be a string, and cannot be a container."""
        return "string" in self.types and self.types.isdisjoint(("array", "object"))

    @property
    def identity(self) -> tuple[int, ...]:
        """Shapes that have the same one give the same answers, however far they are followed."""
        return self._depth, *map(id, self._branches)

    def allows(self, type: str) -> bool:
        return type in self.types or not self.types

    @cached_property
    def keys(self) -> dict[str, list[Any]]:
        """The declared keys in their order, each with its schemas."""
        keys: dict[str, list[Any]] = {}
        for branch in self._branches:
            if isinstance(table := branch.get("properties"), dict):
                for key, schema in table.items():
                    keys.setdefault(key, []).append(schema)
        return keys

    def member(self, key: str) -> "Shape":
        return self._inner(lambda: self.keys.get(key) or self._under("additionalProperties"))

    @property
    def other_member(self) -> "Shape":
        """That of any key which is not declared."""
        return self._inner(lambda: self._under("additionalProperties"))

    @cached_property
    def item(self) -> "Shape":
        return self._inner(lambda: self._under("items"))

    @cached_property
    def _branches(self) -> list[Schema]:
        return list(_branches(self._find_schemas(), self._root))

    def _under(self, keyword: str) -> list[Any]:
        return [branch.get(keyword) for branch in self._branches]

    def _inner(self, find_schemas: Callable[[], list[Any]]) -> "Shape":
        # An answer asks all the shapes around it, so their depth must not exhaust the stack.
        is_too_deep = self._depth >= _DEEPEST
        return Shape(self._root, list if is_too_deep else find_schemas, self._depth + 1)


def _branches(schemas: list[Any], root: Schema) -> Iterator[Schema]:
    """These schemas, and all that they refer to or are combined from."""
    waiting, seen = list(schemas), set[int]()
    while waiting and len(seen) < _MOST_BRANCHES:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            waiting.append(resolve(schema.get("$ref"), root))
            for keyword in ("anyOf", "oneOf", "allOf"):
                waiting += _as_list(schema.get(keyword))


def resolve(reference: object, root: Schema) -> object:
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    target: object = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            is_index = step.isdecimal() and len(step) < 10 and int(step) < len(target)
            target = target[int(step)] if is_index else None
        elif isinstance(target, dict):
            target = target.get(step.replace("~1", "/").replace("~0", "~"))
        else:
            return None
    return target


def _own_types(schema: Schema) -> list[str]:
    declared = schema.get("type")
    names = [declared] if isinstance(declared, str) else _as_list(declared)
    if not names:
        values = [schema["const"]] if "const" in schema else _as_list(schema.get("enum"))
        names = [_TYPE_NAMES.get(type(value)) for value in values]
        if "properties" in schema:
            names.append("object")
        if "items" in schema:
            names.append("array")
    if schema.get("nullable") is True:  # This is OpenAPI's way to allow null.
        names.append("null")
    return [each for name in names if isinstance(name, str) for each in json_types(name)]


def json_types(name: str) -> list[str]:
    """Schemas often name Python's types, as in `int`, `List[str]` or `Optional[float]`."""
    if name in _TYPE_NAMES.values():
        return [name]
    name = name[:_LONGEST_TYPE].lower().replace("optional[", "none|").replace("union[", "")
    words = re.findall(r"\w+", re.sub(r"\[.*\]", "", name))
    return [_ALIASES[word] for word in words if word in _ALIASES]


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []
