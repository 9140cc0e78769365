"""Schemas as generators write them are taken, and those that cannot work are refused clearly."""

import json
import sys

import pytest
from llguidance import LLMatcher, LLTokenizer

from tests.core.models import model
from thinksplit.engines.base import Generation
from thinksplit.engines.guides import check_guide, schema_of
from thinksplit.engines.llguidance import brief, grammar_of
from thinksplit.engines.replay.resuming import Resumer
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Guide, Sampling

BYTES = LLTokenizer("byte")
INT32, INT64, UINT64, DOUBLE = 2**31 - 1, 2**63 - 1, 2**64 - 1, sys.float_info.max


def guide(schema):
    return Guide("json_schema", json.dumps(schema))


def between(kind, low, high):
    return {"type": kind, "minimum": low, "maximum": high}


def allows(schema, text):
    matcher = LLMatcher(BYTES, grammar_of(guide(schema)), log_level=0)
    tokens = list(text.encode())
    return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()


@pytest.fixture(scope="module")
def resumer():
    class Encoder:
        encode_piece = model("qwen3").encode

    return Resumer(model("qwen3").splitter, Encoder)


def replay(resumer, schema, text):
    resumer.check(guide(schema))
    generation = Generation([1], 100, Sampling(), guide(schema))
    return resumer.resume(model("qwen3").encode(text), generation, is_cut=False)[1]


TYPE_LIMITS = {
    "int64": (between("integer", -INT64 - 1, INT64), [0, -9 * 10**18, INT64], [2**63, -(10**19)]),
    "int64 as doubles": (between("integer", -(2.0**63), 2.0**63), [-5, INT64], [10**19, 0.5]),
    "nullable int64": (between(["integer", "null"], -INT64 - 1, INT64), [None, INT64], [2**63]),
    "exclusive int64": (
        {"type": "integer", "exclusiveMinimum": -INT64 - 1, "exclusiveMaximum": INT64},
        [0, -5, 9 * 10**18],
        [INT64, -INT64 - 1],
    ),
    "uint64": (between("integer", 0, UINT64), [0, INT64], [-1, 2**64]),
    "int128": (between("integer", -(2**127), 2**127 - 1), [-5, 5], [2**127]),
    "safe integer": (between("integer", 1 - 2**53, 2**53 - 1), [2**53 - 1], [2**53]),
    "no type": ({"minimum": -INT64 - 1, "maximum": INT64}, [-2.5, 10**18, "a"], [10**19]),
    "number in int64": (between("number", -INT64 - 1, INT64), [-2.5, 9 * 10**18], [10**19]),
    "decimal": (between("number", -(2**96) + 1, 2**96 - 1), [-2.5, 12345.678], [2**96]),
    "float": (between("number", -3.4028235e38, 3.4028235e38), [-2.5, 6.02e23], ["a"]),
    "double": (between("number", -DOUBLE, DOUBLE), [0, -2.5, 6.02e23], ["a"]),
    "rounded double": (between("number", 0, float("1.79769313486232e308")), [2.5], [-1]),
    "unsigned double": (between("number", 0, DOUBLE), [0, 2.5, 10**25], [-0.5]),
    "positive double": (between("number", 5e-324, DOUBLE), [0.001, 3], [0, -1]),
    "negative double": (between("number", -DOUBLE, -5e-324), [-0.001, -3], [0, 1]),
    "string": ({"type": "string", "minLength": 1, "maxLength": INT64}, ["abc"], [""]),
    "list": ({"type": "array", "minItems": 1, "maxItems": INT32}, [[1, 2]], [[]]),
    "map": ({"type": "object", "maxProperties": float(UINT64)}, [{"a": 1}], [[]]),
    "counts as doubles": ({"type": "string", "maxLength": 2.0}, ["ab"], ["abc"]),
}


@pytest.mark.parametrize(("schema", "good", "bad"), TYPE_LIMITS.values(), ids=TYPE_LIMITS)
def test_the_limits_of_a_type_are_taken_and_still_bind(resumer, schema, good, bad):
    holder = {"properties": {"maximum": {"$ref": "#/$defs/a"}}, "$defs": {"a": schema}}
    for value in good:
        text = json.dumps({"maximum": value})
        assert allows(holder, text) and replay(resumer, holder, text), value
    for value in bad:
        text = json.dumps({"maximum": value})
        assert not allows(holder, text), value
        with pytest.raises(RequestError, match="does not fit"):
            replay(resumer, holder, text)


