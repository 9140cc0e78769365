"""Calls are banned only where the engine can, and where that stops all of a family's syntaxes."""

import pytest

from tests.chat.support import checkpoint
from tests.core.models import model
from thinksplit.errors import RequestError
from thinksplit.families import BUILT_IN
from thinksplit.generation.call_ban import call_ban


class Biased:
    applies = frozenset({"logit_bias"})

    def check(self, sampling, guide):
        pass

    def ignored(self, sampling):
        return {}


class Refusing(Biased):
    def check(self, sampling, guide):
        raise RequestError("logit_bias: not with speculation")


class Ignoring(Biased):
    def ignored(self, sampling):
        return {"logit_bias": "not by this sampler"}


def banned(engine, family):
    tokenizer = checkpoint(family).tokenizer
    added = {token.content: n for n, token in tokenizer.get_added_tokens_decoder().items()}
    return [tokenizer.id_to_token(each) for each in call_ban(engine, BUILT_IN[family], added)]


@pytest.mark.parametrize(
    ("family", "tokens"),
    [
        ("qwen3_5", ["<tool_call>"]),
        ("mistral", ["[TOOL_CALLS]"]),
        ("gemma4", ["<|tool_call>"]),
        ("llama3", []),
        ("gpt_oss", []),
        ("deepseek_v4_1", []),
    ],
)
def test_only_an_opener_that_is_an_added_token_is_banned(family, tokens):
    assert banned(Biased(), family) == tokens


@pytest.mark.parametrize(
    ("family", "tokens"),
    [("attributes", []), ("recipients", []), ("id_first", ["<|tool_calls|>"])],
)
def test_a_token_that_also_opens_other_parts_of_a_turn_is_not_banned(family, tokens):
    subject = model(family)
    added = {it.content: n for n, it in subject.tokenizer.get_added_tokens_decoder().items()}
    ban = call_ban(Biased(), subject.family, added)
    assert list(map(subject.tokenizer.id_to_token, ban)) == tokens


@pytest.mark.parametrize("engine", [Refusing(), Ignoring()], ids=["refusing", "ignoring"])
def test_an_engine_that_would_not_apply_the_ban_has_none(engine):
    assert banned(engine, "qwen3_5") == []
