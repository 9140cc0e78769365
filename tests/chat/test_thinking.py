"""Every spelling of a thinking switch reaches the variable that the template reads."""

import pytest

from tests import assets
from tests.chat.support import SPECIAL_TOKENS, chat, say
from thinksplit.chat import EFFORTS, ChatFormat, ChatTemplate, Thinking
from thinksplit.errors import RequestError

QUESTION = [say("user", "Why?")]
ON = [
    {"thinking": Thinking(enabled=True)},
    {"thinking": Thinking(effort="low")},
    {"thinking": Thinking(enabled=True, effort="none")},
    {"template_kwargs": {"enable_thinking": True}, "thinking": Thinking(enabled=False)},
    {"template_kwargs": {"thinking": True}, "thinking": Thinking(effort="none")},
    {"template_kwargs": {"thinking_mode": "thinking"}},
    {"template_kwargs": {"reasoning_effort": "max"}, "thinking": Thinking(enabled=False)},
    {"template_kwargs": {"enable_thinking": None}, "thinking": Thinking(enabled=True)},
]
OFF = [
    {"thinking": Thinking(enabled=False)},
    {"thinking": Thinking(effort="none")},
    {"thinking": Thinking(enabled=False, effort="high")},
    {"template_kwargs": {"enable_thinking": False}, "thinking": Thinking(enabled=True)},
    {"template_kwargs": {"thinking": False}, "thinking": Thinking(effort="high")},
    {"template_kwargs": {"thinking_mode": "chat"}},
    {"template_kwargs": {"reasoning_effort": "none"}, "thinking": Thinking(enabled=True)},
    {"template_kwargs": {"enable_thinking": True, "thinking": False}},
]


def render(name, **options):
    return chat(name).render(QUESTION, **options).text


@pytest.mark.parametrize(
    ("name", "sign_of_off"),
    [
        ("qwen3", "</think>"),
        ("qwen3_5_nothink", "</think>"),
        ("qwen3_8", "</think>"),
        ("smollm3", "/no_think"),
        ("deepseekv3_v5", "</think>"),
        ("deepseekv4_1_flash", "</think>"),
        ("gemma4_v10", "<channel|>"),
        ("glm4moe", "/nothink"),
        ("glm5_2", "</think>"),
        ("mistral_medium_3_5", '"reasoning_effort": "none"'),
        ("nemotron_3_super", "</think>"),
    ],
)
def test_every_spelling_switches_thinking(name, sign_of_off):
    assert [options for options in ON if sign_of_off in render(name, **options)] == []
    assert [options for options in OFF if sign_of_off not in render(name, **options)] == []


@pytest.mark.parametrize(
    ("name", "tail"), [("qwen3_5_think", "<think>\n"), ("qwen3_5_nothink", "</think>\n\n")]
)
def test_with_no_switch_the_templates_default_holds(name, tail):
    assert render(name).endswith(tail)


@pytest.mark.parametrize(
    ("name", "effort", "expected"),
    [
        ("gptoss", "none", "Reasoning: low\n"),
        ("gptoss", "minimal", "Reasoning: low\n"),
        ("gptoss", "medium", "Reasoning: medium\n"),
        ("gptoss", "max", "Reasoning: high\n"),
        ("qwen3_8", "minimal", "effort is set to low"),
        ("qwen3_8", "high", "effort is set to xhigh"),
        ("glm5_2", "low", "Effort: High"),
        ("glm5_3", "none", "Effort: Low"),
        ("glm5_3", "xhigh", "Effort: Max"),
        ("deepseekv4_1_flash", "medium", "Effort: 62 "),
        ("mistral_medium_3_5", "minimal", '"high"'),
        ("mistral_large_4", "none", '"low"'),
        ("nemotron_3_super", "low", "{reasoning effort: low}"),
        ("nemotron_3_ultra", "medium", "{reasoning effort: efficient}"),
    ],
)
def test_an_effort_becomes_the_nearest_level(name, effort, expected):
    assert expected in render(name, thinking=Thinking(effort=effort))
    assert expected in render(name, template_kwargs={"reasoning_effort": effort})


def test_an_unnamed_default_is_nearer_to_low_than_max_is():
    template = "{{ messages[0].content }}{{ ' Try hard' if reasoning_effort == 'max' }}"
    only_max = ChatTemplate(ChatFormat(template, SPECIAL_TOKENS))
    assert only_max.render(QUESTION, thinking=Thinking(effort="low")).text == "Why?"
    assert only_max.render(QUESTION, thinking=Thinking(effort="max")).text == "Why? Try hard"


@pytest.mark.parametrize(
    "name", [name for name in assets.template_names() if "effort" in assets.template(name)]
)
def test_no_effort_makes_a_template_raise(name):
    for effort in EFFORTS:
        assert "Why?" in render(name, thinking=Thinking(effort=effort))


def test_a_templates_own_scale_passes_through():
    assert "Effort: 33 " in render("deepseekv4_1_flash", template_kwargs={"reasoning_effort": 33})


@pytest.mark.parametrize(
    "kwargs",
    [{"enable_thinking": "false"}, {"thinking": []}, {"thinking_mode": 1}, {"reasoning_effort": 3}],
)
def test_a_senseless_switch_is_refused_by_name(kwargs):
    with pytest.raises(RequestError, match=next(iter(kwargs))):
        render("qwen3", template_kwargs=kwargs)
