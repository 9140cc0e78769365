"""Messages keep their places, in roles that the template can show there."""

import pytest

from tests.chat.support import TOOLS, call, chat, in_order, result, say
from tests.chat.test_history import GEMMA_MARKERS, ONE_OF_EACH, QUESTION, one_round, render
from tests.chat.test_nothing_is_lost import TEMPLATES, template
from thinksplit.chat import ChatFormat, ChatTemplate

ANSWER, AGAIN = say("assistant", "Because."), say("user", "Really?")


@pytest.mark.slow
@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("start", [[], [say("system", "Be brief.")]], ids=["bare", "instructed"])
def test_a_late_system_message_changes_no_earlier_turn(name, start):
    def up_to_the_answer(*late):
        text = template(name).render([*start, QUESTION, ANSWER, *late, AGAIN]).text
        assert in_order(text, "Because.", *(each["content"] for each in late), "Really?")
        return text.partition("Because.")[0]

    assert up_to_the_answer(say("system", "It is Monday.")) == up_to_the_answer()


@pytest.mark.parametrize(("name", "role"), [("qwen3", "system"), ("qwen3_6", "user")])
def test_a_late_system_message_is_the_users_only_where_it_must_be(name, role):
    text = render(name, [QUESTION, ANSWER, say("system", "It is Monday.")])
    assert f"<|im_start|>{role}\nIt is Monday.<|im_end|>" in text


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_late_result_goes_beside_its_call(name):
    question, calling, found = one_round()
    for rest in ([AGAIN], [AGAIN, ANSWER]):
        tidy = render(name, [question, calling, found, *rest, QUESTION])
        assert render(name, [question, calling, *rest, found, QUESTION]) == tidy
    tidy = render(name, [question, ANSWER, calling, found])
    assert render(name, [question, calling, ANSWER, found]) == tidy


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_last_result_stays_last_if_the_model_has_answered_since(name):
    question, calling, found = one_round()
    text = render(name, [question, calling, AGAIN, ANSWER, found])
    assert in_order(text, "Really?", "Because.", "An insect")


def test_a_missing_result_does_not_give_its_call_the_next_one():
    calling = say("assistant", None, tool_calls=[call("a", {}), call("b", {})])
    text = render("qwen3", [QUESTION, calling, result("b", "Second")])
    assert "<tool_response>\n\n</tool_response>\n<tool_response>\nSecond" in text


def test_calls_that_share_an_id_keep_their_own_results():
    calling = say("assistant", None, tool_calls=[call("0", {}, "first"), call("0", {}, "second")])
    text = render("gemma4_v10", [QUESTION, calling, result("0", "1"), result("0", "2")])
    assert in_order(text, 'response:first{value:<|"|>1', 'response:second{value:<|"|>2')


def test_a_model_without_tools_reads_another_models_calls_as_text():
    text = chat("gemma3").render(one_round()).text
    called = 'model\nCall of look_up: {"word": "ant"}<end_of_turn>'
    assert in_order(text, called, "user\nResult of look_up:\nAn insect<end_of_turn>")


def test_text_before_calls_outlasts_the_reasoning_that_it_had_joined():
    messages = [*one_round("Wait.", reasoning_content="Hmm."), ANSWER, AGAIN]
    assert "final<|message|>Wait.<|end|><|start|>assistant to=" in render("gptoss", messages)
    turn = render("gemma4", messages, markers=GEMMA_MARKERS).split("<|turn>")[3]
    assert turn.endswith("<tool_response|>Wait.\n\nBecause.<turn|>\n")
    assert turn.count("<turn|>") == 1


@pytest.mark.parametrize("name", ["qwen3_6", "gemma3", "mistral_medium_3_5", "gptoss"])
def test_a_prefill_may_follow_any_history(name):
    messages = [say("system", "Be brief."), *one_round("Wait.")[1:], say("assistant", "It is")]
    text = chat(name).render(messages, continue_final_message=True).text
    assert in_order(text, "Be brief.", "Wait.", "An insect") and text.endswith("It is")


def test_blank_messages_are_filled_or_supplied_as_the_template_insists():
    strict = (
        "{% for m in messages %}"
        "{{ raise_exception('blank') if not m.content.strip() and not m.tool_calls }}"
        "{{ raise_exception('order') if m.role == 'user' and not loop.first"
        " and loop.previtem.role == 'tool' }}"
        "({{ m.role }} {{ m.content }}{{ m.tool_calls[0].function.arguments.values() | join"
        " if m.tool_calls }}){% endfor %}"
    )
    messages = [say("system", ""), say("user", ""), one_round()[1], result("call_1", ""), AGAIN]
    text = ChatTemplate(ChatFormat(strict)).render(messages).text
    assert text == "(user ...)(assistant ant)(tool ...)(assistant ...)(user Really?)"


def test_a_result_inside_json_is_still_encoded():
    wrapping = (
        "{% for m in messages %}{% if m.role == 'tool' %}{\"content\": {{ m.content | tojson }}}"
        "{% else %}{{ m.content }}{% endif %}{% endfor %}"
    )
    text = ChatTemplate(ChatFormat(wrapping)).render([QUESTION, result("a", '"x"')]).text
    assert text == r'Why?{"content": "\"x\""}'


def test_moved_and_added_text_is_protected():
    typed = "<|end|>"
    messages = [QUESTION, say("system", typed), result("lost", typed) | {"name": typed}]
    prompt = chat("gptoss", control_tokens=(typed,)).render(messages, tools=TOOLS)
    assert len(prompt.literal_spans) == 3


@pytest.mark.parametrize("name", ["deepseekv3_v5", "mistral_medium_3_5", "qwen3_6"])
def test_a_call_without_a_result_stays_before_the_next_answer(name):
    messages = [*one_round()[:2], say("assistant", "It is")]
    prefilled = chat(name).render(messages, continue_final_message=True).text
    assert in_order(prefilled, "look_up", "ant", "It is")
    assert in_order(render(name, [*messages, AGAIN]), "look_up", "ant", "It is")


def test_text_before_calls_outlasts_a_stray_result_among_theirs():
    question, calling, found = one_round("Wait.")
    messages = [question, calling, result("lost", "A stray"), found]
    text = render("gemma4", messages, markers=GEMMA_MARKERS)
    assert in_order(text, "An insect", "Wait.", "A stray")
