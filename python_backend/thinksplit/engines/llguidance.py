"""Guides for llguidance."""

import json
import re
from bisect import bisect_left
from functools import lru_cache

from llguidance import LLMatcher
from llguidance.gbnf_to_lark import gbnf_to_lark

from thinksplit.engines.guides import check_guide, schema_of, unusable
from thinksplit.engines.schemas import (
    BEYOND_GRAMMARS,
    Schema,
    located_subschemas,
    pointer,
    subschemas,
)
from thinksplit.protocol.sampling import Guide

# Given free whitespace, a small model pads until it runs out of tokens. The separators are
# patterns to newer releases of llguidance and plain text to older ones; these read the same.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_SUSPECTS = {*BEYOND_GRAMMARS, "oneOf", "pattern", "patternProperties", "propertyNames", "$ref"}
_SUSPECTS |= {"minProperties", "maxProperties", "minContains", "maxContains", "then", "else"}
_LONGEST_REASON = 300
_LONGEST_PATTERN = 100
# A bad pattern is shown with carets under its fault, and only then comes the reason.
_BAD_PATTERN = re.compile(r"regex parse error:\n(?: {4}(.*)\n[ ^]+\n|(?:.*\n)*?)error: (.*)")
_DEAD_END = (
    "it reaches a point where no text can follow, as when a rule or $ref leads only to itself"
)


@lru_cache(maxsize=64)
def grammar_of(guide: Guide) -> str:
    """What an `LLMatcher` takes, or a `RequestError` that says what is wrong with the guide."""
    check_guide(guide)
    grammar, problem = _compile(guide)
    if problem:
        place = _place_of_problem(guide) if guide.kind == "json_schema" else None
        raise unusable(guide, brief(problem) + (f", at {place[:_LONGEST_REASON]}" if place else ""))
    return grammar


def _compile(guide: Guide) -> tuple[str, str]:
    """The grammar, and what is wrong with it."""
    try:
        if guide.kind == "regex":
            grammar = LLMatcher.grammar_from_regex(guide.source)
        elif guide.kind == "ebnf_grammar":
            grammar = LLMatcher.grammar_from_lark(source_for_llguidance(guide))
        else:
            grammar = LLMatcher.grammar_from_json_schema(source_for_llguidance(guide))
        return grammar, LLMatcher.validate_grammar(grammar)
    except Exception as error:  # The EBNF reader raises nothing more specific.
        return "", str(error) or type(error).__name__


def _place_of_problem(guide: Guide) -> str | None:
    """llguidance does not say where a keyword stands, so they are taken out until it is found."""

    def suspects_in(schema: Schema) -> list[tuple[str, Schema, str]]:
        parts = located_subschemas(schema)
        return [(path, part, each) for path, part in parts for each in part if each in _SUSPECTS]

    def fails_with_first(count: int) -> bool:
        schema = json.loads(guide.source)
        for _, part, keyword in suspects_in(schema)[count:]:
            del part[keyword]
        return bool(_compile(Guide(guide.kind, json.dumps(schema)))[1])

    suspects = suspects_in(json.loads(guide.source))
    if not (count := bisect_left(range(len(suspects)), True, key=fails_with_first)):
        return None
    path, _, keyword = suspects[count - 1]
    return pointer(path, keyword)


def source_for_llguidance(guide: Guide) -> str:
    """The pattern as it is, the grammar in Lark's notation, or the schema with its layout."""
    if guide.kind == "regex":
        return guide.source
    if guide.kind == "ebnf_grammar":
        return gbnf_to_lark(guide.source)
    schema = json.loads(schema_of(guide))
    for part in subschemas(schema):
        # In JSON Schema a format is only an annotation, but llguidance fails on one that it does
        # not know. The release that TensorRT-LLM pins does not even know `uri`.
        if isinstance(part.get("format"), str) and not _knows_format(part["format"]):
            del part["format"]
    return json.dumps(schema | {"x-guidance": _LAYOUT})


@lru_cache(maxsize=256)
def _knows_format(name: str) -> bool:
    grammar = LLMatcher.grammar_from_json_schema(json.dumps({"type": "string", "format": name}))
    return not LLMatcher.validate_grammar(grammar)


def brief(problem: str) -> str:
    """llguidance follows its message with a listing of the grammar and the parser's state."""
    if problem.startswith("NoExtensionBias"):
        return _DEAD_END
    if found := _BAD_PATTERN.search(problem):
        pattern, reason = found.groups()
        if not pattern:
            return f"a pattern is refused: {reason}"
        shown = pattern if len(pattern) <= _LONGEST_PATTERN else f"{pattern[:_LONGEST_PATTERN]}..."
        return f"the pattern {shown} is refused: {reason}"
    return problem.strip().partition("\n")[0].rstrip(":")[:_LONGEST_REASON]
