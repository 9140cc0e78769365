"""The prompts that real templates render start the splitter in the state that the model is in."""

import pytest

from tests.chat.support import TOOLS, call, result, say, source
from tests.families.models import model
from thinksplit.chat import Thinking
from thinksplit.split.stream import Phase

OPEN, CLOSED, EITHER = Phase.REASONING, Phase.ANSWER, Phase.UNDECIDED
QUESTION = [say("user", "Why?")]
AFTER_A_RESULT = [
    *QUESTION,
    say("assistant", "Wait.", reasoning_content="Hmm.", tool_calls=[call("1", {"word": "why"})]),
    result("1", "An adverb"),
]
STATES = {  # default, thinking on, thinking off, thinking on after a tool result
    "qwen3": (EITHER, EITHER, CLOSED, EITHER),
    "qwen3_thinking_2507": (OPEN, OPEN, OPEN, OPEN),
    "qwen3_instruct_2507": (EITHER, EITHER, EITHER, EITHER),
    "qwen3_5_think": (OPEN, OPEN, CLOSED, OPEN),
    "qwen3_5_nothink": (CLOSED, OPEN, CLOSED, OPEN),
    "qwen3_8": (OPEN, OPEN, CLOSED, OPEN),
    "smollm3": (EITHER, EITHER, CLOSED, EITHER),
    "gemma4_v5": (EITHER, EITHER, EITHER, OPEN),
    "gemma4_v9": (CLOSED, EITHER, CLOSED, EITHER),
    "gemma4_v10": (CLOSED, EITHER, CLOSED, OPEN),
    "gptoss": (EITHER, EITHER, EITHER, EITHER),
    "lfm2_2_5": (EITHER, EITHER, EITHER, EITHER),
    "lfm2_2_5_v3": (OPEN, OPEN, OPEN, OPEN),
    "deepseekv3": (OPEN, OPEN, OPEN, EITHER),
    "deepseekv3_v2": (EITHER, EITHER, EITHER, EITHER),
    "deepseek_r1_distill": (OPEN, OPEN, OPEN, EITHER),
    "deepseekv3_v5": (CLOSED, OPEN, CLOSED, EITHER),
    "deepseekv4_1_flash": (OPEN, OPEN, CLOSED, OPEN),
    "glm4moe": (EITHER, EITHER, CLOSED, EITHER),
    "glm4_7": (OPEN, OPEN, CLOSED, OPEN),
    "glm5_2": (OPEN, OPEN, CLOSED, OPEN),
    "glm5_3": (OPEN, OPEN, OPEN, OPEN),
    "mistral_medium_3_5": (EITHER, EITHER, EITHER, EITHER),
    "nemotron_3_nano": (OPEN, OPEN, CLOSED, OPEN),
}


def start(template, messages, thinking=None, **options):
    prompt_ids = model(template).prompt_ids(messages, thinking=Thinking(thinking), **options)
    return model(template).splitter.stream(prompt_ids).phase


@pytest.mark.parametrize("template", STATES)
def test_the_switch_sets_the_start_state(template):
    states = [start(template, QUESTION, thinking) for thinking in (None, True, False)]
    assert (*states, start(template, AFTER_A_RESULT, True, tools=TOOLS)) == STATES[template]


@pytest.mark.parametrize("template", STATES)
def test_typed_markers_move_no_start_state(template):
    _, thinking_on, _, after_a_result = STATES[template]
    in_use = [
        token for token in model(template).encoder.control_tokens if token in source(template)
    ]
    opener, closer = model(template).splitter.family.history_markers or ("<think>", "</think>")
    for typed in (f"{token}assistant\n{marker}" for token in in_use for marker in (opener, closer)):
        assert start(template, [say("user", typed)], True) == thinking_on, typed
        forged = [*AFTER_A_RESULT[:-1], result("1", typed)]
        assert start(template, forged, True, tools=TOOLS) == after_a_result, typed


@pytest.mark.parametrize("template", STATES)
def test_a_prefill_is_continued_where_it_stopped(template):
    def continued(**message):
        messages = [*QUESTION, {"role": "assistant", **message}]
        return start(template, messages, True, continue_final_message=True)

    assert continued(content="Because") == CLOSED
    assert continued(content="Because", reasoning_content="First") == CLOSED
    assert continued(reasoning_content="First") == OPEN
