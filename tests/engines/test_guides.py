"""Guides are refused before they can hang or crash a grammar compiler."""

import json

import pytest

from thinksplit.engines.llguidance import grammar_of, source_for_llguidance
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Guide


def schema(value):
    return Guide("json_schema", json.dumps(value))


def chain(length, holder):
    links = {f"{n}": {"$ref": f"#/{holder}/{n + 1}"} for n in range(length)}
    return schema({"$ref": f"#/{holder}/0", holder: links | {f"{length}": {}}})


REFUSED = {
    "Expecting": Guide("json_schema", "{"),
    "not a JSON object": schema([]),
    "recursion": Guide("json_schema", "[" * 90_000),
    "Invalid type": schema({"type": "text"}),
    "uniqueItems": schema({"type": "array", "uniqueItems": True}),
    "does not exist": schema({"$ref": "#/$defs/absent"}),
    "outside the schema": schema({"properties": {"a": {"$ref": "other.json"}}}),
    "too many": chain(2500, "$defs"),
    "nested too deeply": chain(2500, "default"),
    "maxItems": schema({"type": "array", "maxItems": 10**9}),
    "3000 properties": schema({"properties": {f"{n}": {} for n in range(3001)}}),
    "characters": Guide("regex", "a" * 100_001),
    "regex": Guide("regex", "("),
    "Expected": Guide("ebnf_grammar", "root ::= ("),
    "rules and groups": Guide("ebnf_grammar", "root ::= " + '("a")' * 600),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_bad_guide_is_refused_in_one_short_line(reason):
    with pytest.raises(RequestError, match=reason) as refusal:
        grammar_of(REFUSED[reason])
    assert "\n" not in str(refusal.value)
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize(
    "guide",
    [
        schema({"type": "object", "properties": {"children": {"items": {"$ref": "#"}}}}),
        schema({"type": "object", "properties": {"$ref": {"type": "string"}}}),
        chain(50, "$defs"),
    ],
)
def test_recursion_and_look_alikes_are_taken(guide):
    assert grammar_of(guide)


@pytest.mark.parametrize("name", ["uri", "path", "date"])
def test_a_format_is_taken_whether_or_not_llguidance_knows_it(name):
    text = {"type": "string", "format": name}
    holders = {"properties": {"const": text, "a": {"anyOf": [{"items": text}]}}}
    assert grammar_of(schema(holders | {"$defs": {"enum": text}, "$ref": "#/$defs/enum"}))


def test_only_unknown_formats_are_dropped_and_nothing_that_looks_like_one():
    literal = {"format": "path"}
    kept = {"format": {"const": literal}, "b": {"enum": [literal]}, "c": {"format": "date"}}
    source = source_for_llguidance(schema({"properties": kept | {"d": {"format": "path"}}}))
    assert json.loads(source)["properties"] == kept | {"d": {}}


@pytest.mark.parametrize(
    ("keyword", "bad"),
    [
        ("uniqueItems", {"type": "array", "uniqueItems": True}),
        ("pattern", {"type": "string", "pattern": "(?=a)b"}),
        ("oneOf", {"oneOf": [{"type": "integer"}, {"type": "number"}]}),
        ("propertyNames", {"type": "object", "propertyNames": {"maxLength": 2}}),
    ],
)
def test_a_refusal_gives_the_path_of_its_keyword(keyword, bad):
    good = {"oneOf": [{"type": "string", "pattern": "^a"}, {"type": "null"}]}
    with pytest.raises(RequestError, match=f"at #/properties/b~1c/items/{keyword}$"):
        grammar_of(schema({"properties": {"a": good, "b/c": {"items": bad}, "d": good}}))


def test_a_guide_is_not_refused_for_what_constrains_nothing():
    record = {"type": "object", "propertyNames": {"type": "string"}, "additionalProperties": {}}
    optional = {"anyOf": [{"not": {}}, {"type": "array", "uniqueItems": False}]}
    assert grammar_of(schema({"properties": {"a": record, "b": optional}}))
