"""Trying a grammar on llguidance, with a vocabulary of bytes.

Only a running matcher shows that a pattern matches nothing, or costs too much. In an engine that
would fail a request that has already begun.
"""

import re
from functools import lru_cache

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

_BYTES = LLTokenizer("byte")
_TOKEN_IDS = re.compile(r"<\[[\d,]+\]>")
# A part has a fifth of the fuel that an engine gives to the whole grammar.
_PART_LIMITS = LLParserLimits(initial_lexer_fuel=200_000)


def compiles(grammar: str) -> bool:
    return _can_begin(_matcher(_TOKEN_IDS.sub("<[256]>", grammar), LLParserLimits()))


@lru_cache(maxsize=4096)
def matches_anything(expression: str) -> bool:
    """`expression` is the body of a terminal, or a `%json`."""
    return _can_begin(_matcher(_grammar_of(expression), _PART_LIMITS))


def matches(expression: str, text: str) -> bool:
    """Python's own patterns backtrack, so a client could keep them busy for ever."""
    matcher, tokens = _matcher(_grammar_of(expression), _PART_LIMITS), list(text.encode())
    return matcher.try_consume_tokens(tokens) == len(tokens) and matcher.is_accepting()


def _grammar_of(expression: str) -> str:
    if expression.startswith("%json"):
        return f"start: {expression}"
    return f"start: PART\nPART: {expression}"


def _matcher(grammar: str, limits: LLParserLimits) -> LLMatcher:
    return LLMatcher(_BYTES, LLMatcher.grammar_from_lark(grammar), log_level=0, limits=limits)


def _can_begin(matcher: LLMatcher) -> bool:
    matcher.compute_bitmask()
    return not matcher.is_error()
