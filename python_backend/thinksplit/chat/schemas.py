"""Tools rewritten for a template that shows only part of a schema.

Each schema first becomes an equal one in the plainest keywords. What the template still would not
show moves, as JSON, into the nearest description that it does show.
"""

import json
from collections.abc import Callable
from typing import Any

from thinksplit.chat.references import Schema, merged, written_out
from thinksplit.chat.schema_sight import Place, SchemaSight
from thinksplit.chat.tool_text import Tool

_NO_PARAMETERS: Schema = {"type": "object", "properties": {}}
_NULL = {"type": "null"}
_SAY_NOTHING: Schema = {"required": [], "nullable": False, "description": None}


class SchemaFitter:
    """`disguise` keeps the template from taking a property's name for a keyword."""

    def __init__(self, sight: SchemaSight, disguise: Callable[[str], str]) -> None:
        self._sight = sight
        self._disguise = disguise

    def fit(self, tool: Tool) -> Tool:
        function = tool["function"]
        if not (parameters := function.get("parameters")):
            return tool
        schema = _NO_PARAMETERS | _plainest(written_out(parameters), function["name"])
        shown, rest = self._divide(schema, "root")
        if rest.get("type") == "object":  # Parameters are nothing else.
            del rest["type"]
        return tool | {"function": _noted(function, rest) | {"parameters": shown}}

    def _divide(self, schema: Schema, place: Place) -> tuple[Schema, Schema]:
        """What the template is given, and the rest, for which no description was found yet."""
        shown: Schema = {}
        rest: Schema = {}
        for keyword, value in schema.items():
            if not self._sight.shows(place, schema, keyword):
                rest[keyword] = value
            elif keyword == "properties":
                inner: Place = "parameter" if place == "root" else "property"
                parts = {name: self._member(each, inner, name) for name, each in value.items()}
                shown[keyword] = {self._disguise(name): part[0] for name, part in parts.items()}
                if left := {name: part[1] for name, part in parts.items() if part[1] != {}}:
                    rest[keyword] = left
            elif keyword == "items":
                shown[keyword], left = self._member(value, "item", "")
                if left:
                    rest[keyword] = left
            elif keyword == "required":
                shown[keyword] = list(map(self._disguise, value))
                # A template may only mark the properties that it lists.
                listed = schema.get("properties")
                if not isinstance(listed, dict) or set(value) - listed.keys():
                    rest[keyword] = value
            else:
                shown[keyword] = value
        if isinstance(kind := schema.get("type"), str):  # Even a wider type is better than none.
            shown["type"] = kind
        if rest and self._sight.shows(place, shown, "description"):
            return _noted(shown, rest), {}
        return shown, rest

    def _member(self, schema: Any, place: Place, name: str) -> tuple[Schema, Any]:
        if isinstance(schema, dict):
            return self._divide(_plainest(schema, name), place)
        return {}, {} if schema is True else schema


def _plainest(schema: Schema, name: str) -> Schema:
    """An equal schema, with one type where that can be. Its members are left as they are."""
    schema = {
        keyword: value
        for keyword, value in _without_unions(schema).items()
        if keyword != "$schema" and (keyword, value) not in _SAY_NOTHING.items()
    }
    if _letters(schema.get("title")) == _letters(name):  # Pydantic makes a title of every name.
        schema.pop("title", None)
    if "const" in schema and "enum" not in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(kinds := schema.get("type"), list):
        others = [kind for kind in kinds if kind != "null"]
        if len(others) == 1:
            schema |= {"type": others[0]} | ({"nullable": True} if "null" in kinds else {})
    if isinstance(choices := schema.get("enum"), list):
        texts = [choice for choice in choices if isinstance(choice, str)]
        if texts and "type" not in schema and len(texts) == len(choices):
            schema["type"] = "string"
        if texts and schema.get("nullable"):
            schema["enum"] = [choice for choice in choices if choice is not None]
    if "properties" in schema:
        schema.setdefault("type", "object")
    return schema


def _without_unions(schema: Schema) -> Schema:
    """Unwraps a choice of one schema, of one and null, or of nothing but types."""
    for keyword in ("anyOf", "oneOf", "allOf"):
        if not isinstance(branches := schema.get(keyword), list):
            continue
        others = [branch for branch in branches if branch != _NULL or keyword == "allOf"]
        outer = {key: value for key, value in schema.items() if key != keyword}
        if len(others) == 1 and isinstance(others[0], dict):
            if len(branches) > 1:
                outer["nullable"] = True
            if (both := merged(outer, others[0])) is not None:
                return _without_unions(both)
        elif others and keyword != "allOf" and "type" not in outer and all(map(_is_bare, others)):
            return outer | {"type": [branch["type"] for branch in branches]}
    return schema


def _is_bare(schema: object) -> bool:
    return isinstance(schema, dict) and len(schema) == 1 and isinstance(schema.get("type"), str)


def _noted(described: dict[str, Any], rest: Schema) -> dict[str, Any]:
    if not rest:
        return described
    note = f"Schema: {json.dumps(rest, ensure_ascii=False)}"
    description = described.get("description")
    return described | {"description": f"{description} {note}" if description else note}


def _letters(name: object) -> str:
    return "".join(filter(str.isalnum, str(name))).lower()
