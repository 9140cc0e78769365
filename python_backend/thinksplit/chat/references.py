"""A tool's schema with its `$ref`s written out, at a cost that is bounded by its size."""

import json
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

_MAX_GROWTH = 4
_FREE_BYTES = 8192
"""What is written out may have this many bytes, beyond `_MAX_GROWTH` times the schema's own."""
_MAX_DEPTH = 48

_DEFINITIONS = ("$defs", "definitions")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_DATA = ("const", "default", "enum", "example", "examples", *_DEFINITIONS)


class _TooLarge(Exception):
    """References that nest can multiply a schema's size without end."""


def written_out(schema: Schema) -> Schema:
    """An equal schema. Its definitions stay if a reference does: a recursive one, or too many."""
    writer = _Writer(schema)
    try:
        written: Schema = writer.write(schema, ("#",), 0)
    except _TooLarge:
        return schema
    if writer.has_left_references:
        return written
    return {keyword: value for keyword, value in written.items() if keyword not in _DEFINITIONS}


def merged(outer: Schema, inner: Schema) -> Schema | None:
    """One schema that says what both do, unless they differ on more than their wording."""
    both = inner | outer
    for keyword in outer.keys() & inner.keys():
        if outer[keyword] == inner[keyword] or keyword == "title":
            continue
        if keyword != "description":
            return None
        both[keyword] = f"{outer[keyword]} {inner[keyword]}"
    return both


class _Writer:
    def __init__(self, root: Schema) -> None:
        self._root = root
        self._room = _MAX_GROWTH * _size(root) + _FREE_BYTES
        self.has_left_references = False

    def write(self, node: Any, open_references: tuple[str, ...], depth: int) -> Any:
        if isinstance(node, list):
            return [self.write(each, open_references, depth + 1) for each in node]
        if not isinstance(node, dict):
            return node
        written = {}
        for keyword, value in node.items():
            if keyword in _NAMED_SCHEMAS and isinstance(value, dict):
                value = {k: self.write(v, open_references, depth + 1) for k, v in value.items()}
            elif keyword not in _DATA:
                value = self.write(value, open_references, depth + 1)
            written[keyword] = value
        if "$ref" in node or "$dynamicRef" in node:
            return self._follow(written, open_references, depth)
        return written

    def _follow(self, node: Schema, open_references: tuple[str, ...], depth: int) -> Schema:
        reference = node.get("$ref")
        target = None if reference in open_references else self._find(reference)
        if isinstance(reference, str) and isinstance(target, dict):
            self._room -= _size(target)
            if self._room < 0 or depth > _MAX_DEPTH:
                raise _TooLarge
            inner = self.write(target, (*open_references, reference), depth + 1)
            outer = {keyword: value for keyword, value in node.items() if keyword != "$ref"}
            if (both := merged(outer, inner)) is not None:
                return both
        self.has_left_references = True
        return node

    def _find(self, reference: object) -> object:
        if not isinstance(reference, str) or not reference.startswith("#/"):
            return None
        node: Any = self._root
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            try:
                node = node[int(key) if isinstance(node, list) else key]
            except (LookupError, TypeError, ValueError):
                return None
        return node


def _size(schema: Schema) -> int:
    return len(json.dumps(schema, ensure_ascii=False, separators=(",", ":")))