def test_other_compilers_get_the_fitted_schema_too():
    schema = {"type": "array", "maxItems": INT32, "items": between("number", 0, DOUBLE)}
    fitted = {"type": "array", "items": {"type": "number", "minimum": 0}}
    assert json.loads(schema_of(guide(schema))) == fitted


def test_ordinary_bounds_and_literals_are_left_as_written():
    source = '{"maximum":1.50,"maxItems":3,"minimum":true,"const":{"maximum":1e308}}'
    assert schema_of(Guide("json_schema", source)) == source


def test_a_huge_count_cannot_hide_in_a_literal():
    with pytest.raises(RequestError, match="maxItems"):
        check_guide(guide({"$ref": "#/default", "default": {"maxItems": INT32}}))


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


LOOPS = {
    "itself": {"$ref": "#"},
    "a pair": ref("a") | {"$defs": {"a": ref("b"), "b": ref("a")}},
    "a property": {"properties": {"a": {"$ref": "#/properties/a"}}},
    "items": {"items": ref("a"), "$defs": {"a": ref("a")}},
    "allOf": {"allOf": [{"type": "object"}, {"$ref": "#"}]},
    "every branch": {"anyOf": [{"$ref": "#"}, {"oneOf": [{"$ref": "#/anyOf/0"}]}]},
    "an escaped name": ref("a~1b%20c") | {"$defs": {"a/b c": ref("a~1b%20c")}},
}


@pytest.mark.parametrize("schema", LOOPS.values(), ids=LOOPS)
def test_a_loop_of_references_is_refused_before_any_token(resumer, schema):
    for check in (check_guide, grammar_of, resumer.check):
        with pytest.raises(RequestError, match=r"\$ref '#.*' leads into a loop"):
            check(guide(schema))


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [{"$ref": "#"}, {"type": "string"}]},
        {"anyOf": [{"$ref": "#"}, True]},
        {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, {"type": "string"}]},
        {"type": "string", "$defs": {"unused": ref("unused")}},
        ref("a") | {"$defs": {"a": {"$id": "a.json", "$defs": {"a": {}}} | ref("a")}},
    ],
)
def test_a_loop_with_a_way_out_is_taken(schema):
    assert allows(schema, '"a"')


@pytest.mark.parametrize(
    "looping",
    [
        guide({"$ref": "#a", "$defs": {"a": {"$anchor": "a", "$ref": "#a"}}}),
        Guide("ebnf_grammar", "root ::= a\na ::= b\nb ::= a"),
    ],
    ids=["anchor", "grammar"],
)
def test_a_dead_end_that_shows_only_while_generating_is_explained(looping):
    matcher = LLMatcher(BYTES, grammar_of(looping), log_level=0)
    matcher.compute_logit_bias()
    assert "leads only to itself" in brief(matcher.get_error())


@pytest.mark.parametrize(
    ("refused", "reason"),
    [
        (
            guide({"pattern": "^(?=.*a).+$"}),
            r"pattern \^\(\?=\.\*a\)\.\+\$ is refused: look-around",
        ),
        (guide({"patternProperties": {"(?<!a)b": {}}}), r"\(\?<!a\)b is refused: look-around"),
        (guide({"pattern": r"(a)\1"}), "backreferences are not supported"),
        (guide({"pattern": "a\n(?=b)"}), "is refused: look-around"),
        (Guide("regex", "a\n(?=b)"), "is refused: look-around"),
        (guide({"pattern": "a" * 5000 + "(?=b)"}), r"a\.\.\. is refused: look-around"),
        (guide({"minLength": INT64}), "minLength is above"),
        (Guide("regex", "(?!a)b"), r"\(\?!a\)b is refused: look-around"),
        (Guide("regex", "(a"), "unclosed group"),
    ],
)
def test_a_refused_pattern_is_shown_with_its_reason(refused, reason):
    with pytest.raises(RequestError, match=reason) as refusal:
        grammar_of(refused)
    assert "\n" not in str(refusal.value)
    assert len(str(refusal.value)) < 400


def test_the_replay_engine_says_where_a_schema_is_wrong(resumer):
    with pytest.raises(RequestError, match=r"at \$\.properties\.a\.maximum"):
        resumer.check(guide({"properties": {"a": {"maximum": "ten"}}}))
