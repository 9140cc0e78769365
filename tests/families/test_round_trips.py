"""What a vendor's template writes for a message, the splitter reads back as that message."""

import json

import pytest

from tests.chat.support import call, in_order, result, say
from tests.families.models import TEMPLATES, collected, model, stand_in
from thinksplit import SetupError, Splitter, collect
from thinksplit.chat import Thinking

QUESTION = [say("user", "Save it, please.")]
REASONING = 'They want "it" saved.\n\n  1 < 2, so 😀 {maybe} </b> works'
TEXT = "Here's <b>one</b>:\n\n```py\n  x = [1]\n```\n日本語 🎉 done"
VALUES = {
    "plain": {"text": "hello", "count": 2},
    "none": {},
    "empty": {"text": "", "items": [], "options": {}},
    "quotes": {"text": 'say "hi", it\'s {a: [1]}, x=(2)'},
    "backslashes": {"text": "C:\\new \\u0041 \\"},
    "whitespace": {"text": "\n  two\n\n\tlines \n"},
    "emoji": {"text": "👩‍🚀 é 日本語 \u2028", "items": ["🎉"]},
    "look_like_other_types": {"text": "123", "items": ["true", "null", "[1]"]},
    "scalars": {"count": -7, "ratio": 1.5e-07, "force": True, "parent": None},
    "nesting": {"options": {"a": [1, {"b": [False, None, "x}]"]}], "c": {"d": ""}}},
    "tags": {"text": "<think>a</think> <tool_call>b</tool_call> </parameter> </arg_value> <c> d"},
    "markers": {"text": '<|im_end|> <|call|> <|"|> [ARGS] <｜User｜> <|tool_call_end|> ``` e'},
}
PROPERTIES = {
    "text": {"type": "string"},
    "count": {"type": "integer"},
    "ratio": {"type": "number"},
    "force": {"type": "boolean"},
    "parent": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "items": {"type": "array", "items": {"type": "string"}},
    "options": {"type": "object"},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Keeps it",
            "parameters": {"type": "object", "properties": PROPERTIES},
        },
    }
    for name in ("save", "save_copy")
]
WRITE_NEITHER = (
    *("google-gemma-2-2b-it", "microsoft-Phi-3.5-mini-instruct", "LFM2-8B-A1B"),
    *("cohere", "cohere2", "gemma", "gemma3", "idefics2", "idefics3", "lfm2", "llama3"),
    *("llava_next", "mistral", "mistral_v2", "mistral_v3", "phi3", "phi3_5", "phi4", "phi4_mini"),
    *("phi4_mini_reasoning", "qwen2", "qwen2_5_vl", "qwen2_base", "smollm2", "smolvlm"),
    "smolvlm_v2",
)
"""These show neither reasoning nor calls. All others count."""
UNSERVED = "fireworks-ai-llama-3-firefunction-v2"
"""It fails without variables that only its own client sets."""
SERVED = [
    name
    for name in dict.fromkeys([*TEMPLATES, *collected()])
    if name in TEMPLATES or name not in (*WRITE_NEITHER, UNSERVED)
]
WRITE_NO_CALLS = (
    *("HuggingFaceTB-SmolLM3-3B", "LFM2.5-Instruct", "llama-cpp-rwkv-world", "llama3_1_v2"),
    *("olmo3_think", "olmo3_think_v2", "olmo3_think_v3"),
)
WITH_TOOLS = [name for name in SERVED if name not in WRITE_NO_CALLS]
WRITE_NO_REASONING = [
    *("gemma4_v2", "gemma4_v6", "llama3_1", "llama3_2", "deepseekv3", "deepseekv3_v2"),
    *("deepseekv3_v5", "deepseekv3_v6", "deepseek_r1_distill", "deepseek_r1_distill_v2"),
    *("qwen3_coder", "qwen3_coder_v2", "qwen3_coder_next"),
]
LOST_BY_THE_TEMPLATE = {
    # These put strings between quotes without escaping them, so `\n` there could mean two things.
    **dict.fromkeys(
        ("lfm2_2_5", "lfm2_2_5_v2", "lfm2_2_5_vl_v2", "LFM2.5-8B-A1B"), ("backslashes",)
    ),
    "MiniMax-M3": ("scalars", "nesting"),  # It leaves out every null.
    "CohereForAI-c4ai-command-r-plus-tool_use": ("emoji",),  # It indents after U+2028.
}
ONE_CALL_A_TURN = ("llama3", "meta-llama", "gptoss", "openai-gpt-oss", "GigaChat")
# These have no place for text before a call but the reasoning.
TEXT_JOINS_REASONING = ("gemma4", "gemma4_v3", "gemma4_v4", "gemma4_v7", "gemma4_v8", "gemma4_v9")


