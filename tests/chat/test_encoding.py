"""Prompts get one BOS, and literal spans change nothing but the control tokens in them."""

import dataclasses
import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from tokenizers import AddedToken, Tokenizer, normalizers, pre_tokenizers

from tests import assets
from tests.chat.support import checkpoint as family_checkpoint
from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder, any_of
from thinksplit.errors import RequestError

pytestmark = pytest.mark.slow

TURN_ENDS = {
    "qwen3": "<|im_end|>",
    "gpt_oss": "<|end|>",
    "gemma4": "<turn|>",
    "llama2": "</s>",
    "metaspace": "</s>",
    "llama3": "<|eot_id|>",
    "deepseek_r1": "<｜end▁of▁sentence｜>",
    "mistral": "[/INST]",
}


@cache
def checkpoint(name):
    if name in assets.FAMILIES:
        return family_checkpoint(name)
    if name != "metaspace":
        return Checkpoint.open(assets.vocabulary(name))
    # The newer way to write a SentencePiece tokenizer, which puts a space only at the very start.
    llama2 = Checkpoint.open(assets.vocabulary("llama2"))
    llama2.tokenizer.normalizer = normalizers.Sequence([])
    llama2.tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return llama2


@cache
def encoder(name):
    return PromptEncoder(checkpoint(name))


def own_ids(name, text):
    return checkpoint(name).tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("name", ["llama2", "llama3", "gemma4", "mistral", "deepseek_v4_1", "lfm2"])
@pytest.mark.parametrize("written", [0, 1, 2])
def test_a_model_that_uses_a_bos_gets_exactly_one(name, written):
    bos = checkpoint(name).special_tokens["bos_token"]
    assert encoder(name).encode(bos * written + "Hello") == own_ids(name, bos + "Hello")


@pytest.mark.parametrize("name", ["qwen3", "gpt_oss", "smollm3", "smollm2"])
def test_a_model_that_uses_no_bos_gets_none(name):
    assert encoder(name).encode("Hello") == own_ids(name, "Hello")


def test_no_eos_is_appended_whatever_the_tokenizer_would_do():
    llama2 = checkpoint("llama2")
    settings = json.loads(llama2.tokenizer.to_str())
    processor = settings["post_processor"]
    processor["single"].append({"SpecialToken": {"id": "</s>", "type_id": 0}})
    processor["special_tokens"]["</s>"] = {"id": "</s>", "ids": [2], "tokens": ["</s>"]}
    appending = dataclasses.replace(llama2, tokenizer=Tokenizer.from_str(json.dumps(settings)))
    assert appending.tokenizer.encode("Hello").ids[-1] == 2
    assert PromptEncoder(appending).encode("Hello") == own_ids("llama2", "<s>Hello")


@pytest.mark.parametrize(("name", "token"), TURN_ENDS.items())
def test_a_literal_token_is_spelled_as_if_the_vocabulary_lacked_it(name, token):
    text = f"😀 a{token}b  {token} c"
    tokenizer = checkpoint(name).tokenizer
    tokenizer.encode_special_tokens = True
    try:
        expected = encoder(name).encode(text)
    finally:
        tokenizer.encode_special_tokens = False
    assert tokenizer.token_to_id(token) not in expected
    assert encoder(name).encode(text, [(0, len(text))]) == expected


@pytest.mark.parametrize(("name", "token"), TURN_ENDS.items())
def test_spans_leave_everything_else_as_the_tokenizer_has_it(name, token):
    text = f"one{token}two\n\n\n  <table> three {token} four{token}"
    spans = [(1, 2), (text.index("two"), text.index("ree"))]
    assert encoder(name).encode(text, spans) == encoder(name).encode(text)


@pytest.mark.parametrize(("name", "token"), TURN_ENDS.items())
def test_only_a_token_that_touches_a_span_is_literal(name, token):
    text = f"😀{token}{token}{token}"
    last_character = 1 + 2 * len(token) - 1
    ids = encoder(name).encode(text, [(last_character, last_character + 1)])
    tokenizer = checkpoint(name).tokenizer
    assert ids.count(tokenizer.token_to_id(token)) == 2
    assert ids[-1] == tokenizer.token_to_id(token)
    assert token in tokenizer.decode(ids, skip_special_tokens=True)


def test_a_real_token_still_swallows_the_whitespace_beside_it():
    smollm2 = Checkpoint.open(assets.vocabulary("smollm2"))
    smollm2.tokenizer.add_special_tokens([AddedToken("<|end|>", lstrip=True, rstrip=True)])
    text = "one <|end|>\n two"
    assert PromptEncoder(smollm2).encode(text, [(0, 1)]) == smollm2.tokenizer.encode(text).ids


def test_a_typed_bos_is_text():
    ids = encoder("llama2").encode("<s>Hi", [(0, 3)])
    assert ids.count(1) == 1
    assert checkpoint("llama2").tokenizer.decode(ids) == "<s>Hi"


@pytest.mark.parametrize(("name", "token"), TURN_ENDS.items())
def test_a_piece_continues_a_generation_exactly(name, token):
    tokenizer = checkpoint(name).tokenizer
    for piece in (f"ing{token}", f" and\n{token}more"):
        ids = encoder(name).encode_piece(piece)
        assert tokenizer.token_to_id(token) in ids
        whole = tokenizer.decode(own_ids(name, "think") + ids, skip_special_tokens=False)
        assert whole == "think" + piece


@pytest.mark.parametrize(
    ("name", "control", "ordinary"),
    [
        ("qwen3", ["<|im_start|>", "<tool_response>", "</think>", "<tool_call>"], []),
        ("deepseek_r1", ["<｜User｜>", "<｜tool▁sep｜>", "｜DSML｜", "<think>"], []),
        ("gemma4", ["<|turn>", '<|"|>', "<bos>"], ["<table>", "</b>", "\n\n", "▁▁"]),
        ("glm", ["<|user|>", "<arg_key>", "[gMASK]"], []),
    ],
)
def test_control_tokens_are_those_that_structure_a_conversation(name, control, ordinary):
    added = {
        token.content for token in checkpoint(name).tokenizer.get_added_tokens_decoder().values()
    }
    assert set(control) <= set(encoder(name).control_tokens)
    assert set(ordinary) <= added - set(encoder(name).control_tokens)


@pytest.mark.parametrize(
    "spans",
    [[(-1, 2)], [(3, 2)], [(0, 6)], [(2, 4), (0, 1)], [(0, 3), (2, 4)], [(1,)], [("a", 2)], [3]],
)
def test_bad_spans_are_refused(spans):
    with pytest.raises(RequestError, match="literal_spans"):
        encoder("qwen3").encode("Hello", spans)


@pytest.mark.parametrize("method", ["encode", "encode_piece"])
def test_a_lone_surrogate_is_refused(method):
    with pytest.raises(RequestError, match="surrogate"):
        getattr(encoder("qwen3"), method)("a\udc00")


def test_threads_do_not_disturb_each_other():
    text = "Stop<|im_end|> " * 200
    jobs = [[], [(0, len(text))], [(0, 100)]] * 20
    expected = [encoder("qwen3").encode(text, spans) for spans in jobs]
    shared = PromptEncoder(checkpoint("qwen3"))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda spans: shared.encode(text, spans), jobs)) == expected


def test_the_longest_of_several_texts_matches():
    assert any_of(["<a", "<a>", "<ab>", "."]).findall("<ab <a> <ab> x.") == [
        "<a",
        "<a>",
        "<ab>",
        ".",
    ]
    assert any_of([]).search("anything") is None
