"""Finding the types that a tool's JSON schema allows for a parameter.

Schemas come from requests, so they may be cyclic, deep or nonsense. Nothing is ever fetched.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
Types = tuple[str, ...]
"""The types that a value may have instead of string, which it always can be."""

_MOST_BRANCHES = 1000
_TYPE_NAMES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


def parameter_types(root: Schema, key: str) -> Types:
    owners = list(_branches([root], root))
    tables = [owner.get("properties") for owner in owners]
    schemas = [table[key] for table in tables if isinstance(table, dict) and key in table]
    schemas = schemas or [owner.get("additionalProperties") for owner in owners]
    names = {name for branch in _branches(schemas, root) for name in _own_types(branch)}
    return tuple(names.intersection(_TYPE_NAMES.values()) - {"string"})


def _branches(schemas: list[Any], root: Schema) -> Iterator[Schema]:
    """These schemas, and all that they refer to or are combined from."""
    waiting, seen = list(schemas), set[int]()
    while waiting and len(seen) < _MOST_BRANCHES:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            waiting.append(_resolve(schema.get("$ref"), root))
            for keyword in ("anyOf", "oneOf", "allOf"):
                waiting += _as_list(schema.get(keyword))


def _resolve(reference: object, root: Schema) -> object:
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
    return [name for name in names if isinstance(name, str)]


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else []
