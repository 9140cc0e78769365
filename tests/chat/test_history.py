"""Earlier turns reach each template in the field and the shape that it reads."""

import copy
import re

import pytest

from tests.chat.support import SPECIAL_TOKENS, TOOLS, call, chat, in_order, result, say
from thinksplit.chat import ChatFormat, ChatTemplate, Thinking
from thinksplit.errors import RequestError

QUESTION = say("user", "Why?")
GEMMA_MARKERS = ("<|channel>thought\n", "<channel|>")
ONE_OF_EACH = [
    *("smollm3", "qwen3", "qwen3_6", "qwen3_coder", "gemma4", "gemma4_v10", "gptoss", "lfm2_2_5"),
    *("lfm2_2_5_v4", "llama3_1", "deepseekv3", "deepseek_r1_distill", "deepseekv3_v5", "glm4_7"),
    *("deepseekv4_1_flash", "mistral_medium_3_5", "nemotron_3_nano"),
]


def one_round(content=None, arguments='{"word": "ant"}', **fields):
    calling = say("assistant", content, tool_calls=[call("call_1", arguments)], **fields)
    return [QUESTION, calling, result("call_1", "An insect")]


def render(name, messages, **options):
    return chat(name, **options).render(messages, tools=TOOLS, thinking=Thinking(True)).text


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_instructions_in_any_role_and_place_are_shown(name):
    messages = [
        say("system", "Rule one."),
        say("developer", "Rule two."),
        QUESTION,
        say("assistant", "Because."),
        say("developer", "Rule three."),
        say("user", "Really?"),
    ]
    text = render(name, messages)
    assert in_order(text, "Rule one.", "Rule two.", "Rule three.", "Really?")
    assert name == "gptoss" or "developer" not in text


def test_a_template_with_its_own_developer_role_gets_it():
    template = (
        "{% for m in messages %}{{ '!' if m.role == 'developer' }}{{ m.content }}{% endfor %}"
    )
    prompt = ChatTemplate(ChatFormat(template)).render([say("developer", "Rule."), QUESTION])
    assert prompt.text == "!Rule.Why?"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("qwen3", "<think>\nHmm.\n</think>\n\n<tool_call>"),
        ("smollm3", "assistant\n<think>\nHmm.\n</think>\n<tool_call>"),
        ("gptoss", "<|channel|>analysis<|message|>Hmm.<|end|>"),
        ("lfm2_2_5", "<think>Hmm.</think><|tool_call_start|>"),
        ("gemma4_v10", "<|channel>thought\nHmm.\n<channel|><|tool_call>"),
        ("mistral_medium_3_5", "[THINK]Hmm.[/THINK][TOOL_CALLS]"),
    ],
)
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hmm."},
        {"content": "<think>\nHmm.\n</think>\n\n"},
        {"content": "<think>\nHmm."},
    ],
)
def test_reasoning_reaches_the_field_that_is_read(name, expected, fields):
    assert expected in render(name, one_round(**fields))


def test_reasoning_is_also_found_between_the_familys_markers():
    inline = one_round("<|channel>thought\nHmm.\n<channel|>Wait.")
    apart = one_round("Wait.", reasoning_content="Hmm.")
    text = render("gemma4_v10", inline, markers=GEMMA_MARKERS)
    assert text == render("gemma4_v10", apart, markers=GEMMA_MARKERS)
    assert "Hmm." in text


def test_tags_in_the_middle_of_an_answer_are_not_reasoning():
    answer = "Write <think>x</think> there."
    template = chat("qwen3", control_tokens=("<think>", "</think>"))
    assert answer in template.render([QUESTION, say("assistant", answer), QUESTION]).text


def test_inline_reasoning_ends_with_its_turn():
    messages = [*one_round(reasoning_content="Hmm."), say("assistant", "So."), say("user", "And?")]
    assert "Hmm." not in render("smollm3", messages)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_null_empty_and_absent_content_are_alike(name):
    absent = one_round()
    del absent[1]["content"]
    text = render(name, absent)
    assert text == render(name, one_round(None)) == render(name, one_round(""))
    assert in_order(text, "Why?", "look_up", "ant", "An insect")
    assert not re.search("None|null", text.partition("Why?")[2])


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.parametrize("arguments", ['{"word": "cut sho', '["cut sho"]', "cut sho"])
def test_arguments_that_are_no_object_are_still_shown(name, arguments):
    assert in_order(render(name, one_round(arguments=arguments)), "cut sho", "An insect")


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_no_arguments_are_an_empty_object(name):
    assert render(name, one_round(arguments="")) == render(name, one_round(arguments="{}"))


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_results_are_put_in_the_order_of_their_calls(name):
    calls = [call("a", {"word": "ant"}), call("b", {"word": "bee"})]
    start = [QUESTION, say("assistant", None, tool_calls=calls)]
    first, second = result("a", "It walks"), result("b", "It flies")
    text = render(name, [*start, second, first])
    assert in_order(text, "It walks", "It flies")
    assert text == render(name, [*start, say("tool", "It walks"), say("tool", "It flies")])