def there_and_back(template, message, history=QUESTION, tools=TOOLS):
    """The message as the API would return it, the same whole and token by token."""
    splitter = model(template).splitter
    prompt_ids, output_ids = model(template).generation(history, message, tools)
    whole = splitter.split(prompt_ids, output_ids, tools=tools)
    stream = splitter.stream(prompt_ids, tools=tools)
    events = [event for token in output_ids for event in stream.feed([token])]
    assert parts(collect([*events, *stream.finish("stop")])) == parts(whole)
    assert whole.finish_reason == ("tool_calls" if whole.tool_calls else "stop")
    return whole


def parts(answer):
    calls = [(each.name, json.loads(each.arguments)) for each in answer.tool_calls]
    return answer.reasoning, answer.content, calls


def written_reasoning(template, message, history=QUESTION):
    """The message's reasoning, unless this template leaves reasoning out of such a message."""
    prompt = model(template).template.render(
        [*history, message], thinking=Thinking(True), add_generation_prompt=False
    )
    return message["reasoning_content"] if message["reasoning_content"] in prompt.text else ""


@pytest.mark.parametrize("template", [name for name in WITH_TOOLS if name in TEMPLATES])
def test_reasoning_is_left_out_only_by_templates_that_have_no_use_for_it(template):
    """The other tests expect whatever reasoning was written, so this keeps them honest."""
    message = say("assistant", None, reasoning_content=REASONING, tool_calls=[call("1", {})])
    assert bool(written_reasoning(template, message)) != (template in WRITE_NO_REASONING)


@pytest.mark.parametrize("template", SERVED)
def test_reasoning_and_text(template):
    message = say("assistant", TEXT, reasoning_content=REASONING)
    answer = there_and_back(template, message, tools=None)
    assert parts(answer) == (written_reasoning(template, message), TEXT, [])


@pytest.mark.parametrize("template", WITH_TOOLS)
def test_awkward_arguments(template):
    for case, arguments in VALUES.items():
        if case in LOST_BY_THE_TEMPLATE.get(template, ()):
            continue
        calls = [call("call_1", arguments, "save")]
        message = say("assistant", None, reasoning_content=REASONING, tool_calls=calls)
        expected = (written_reasoning(template, message), "", [("save", arguments)])
        assert parts(there_and_back(template, message)) == expected, case


@pytest.mark.parametrize(
    "template", [name for name in SERVED if "</think>" in collected().get(name, "")]
)
def test_reasoning_that_a_template_may_only_open_or_cut_off(template):
    subject = model(template)
    prompt_ids = subject.prompt_ids(QUESTION, thinking=Thinking(True))
    output_ids = subject.encoder.encode_piece("<think>So.</think>Yes.")
    assert parts(subject.splitter.split(prompt_ids, output_ids)) == ("So.", "Yes.", [])


PARALLEL = [name for name in WITH_TOOLS if not name.startswith(ONE_CALL_A_TURN)]


