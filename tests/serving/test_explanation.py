"""`return_explanation`: each token's place agrees with the reply, and hidden reasoning stays so."""

import re

import pytest

from tests.core.fuzzing import TOOLS, Generation
from tests.core.models import model
from thinksplit import Place, SplitOptions, collect
from thinksplit.protocol.messages import End, SplitContext, Start, TokenOptions
from thinksplit.steps.stream_state import StreamState

CALL = '<tool_call>\n{"name": "ring", "arguments": {}}\n</tool_call>'
WORD = re.compile(r"q\d+[ab]")


def explain(subject, prompt, ids, ended="stop", token_options=None, **options):
    context = SplitContext(
        request_id="id",
        received_at=0,
        prompt_tail=subject.splitter.prompt_tail(prompt),
        options=SplitOptions.parse(options),
        token_options=TokenOptions(returns_explanation=True, **token_options or {}),
    )
    state = StreamState(subject.splitter, Start(context, []))
    state.feed(ids[:3])
    state.feed(ids[3:])
    update = state.end(End(ended))
    return update.explanation, collect(update.events)


def explain_text(text, tail="", then=(), **options):
    qwen = model("qwen3")
    return explain(qwen, qwen.encode(qwen.header + tail), qwen.encode(text, *then), **options)[0]


def text_in(explanation, *places):
    return "".join(token.text or "" for token in explanation.tokens if token.place in places)


def test_each_token_has_its_place():
    explanation = explain_text(
        f"Hm.\n</think>\n\nWait.\n{CALL}<|im_end|>", "\n<think>\n", tools=TOOLS
    )
    assert explanation.prompt_tail == "<|im_start|>assistant\n<think>\n"
    assert explanation.start_state == "reasoning"
    assert text_in(explanation, Place.REASONING) == "Hm.\n"
    assert text_in(explanation, Place.CONTENT) == "Wait.\n"
    assert text_in(explanation, Place.CALL) == CALL
    assert text_in(explanation, Place.FRAMING) == "</think>\n\n<|im_end|>"


def test_what_began_like_a_call_and_stayed_text_is_placed_as_text():
    explanation = explain_text("<tool_call>\nno JSON here", tools=TOOLS)
    assert {token.place for token in explanation.tokens} == {Place.CONTENT}
    assert list(explanation.kept_as_text) == ["no_name"]


def test_a_draft_is_reasoning_unless_the_turn_ends_on_it():
    draft = explain_text(f"<think>\nPerhaps {CALL} but no.\n</think>\n\nNo.", tools=TOOLS)
    assert CALL in text_in(draft, Place.REASONING)
    assert text_in(explain_text(f"<think>\nSo\n{CALL}", tools=TOOLS), Place.CALL) == CALL


def test_the_close_marker_after_a_draft_is_framing():
    explanation = explain_text(f"<think>\nHm {CALL}{CALL}</think>Yes", tools=TOOLS)
    assert text_in(explanation, Place.FRAMING) == "<think>\n</think>"


def test_bytes_that_are_no_whole_character_are_placed_with_their_text():
    then = (b"\xff", " x ", "🦀".encode(), b"\xe2\x82", "!")
    explanation = explain_text(f"<think>Hm</think>\n{CALL}\n", then=then, tools=TOOLS)
    assert text_in(explanation, Place.CALL).strip() == CALL
    assert text_in(explanation, Place.CONTENT) == r"\xff x \xf0\x9f\xa6\x80\xe2\x82!"


def test_a_stop_token_is_shown_although_it_is_not_spelled():
    (stop_id,) = model("qwen3").encode(" two")
    explanation = explain_text("One two three", token_options={"stop_ids": frozenset([stop_id])})
    placed = [(token.text, token.place) for token in explanation.tokens]
    assert placed == [("One", Place.CONTENT), (" two", Place.FRAMING)]


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 1500, 250))
def test_words_are_placed_where_the_reply_has_them_and_hidden_ones_never_show(first):
    hidden_words = 0
    for number in range(first, first + 250):
        case = Generation(number)
        given = (case.subject, case.prompt, case.ids, case.ended)
        options = case.options | {"reasoning_format": "separate", "unclosed_reasoning": "reasoning"}
        explanation, result = explain(*given, **options)
        assert len(explanation.tokens) == result.output_tokens, number
        written = "".join(token.text for token in explanation.tokens)
        for place, text in ((Place.REASONING, result.reasoning), (Place.CONTENT, result.content)):
            for word in filter(written.__contains__, WORD.findall(text)):
                assert word in text_in(explanation, place), (number, word)

        hidden, _ = explain(*given, **case.options | {"reasoning_format": "hidden"})
        for token, in_the_open in zip(hidden.tokens, explanation.tokens, strict=True):
            assert token.place is in_the_open.place, number
            assert token.place is not Place.REASONING or token.id is token.text is None, number
        for word in WORD.findall(result.reasoning):
            if written.count(word) == 1:
                assert word not in text_in(hidden, *Place), (number, word)
                hidden_words += 1
    assert hidden_words > 100
