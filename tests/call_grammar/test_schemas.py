"""A grammar lets a model write what it means, names what it cannot enforce, and always compiles."""

import json

import pytest

from tests.call_grammar.schemas import (
    BOOLEAN,
    INTEGER,
    NULL,
    SCHEMAS,
    TEXT,
    either,
    fields,
    of,
    ref,
)
from tests.call_grammar.test_walks import SUBJECTS, check_walk
from tests.call_grammar.walking import allows, compiled, matcher
from tests.core.models import model
from thinksplit.split.syntax import Call

CODE = 'if (a[i]<3 && b) {\n\treturn "<p>it\'s</p>\\n";\n}\n'
MEANT = [
    ("ring", {}),
    ("save", {"text": CODE, "count": -3, "is_draft": False}),
    ("save", {"is_draft": True, "text": ""}),
    ("files.write-all", {"paths": ["a b", CODE], "meta": {"note": "日本 🦀"}}),
    ("optional", {"ab": 2.5, "abc": True, "b": None, "z": 0}),
    ("unions", {"limit": 12, "tags": [1, 2], "name": None, "flag": "no", "size": 0.5}),
    ("unions", {"limit": "all", "tags": "one", "name": "Fingal", "flag": "yes", "size": "2 m"}),
    ("numbers", {"id": 2**63 - 1, "share": 0.25, "step": 95, "cold": -4}),
    ("strings", {"code": "AB-123", "link": "https://a.b/c", "short": "<é>", "body": CODE * 3}),
    ("formats", {"date": "2024-02-29", "date-time": "2026-12-31T23:59:59.5+01:00"}),
    ("formats", {"email": "a.b+c@d-e.org", "ipv6": "fe80::1", "uri": "https://a.b/?c=d%20e#f"}),
    ("pydantic", {"pet": {"kind": "cat", "lives": 9}, "best": {"kind": "dog", "tricks": []}}),
    ("tree", {"root": {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}}),
    ("zod", {"env": {"PATH": "/bin", "e": ""}, "by_day": {"tue": 2}, "note": "n"}),
    ("map", {"id": 1, "idle": True, "i": False}),
    ("keys", {"first name": "A", "page[size]": 2, "$top": True, "città": None}),
]
NOT_MEANT = [
    ("tides", {}),
    ("save", {}),
    ("save", {"text": "a", "colour": "red"}),
    ("save", {"text": "a", "count": 1.5}),
    ("numbers", {"id": 1, "share": 0, "step": 5, "cold": -4}),
    ("formats", {"date": "2023-02-29"}),
    ("pydantic", {"pet": {"kind": "cat"}}),
]


@pytest.mark.parametrize(("family", "vocabulary"), SUBJECTS)
def test_it_allows_what_the_family_writes_for_valid_calls_alone(family, vocabulary):
    subject = model(family, vocabulary)
    grammar = compiled(subject, SCHEMAS)

    def written(*calls):
        return subject.family.write_calls([Call(*call, id="abcDEF123") for call in calls])

    assert [call for call in MEANT if not allows(subject, grammar, written(call))] == []
    assert [call for call in NOT_MEANT if allows(subject, grammar, written(call))] == []
    assert allows(subject, grammar, several := written(*MEANT[:3]))
    assert not allows(subject, compiled(subject, SCHEMAS, allows_several=False), several)


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("glm", "<tool_call>save<arg_key>text</arg_key><arg_value>a</arg_value></tool_call>" * 2),
        ("glm", "<tool_call>save\n<arg_key>text</arg_key>\n<arg_value>a</arg_value>\n</tool_call>"),
        ("glm", "<tool_call>ring</tool_call><|observation|>"),
        ("mistral", '[TOOL_CALLS]save[ARGS]{"text":"a","count":1}'),
        (
            "gpt_oss",
            "<|channel|>commentary to=functions.ring <|constrain|>json<|message|>{}<|call|>",
        ),
        (
            "qwen3_5",
            "<tool_call>\n<function=optional>\n<parameter=abc>\nTrue\n</parameter>\n</function>"
            "\n</tool_call>",
        ),
    ],
)
def test_it_allows_the_spacing_and_the_end_tokens_that_models_use(family, text):
    assert allows(model(family), compiled(model(family), SCHEMAS), text)