def test_gpt_oss_gets_one_call_a_message_and_each_result_under_its_name():
    calls = [call("a", {}, "first"), call("b", {}, "second")]
    calling = say("assistant", "Wait.", reasoning_content="Hmm.", tool_calls=calls)
    text = render("gptoss", [QUESTION, calling, result("a", "1"), result("b", "2")])
    assert in_order(
        text,
        "analysis<|message|>Hmm.\nWait.<|end|>",
        "to=functions.first<|channel|>",
        "<|start|>functions.first to=assistant<|channel|>commentary<|message|>1<|end|>",
        "to=functions.second<|channel|>",
        "<|start|>functions.second to=assistant<|channel|>commentary<|message|>2<|end|>",
    )


@pytest.mark.parametrize("name", ["gemma4", "gemma4_v5", "gemma4_v9", "gemma4_v10"])
def test_gemma_continues_inside_its_turn(name):
    text = render(name, one_round("Wait.", reasoning_content="Hmm."), markers=GEMMA_MARKERS)
    turn = text.rpartition("<|turn>model\n")[2]
    assert in_order(turn, "Hmm.", "Wait.", "call:look_up", "response:look_up", "An insect")
    assert "<turn|>" not in turn


@pytest.mark.parametrize("name", ["deepseekv3", "deepseek_r1_distill", "deepseekv3_v2"])
def test_each_of_deepseeks_rounds_is_a_whole_section(name):
    history = render(name, [*one_round("Wait."), *one_round()[1:]]).partition("Why?")[2]
    assert history.count("<｜tool▁calls▁begin｜>") == history.count("<｜tool▁calls▁end｜>") == 2


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("smollm3", '<tool_call>\n{"name": "look_up", "arguments": {"word": "ant"}}\n</tool_call>'),
        ("lfm2", '<|tool_call_start|>[look_up(word="ant")]<|tool_call_end|>'),
    ],
)
def test_calls_that_the_template_ignores_are_written_for_it(name, expected):
    text = render(name, one_round("Wait."), control_tokens=("<|tool_call_start|>",))
    assert f"Wait.\n{expected}<|im_end|>" in text


def test_mistral_ids_have_nine_characters_and_still_pair_up():
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
        "({{ c.id }}){{ c.function.arguments | tojson }}{% endfor %}"
        "{{ '(%s)' % m.tool_call_id if m.tool_call_id }}{% endfor %}"
    )
    ids = ["call_1", "call_2", "Already9x"]
    calling = say("assistant", None, tool_calls=[call(each, {}) for each in ids])
    messages = [QUESTION, calling, *(result(each, "") for each in ids)]
    text = ChatTemplate(ChatFormat(template, call_ids="mistral")).render(messages).text
    written = re.findall(r"\(([A-Za-z0-9]{9})\)", text)
    assert written[:3] == written[3:]
    assert len(set(written)) == 3
    assert written[2] == "Already9x"


def test_tools_reach_the_variable_that_is_read():
    template = "{{ xml_tools | tojson if xml_tools }}{{ messages[0].content }}"
    prompt = ChatTemplate(ChatFormat(template, SPECIAL_TOKENS)).render([QUESTION], tools=TOOLS)
    assert "Finds a word" in prompt.text


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_every_tool_is_shown_even_with_only_a_name(name):
    tools = [*TOOLS, {"type": "function", "function": {"name": "ring_bell"}}]
    assert in_order(chat(name).render([QUESTION], tools=tools).text, "Finds a word", "ring_bell")


def test_deepseek_is_shown_the_syntax_of_a_call():
    text = render("deepseekv3_v5", [say("system", "Be brief."), QUESTION])
    example = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tool_name<｜tool▁sep｜>{"
    assert in_order(text, "Be brief.", "### look_up", example, "<｜tool▁calls▁end｜><｜User｜>")


def test_what_a_template_would_drop_is_refused():
    with pytest.raises(RequestError, match="cannot show tools"):
        chat("smollm2").render([QUESTION], tools=TOOLS)
    with pytest.raises(RequestError, match="cannot show user messages"):
        ChatTemplate(ChatFormat("{{ messages | length }}")).render([QUESTION])


def test_the_request_is_left_unchanged():
    messages = [say("developer", "<a>"), *one_round("<think>Hmm.</think>Wait.")]
    before = copy.deepcopy((messages, TOOLS))
    render("gptoss", messages, control_tokens=("<|end|>",))
    assert (messages, TOOLS) == before
