"""A model that writes whatever a grammar allows, and likes the markers and their look-alikes."""

from functools import cache, lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from tests.core.models import Plain
from thinksplit.call_grammar.calls import CallGrammars
from thinksplit.split.syntax import CDATA_CLOSE, CDATA_OPEN, CallLabel

_AWKWARD = [
    *"\"'`,:=<>[]{}()\\\n ",
    "null",
    "None",
    "true",
    "12",
    "-0.5",
    "</",
    "</p>",
    "🦀",
    "\n\n",
]
_AWKWARD += ['", "', "', text='", ", count=", "</param", "```", "<a>", CDATA_OPEN, CDATA_CLOSE]
_CLOSING = ['"', "]", "}", ")", ">", ",", ":", "=", '">', "@", ".", "a"]
_WANDERING_STEPS, _MOST_STEPS = 60, 3000


@cache
def grammars(model):
    return CallGrammars(model.splitter.compiled)


def compiled(model, schemas, allows_several=True):
    return grammars(model).compile(functions(schemas), allows_several)


def functions(schemas):
    return [{"name": name, "parameters": schema} for name, schema in schemas.items()]


def tools(schemas):
    return [{"type": "function", "function": each} for each in functions(schemas)]


@cache
def _tokenizer(tokenizer, end_id):
    return LLTokenizer(tokenizer.to_str(), eos_token=end_id)


def matcher(model, grammar):
    return _compiled_matcher(model, grammar).deep_copy()


@lru_cache(maxsize=2)
def _compiled_matcher(model, grammar):
    tokenizer = _tokenizer(model.tokenizer, model.splitter.end_ids[0])
    return LLMatcher(tokenizer, LLMatcher.grammar_from_lark(grammar.after("")), log_level=0)


def allows(model, grammar, *pieces):
    ids, walker = model.encode(*pieces), matcher(model, grammar)
    return walker.try_consume_tokens(ids) == len(ids) and walker.is_accepting()


@cache
def _fragments(model):
    frame = model.family.call_frame(CallLabel())
    markers = [text for _, text in model.family.markers()]
    markers += [f"\n{text}" for text in markers] + [frame.after_arguments, frame.before_next_name]
    syntax = next(iter(model.family.calls), None)
    ends = [getattr(syntax, name, "") for name in ("value_close", "quote", "call_close")]
    ends += [getattr(syntax, "tag_prefix", "") + "</", f"\n{ends[0]}", CDATA_CLOSE + ends[0]]
    ends += [frame.after_last_call]
    closing = [model.encode(text) for text in (*ends, *_CLOSING, *"]}" * 3)]
    awkward = [model.encode(Plain(text)) for text in (*markers, *_AWKWARD)]
    return closing, [*closing[:-6], *map(model.encode, markers), *awkward]


def walk(model, walker, rng):
    """The tokens of one turn. They are consumed as TensorRT-LLM does it."""
    closing, awkward = _fragments(model)
    ids, end_ids = [], model.splitter.end_ids
    for step in range(_MOST_STEPS):
        allowed = np.frombuffer(walker.compute_logit_bias(), np.uint8)
        assert not walker.is_error(), walker.get_error()
        is_tired = step > _WANDERING_STEPS
        if (ends := [each for each in end_ids if allowed[each]]) and rng.random() < 0.6:
            chosen = [rng.choice(ends)]
        elif rng.random() < (0.9 if is_tired else 0.7) and (
            fitting := [it for it in (closing if is_tired else awkward) if it and allowed[it[0]]]
        ):
            chosen = rng.choice(fitting)
        else:
            choices = np.flatnonzero(allowed)
            chosen = [int(choices[rng.randrange(len(choices))])]
        ids += chosen[: walker.try_consume_tokens(chosen[:1] if chosen[0] in end_ids else chosen)]
        if chosen[0] in end_ids:
            return ids
    raise AssertionError(f"the walk does not end: {model.tokenizer.decode(ids, False)[-300:]}")
