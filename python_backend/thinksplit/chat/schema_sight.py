"""What a template shows of a tool's schema, found by rendering one keyword at a time."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, Literal, get_args

from thinksplit.chat.references import Schema

Place = Literal["root", "parameter", "property", "item"]
"""A parameter is a property of the root. A deeper schema is taken to fare as one at depth two."""
Offer = Callable[[Schema], str]
"""Renders a tool with these parameters. Returns "" if the template fails on it."""

_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")
_LONG_NAME = "Zname" + "_and_more" * 12
"""gpt-oss's template shows the properties of an array's items only while they are short."""
_TEXT = {"type": "string"}
_MANY_KEYWORDS = {
    "type": "object",
    "properties": {
        "a": {"anyOf": [{"$ref": "#/$defs/Zword0"}, {"type": "null"}], "default": "Zword1"},
        "b": {"type": "array", "items": {"type": "string", "enum": ["Zword2"]}},
        "c": {"type": "object", "properties": {"d": {"type": "string", "pattern": "Zword3"}}},
        "type": {"type": ["integer", "null"], "format": "Zword4"},
    },
    "additionalProperties": {"const": "Zword5"},
    "$defs": {"Zword0": {"type": "object", "properties": {"Zword6": _TEXT}}},
}


def shows_whole_schemas(offer: Offer) -> bool:
    text = offer(_MANY_KEYWORDS)
    return all(f"Zword{n}" in text for n in range(7))


class SchemaSight:
    """For a template that writes schemas in a notation of its own."""

    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._shown: set[tuple[Place, str | None, bool, str]] = set()
        for place, kind, has_enum in product(get_args(Place), (*_TYPES, None), (False, True)):
            if kind == "object" or place != "root":
                features = self._probe(place, kind, has_enum)
                self._shown |= {(place, kind, has_enum, feature) for feature in features}

    def shows(self, place: Place, schema: Schema, keyword: str) -> bool:
        kind, value = schema.get("type"), schema.get(keyword, "")
        if kind not in _TYPES:
            kind = None
        if not _is_usual(keyword, value, kind):
            return False
        if keyword == "default" and not isinstance(value, str):
            keyword = "other default"
        if keyword == "type" and isinstance(value, list):
            keyword = "several types"
        return (place, kind, "enum" in schema, keyword) in self._shown

    def _probe(self, place: Place, kind: str | None, has_enum: bool) -> Iterator[str]:
        def render(schema: Schema) -> str:
            return self._offer(_placed(place, schema))

        plain: Schema = {"type": kind} if kind else {}
        if place == "root":
            plain["properties"] = {}
        if has_enum:
            plain["enum"] = ["Zchoice"] if kind == "string" else [86420]
        if not (text := render(plain)):
            return
        if has_enum and str(plain["enum"][0]) in text:
            yield "enum"
        # A type counts as shown unless it looks like a wider one, as gpt-oss's integer does.
        if kind and text != render(plain | {"type": "number"} if kind == "integer" else {}):
            yield "type"
        if not kind and _names_both(render(plain | {"type": ["boolean", "number"]}), text):
            yield "several types"
        if "Zword" in render(plain | {"description": "Zword"}):
            yield "description"
        if "Zword" in render(plain | {"default": "Zword"}):
            yield "default"
        # Gemma 4's template lists the keywords of an object without properties as its properties.
        shows_number = "97531" in render(plain | {"default": 97531})
        if shows_number and render(plain | {"default": None}) not in ("", text):
            yield "other default"
        if render(plain | {"nullable": True}) not in ("", text):
            yield "nullable"
        if kind == "array" and render(plain | {"items": _TEXT}) not in ("", text):
            yield "items"
        filled = plain | {"properties": {_LONG_NAME: _TEXT}}
        if kind == "object" and _LONG_NAME in (text := render(filled)):
            yield "properties"
            if render(filled | {"required": [_LONG_NAME]}) not in ("", text):
                yield "required"


def _names_both(text: str, without: str) -> bool:
    text, without = text.lower(), without.lower()
    return all(text.count(kind) > without.count(kind) for kind in ("boolean", "number"))


def _is_usual(keyword: str, value: Any, kind: str | None) -> bool:
    """Whether a value is like the samples. A template may trip over any other, or garble it."""
    if keyword in ("enum", "required"):
        wanted = str if keyword == "required" or kind == "string" else int | float
        return isinstance(value, list) and all(isinstance(each, wanted) for each in value)
    if keyword == "type" and isinstance(value, list):
        return bool(value) and all(each in _TYPES for each in value)
    shapes = {"description": str, "nullable": bool, "items": dict, "properties": dict}
    return isinstance(value, shapes.get(keyword, object))


def _placed(place: Place, schema: Schema) -> Schema:
    if place == "property":
        schema = {"type": "object", "properties": {"b": schema}}
    elif place == "item":
        schema = {"type": "array", "items": schema}
    return schema if place == "root" else {"type": "object", "properties": {"a": schema}}
