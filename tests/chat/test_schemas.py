"""Schemas for the templates that show only part of one."""

import copy
import json

import pytest

from tests.chat.support import chat, say

PARTIAL = ["gptoss", "gemma4_v3", "gemma4_v10", "qwen3_coder_v2"]
TEXT = {"type": "string"}


def prompt_for(name, schema, **options):
    tool = {"type": "function", "function": {"name": "book", "parameters": schema}}
    return chat(name, **options).render([say("user", "Go")], tools=[tool])


def shown(name, schema):
    return prompt_for(name, schema).text


def holding(schema, **definitions):
    return {"type": "object", "properties": {"trip": schema}, "$defs": definitions}


def to(name):
    return {"$ref": f"#/$defs/{name}"}


@pytest.mark.parametrize("name", PARTIAL)
@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (to("Port"), TEXT),
        ({"allOf": [to("Port")], "title": "Trip"}, TEXT),
        ({"anyOf": [to("Port"), {"type": "null"}]}, TEXT | {"nullable": True}),
        ({"type": ["string", "null"]}, TEXT | {"nullable": True}),
        ({"const": "Oban"}, TEXT | {"enum": ["Oban"]}),
    ],
)
def test_an_equal_schema_is_shown_in_the_templates_own_notation(name, given, plain):
    text = shown(name, holding(given, Port=TEXT))
    assert text == shown(name, holding(plain))
    assert "Schema:" not in text


def test_the_rest_goes_into_the_nearest_description():
    inner = {"type": "object", "properties": {"cars": {"type": "number", "maximum": 9}}}
    schema = holding(inner | {"description": "Where to"})
    assert '// Where to Schema: {"properties": {"cars": {"maximum": 9}}}\n' in shown(
        "gptoss", schema
    )
    assert 'cars:{description:<|"|>Schema: {"maximum": 9}<|"|>' in shown("gemma4_v10", schema)


def test_a_reference_may_point_at_another_property():
    properties = {"a/b": TEXT | {"enum": ["Oban"]}, "back": {"$ref": "#/properties/a~1b"}}
    assert 'back?: "Oban"' in shown("gptoss", {"properties": properties})


@pytest.mark.parametrize("name", PARTIAL)
@pytest.mark.parametrize(("levels", "width"), [(40, 8), (2000, 1)], ids=["bomb", "chain"])
def test_references_cost_no_more_than_the_schemas_size(name, levels, width):
    definitions = {
        f"L{n}": {"type": "object", "properties": {f"p{k}": to(f"L{n + 1}") for k in range(width)}}
        for n in range(levels)
    }
    schema = holding(to("L0"), **definitions, **{f"L{levels}": {"enum": ["the_end"]}})
    text = shown(name, schema)
    assert "the_end" in text
    assert len(text) < 2 * len(json.dumps(schema))


@pytest.mark.parametrize("name", PARTIAL)
def test_a_recursive_reference_keeps_its_definition(name):
    node = {"type": "object", "properties": {"next_stop": to("Stop"), "whole": {"$ref": "#"}}}
    text = shown(name, holding(to("Stop"), Stop=node))
    assert '"$ref": "#/$defs/Stop"' in text and '"$defs": {"Stop": {' in text


@pytest.mark.parametrize("name", PARTIAL)
@pytest.mark.parametrize(
    "odd",
    [
        {"$ref": "https://example.com/odd_one"},
        {"$ref": ["odd_one"]},
        {"$ref": "#/$defs/odd_one"},
        {"type": {"odd_one": 1}},
        {"type": ["string", "integer"], "enum": ["odd_one", 1]},
        {"type": "string", "enum": "odd_one"},
        {"type": "string", "description": {"odd_one": 1}},
        {"type": "array", "items": [{"const": "odd_one"}, True]},
        {"type": "object", "properties": ["odd_one"], "required": True},
        {"type": "object", "properties": {"odd_one": True, "never": False}},
        {"type": "object", "required": ["odd_one"]},
        {"oneOf": [TEXT, {"type": "number"}], "default": {"odd_one": 1}},
        {"anyOf": "odd_one"},
        "odd_one",
    ],
    ids=str,
)
def test_an_odd_schema_is_shown_and_left_unchanged(name, odd):
    schemas = [holding(odd), holding({"type": "array", "items": odd})]
    for schema in schemas + [odd] * isinstance(odd, dict):
        before = copy.deepcopy(schema)
        assert "odd_one" in shown(name, schema)
        assert schema == before


def test_what_moves_into_a_description_is_protected():
    schema = holding(to("Port"), Port=TEXT | {"pattern": "<|end|>"})
    prompt = prompt_for("gptoss", schema, control_tokens=("<|end|>",))
    assert [prompt.text[slice(*span)] for span in prompt.literal_spans] == ["<|end|>"]


@pytest.mark.parametrize(
    "choice",
    [
        {"type": ["string", "number"]},
        {"oneOf": [TEXT, {"type": "number"}]},
        {"anyOf": [TEXT, {"type": "number"}]},
    ],
)
def test_a_choice_of_types_keeps_the_templates_own_notation(choice):
    assert "(_: {\ntrip?: string | number,\n" in shown("gptoss", holding(choice))


@pytest.mark.parametrize("name", PARTIAL)
@pytest.mark.parametrize("members", [{}, {"properties": {"port": TEXT}}])
def test_an_objects_default_is_shown_and_is_no_property(name, members):
    text = shown(name, holding({"type": "object", "default": {"port": "Oban"}} | members))
    assert "Oban" in text and "default:{" not in text


@pytest.mark.parametrize("name", PARTIAL)
def test_half_a_surrogate_pair_in_a_schema_is_replaced(name):
    assert "Calm \ufffd" in shown(name, holding(TEXT | {"description": "Calm \ud83c"}))
