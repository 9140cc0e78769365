"""Guides as llguidance grammars."""

from functools import lru_cache

from llguidance import LLMatcher, grammar_from

from thinksplit.engines.base import Guide
from thinksplit.engines.guides import check_guide, unusable

_LONGEST_REASON = 300


@lru_cache(maxsize=64)
def grammar_of(guide: Guide) -> str:
    """The guide in llguidance's notation, or a `RequestError` that says what is wrong with it."""
    check_guide(guide)
    try:
        grammar = _translate(guide)
        problem = LLMatcher.validate_grammar(grammar)
    except (ValueError, RecursionError) as error:
        problem = str(error)
    if problem:
        raise unusable(guide, brief(problem))
    return grammar


def brief(problem: str) -> str:
    """llguidance follows its message with a listing of the grammar and the parser's state."""
    return problem.strip().partition("\n")[0][:_LONGEST_REASON]


def _translate(guide: Guide) -> str:
    if guide.kind == "regex":
        return LLMatcher.grammar_from_regex(guide.source)
    if guide.kind == "ebnf_grammar":
        return grammar_from("ebnf", guide.source)
    # Given free whitespace, a small model pads until it runs out of tokens.
    # The separators are patterns to newer releases of llguidance, and plain text to older ones.
    return LLMatcher.grammar_from_json_schema(
        guide.source if guide.kind == "json_schema" else '{"type": "object"}',
        overrides={
            "whitespace_flexible": False,
            "whitespace_pattern": None,
            "item_separator": ", ",
            "key_separator": ": ",
        },
    )
