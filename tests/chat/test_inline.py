"""In an earlier answer, a block of reasoning is told from a mention of its markers."""

import pytest

from tests.chat.support import chat, say
from thinksplit.chat import Thinking

QUESTION = say("user", "Why?")


def earlier(name, content, protect=True, **fields):
    template = chat(name, control_tokens=("<think>", "</think>"))
    messages = [QUESTION, say("assistant", content, **fields), QUESTION]
    return template.render(messages, protect=protect).text


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "deepseekv3_v5", "glm4_7", "nemotron_3_nano"])
@pytest.mark.parametrize(
    "answer",
    [
        "Look for `</think>` and cut.",
        "It ends with </think>.",
        'Split on "</think>", then strip.',
        "Call `text.split(x+'</think>\\n')` once.",
        "Like so:\n```\nreasons\n</think>\n```\nThat is all.",
        "Two tags.\n</think> closes the block.",
        "Did you mean\n</think>?",
        "先找到</think>标记，然后截断。",
        "结束标记：</think>。",
        "タグは「</think>」です。",
        "<think> is the tag that opens it.",
        "Write\n<think>\nx\n</think>\nthere.",
    ],
)
@pytest.mark.parametrize("protect", [True, False])
def test_a_mention_is_text(name, answer, protect):
    assert answer in earlier(name, answer, protect)


@pytest.mark.parametrize("name", ["qwen3_6", "deepseekv3_v5", "glm4_7"])
@pytest.mark.parametrize(
    "raw", ["Hmm.\n</think>\n\nSo.", "Is it `</think>`? Hmm.</think>So.", "想一想。</think>So."]
)
def test_the_rest_of_a_block_is_reasoning_where_the_prompt_opens_one(name, raw):
    assert earlier(name, raw) == earlier(name, "So.")


@pytest.mark.parametrize("name", ["qwen3", "smollm3", "gptoss", "mistral_medium_3_5"])
def test_elsewhere_it_is_text(name):
    assert "Hmm.\n</think>\n\nSo." in earlier(name, "Hmm.\n</think>\n\nSo.")


def test_a_quoted_marker_does_not_close_a_block():
    assert earlier("qwen3", "<think>Is it `</think>`?</think>So.") == earlier("qwen3", "So.")


def test_reasoning_in_a_field_and_inline_are_both_kept():
    message = say("assistant", "<think>Second.</think>So.", reasoning_content="First.")
    assert "First.\nSecond.\n</think>" in chat("qwen3").render([QUESTION, message]).text


def test_a_switch_inside_a_longer_word_is_no_switch():
    def system(text):
        return (
            chat("smollm3").render([say("system", text), QUESTION], thinking=Thinking(False)).text
        )

    assert "Work in src/thinksplit." in system("Work in src/thinksplit.")
    assert "Reasoning Mode: /no_think" in system("Work in src/thinksplit.")
    assert "Reasoning Mode: /think" in system("Be brief. /think")