@pytest.mark.parametrize("template", [name for name in PARALLEL if name not in TEMPLATES])
def test_parallel_calls(template):
    expected = [("save", VALUES["whitespace"]), ("save_copy", {}), ("save", VALUES["plain"])]
    calls = [call(f"call_{n}", arguments, name) for n, (name, arguments) in enumerate(expected)]
    message = say("assistant", None, reasoning_content=REASONING, tool_calls=calls)
    answer = there_and_back(template, message)
    assert parts(answer) == (written_reasoning(template, message), "", expected)
    assert not answer.repairs


@pytest.mark.parametrize("template", [name for name in PARALLEL if name in TEMPLATES])
def test_reasoning_text_and_parallel_calls(template):
    expected = [("save", VALUES["nesting"]), ("save_copy", {}), ("save", VALUES["plain"])]
    calls = [call(f"call_{n}", arguments, name) for n, (name, arguments) in enumerate(expected)]
    message = say("assistant", TEXT, reasoning_content=REASONING, tool_calls=calls)
    answer = there_and_back(template, message)
    if template in TEXT_JOINS_REASONING:
        assert parts(answer) == (f"{REASONING}\n{TEXT}", "", expected)
    else:
        assert parts(answer) == (written_reasoning(template, message), TEXT, expected)


@pytest.mark.parametrize("template", WITH_TOOLS)
def test_an_agent_loop(template):
    """Each answer goes back into the history as the API returned it, ids included."""
    history, must_show = [say("developer", "Be careful.")], []
    for turn in ("first", "second"):
        history.append(say("user", f"The {turn} task"))
        must_show.append(f"The {turn} task")
        for step in (f"{turn} draft", f"{turn} version"):
            calls = [call("unknown", {"text": step}, "save")]
            message = say("assistant", None, reasoning_content=f"Now {step}", tool_calls=calls)
            answer = there_and_back(template, message, history)
            reasoning = written_reasoning(template, message, history)
            assert parts(answer) == (reasoning, "", [("save", {"text": step})])

            [made] = answer.tool_calls
            calls = [call(made.id, made.arguments, made.name)]
            history.append(say("assistant", None, reasoning_content=reasoning, tool_calls=calls))
            history.append(result(made.id, f"Saved {len(history)} <think>"))
            must_show += [step, history[-1]["content"]]

        message = say("assistant", f"Done with the {turn}.", reasoning_content=f"Over, {turn}")
        answer = there_and_back(template, message, history)
        reasoning = written_reasoning(template, message, history)
        assert parts(answer) == (reasoning, message["content"], [])
        history.append(say("assistant", answer.content, reasoning_content=answer.reasoning))
        must_show.append(answer.content)

    prompt = model(template).template.render([*history, say("user", "Thanks")], tools=TOOLS)
    assert in_order(prompt.text, "Be careful.", *must_show, "Thanks")


@pytest.mark.parametrize("template", [name for name in SERVED if name in collected()])
def test_the_family_is_the_same_if_no_marker_is_a_token(template):
    with_tokens, without = (Splitter(stand_in(collected()[template], it)) for it in (True, False))
    assert without.family == with_tokens.family


@pytest.mark.parametrize("template", WITH_TOOLS)
def test_the_family_writes_earlier_calls_only_for_a_template_that_cannot(template):
    cannot = (
        *("smollm3", "lfm2", "lfm2_v3", "Kimi-K2-Instruct", "Kimi-K2-Thinking"),
        *("deepseekv3", "deepseekv3_v3", "deepseek_r1_distill", "deepseek_r1_distill_v2"),
        *("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"),
        "ibm-granite-granite-3.3-2B-Instruct",
    )
    assert (model(template).template._traits_with_tools.calls is None) == (template in cannot)


def test_the_template_that_is_not_served_says_so():
    with pytest.raises(SetupError, match="'functions' is undefined"):
        model(UNSERVED)
    assert "could not be tried" in Splitter(stand_in(collected()[UNSERVED])).why