UNENFORCED = {
    "uniqueItems": of("array", items=INTEGER, uniqueItems=True),
    "pattern": of("string", pattern="^(?=.*a).+$"),
    "format": of("string", format="regex"),
    "oneOf": {"oneOf": [INTEGER, of("number")]},
    "not": of("string", **{"not": {"const": "a"}}),
    "$ref": {"$ref": "https://example.invalid/a.json"},
    "maxItems": of("array", items=NULL, maxItems=20_000),
    "minProperties": of("object", additionalProperties=NULL, minProperties=2),
    "maximum": of("integer", minimum=5, maximum=4),
}


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5", "gemma4", "lfm2"])
@pytest.mark.parametrize("keyword", UNENFORCED)
def test_what_cannot_be_enforced_is_named_and_the_rest_still_binds(family, keyword):
    subject, schema = model(family, "smollm2"), fields(a=UNENFORCED[keyword], b=BOOLEAN)
    grammar = compiled(subject, {"f": schema})
    assert grammar.unenforced == (f"f#/properties/a/{keyword}",)
    check_walk(subject, matcher(subject, grammar), {"f": fields(a={}, b=BOOLEAN)}, keyword)


def chained(length):
    links = {f"{n}": fields([], next=ref(n + 1)) for n in range(length)}
    # Each link is first met right under the root, so that no reader goes deep to find it.
    return fields([], **{key: ref(key) for key in reversed(links)}) | {"$defs": links}


TOO_MUCH = {
    "nothing fits": fields(a=False),
    "no object": of("array"),
    "no way out": fields(again={"$ref": "#"}),
    "combinations": {"allOf": [either(fields(**{f"a{n}": NULL}), {}) for n in range(40)]},
    "optional keys": fields([], **{f"k{n}": NULL for n in range(3000)}),
    "a chain": chained(1000),
    "length": fields(a={"description": "a" * 100_000}),
}


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5", "minimax_m3"])
@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_tool_that_is_too_much_is_held_to_its_name_and_spoils_no_other(family, name):
    subject = model(family, "smollm2")
    grammar = compiled(subject, {"f": TOO_MUCH[name], "save": SCHEMAS["save"]})
    assert grammar.unenforced == ("f#",)
    calls = [Call("f", {"any": "thing"}), Call("save", {"text": "a"}), Call("save", {})]
    verdicts = [allows(subject, grammar, subject.family.write_calls([each])) for each in calls]
    assert verdicts == [True, True, False]


NONSENSE = [None, True, 0, -1, 1.5, 10**30, "", "#", "a", [], [None], [[]], {}, {"a": 1}, [{}, 1]]
KEYWORDS = ("type", "properties", "required", "additionalProperties", "patternProperties", "items")
KEYWORDS += ("propertyNames", "prefixItems", "minItems", "maxItems", "minProperties", "enum", "not")
KEYWORDS += ("maxProperties", "const", "anyOf", "oneOf", "allOf", "$ref", "$defs", "pattern")
KEYWORDS += ("format", "minLength", "maxLength", "minimum", "exclusiveMaximum", "multipleOf")


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5", "gemma4", "minimax_m3"])
def test_a_schema_that_is_nonsense_still_gives_a_grammar(family):
    subject = model(family, "smollm2")
    for keyword in KEYWORDS:
        parts = [{keyword: value} for value in NONSENSE]
        parts += [part | {"enum": [1, "a", [1], {"a": 1}]} for part in parts]
        schemas = {f"f{n}": fields(a=part, b=TEXT) | part for n, part in enumerate(parts)}
        before = json.dumps(schemas)
        grammar = compiled(subject, schemas | {"save": SCHEMAS["save"]})
        assert not any(place.startswith("save") for place in grammar.unenforced), keyword
        assert not matcher(subject, grammar).is_error() and json.dumps(schemas) == before
