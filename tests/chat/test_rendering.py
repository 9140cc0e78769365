"""Templates render as in transformers, and fail with errors that name the cause."""

import copy
import json
import subprocess
import sys

import msgspec
import pytest
from tokenizers import Tokenizer
from tokenizers.models import BPE

from tests import assets
from tests.chat.support import SPECIAL_TOKENS, TOOLS, call, chat, result, say, source
from thinksplit.chat import ChatFormat, ChatTemplate
from thinksplit.errors import RequestError, SetupError

QUESTION = [say("user", "Why?")]
AWKWARD = " Is \"a\" < b & 'c' [é😀]?\n\n\t{{ x }} "
CONVERSATION = [
    say("system", "Be brief."),
    say("user", AWKWARD),
    say("assistant", "Yes."),
    say("user", "Sure?"),
]
# These take content only as a list of parts.
UNUSUAL = ("idefics", "llava", "smolvlm")
TEMPLATES = [name for name in assets.template_names() if not name.startswith(UNUSUAL)]
WITHOUT_SYSTEM_ROLE = ("gemma", "mistral_v3")
ENCODE_RESULTS = ("gptoss", "llama3_1")
WITH_TOOLS = [
    *("smollm3", "qwen3", "qwen3_6", "qwen3_coder", "gemma4_v10", "gptoss", "lfm2_2_5_v4"),
    *("llama3_1", "deepseekv4_1_flash", "glm4_7", "mistral_medium_3_5", "nemotron_3_nano"),
]


@pytest.fixture(scope="module")
def by_transformers():
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(BPE()), **SPECIAL_TOKENS)

    def render(name, messages, **options):
        return tokenizer.apply_chat_template(
            messages, chat_template=source(name), tokenize=False, **options
        )

    return render


def protected(name):
    return chat(name, control_tokens=("<BOS>", "[INST]"))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TEMPLATES, "smollm3"])
def test_a_conversation_renders_as_in_transformers(name, by_transformers):
    messages = CONVERSATION[1:] if name in WITHOUT_SYSTEM_ROLE else CONVERSATION
    expected = by_transformers(name, messages, add_generation_prompt=True)
    assert protected(name).render(messages).text == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_TOOLS)
def test_tools_render_as_in_transformers(name, by_transformers):
    expected = by_transformers(name, CONVERSATION, tools=TOOLS, add_generation_prompt=False)
    prompt = protected(name).render(CONVERSATION, tools=TOOLS, add_generation_prompt=False)
    assert prompt.text == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in WITH_TOOLS if name != "smollm3"])
def test_a_call_renders_as_in_transformers_given_parsed_arguments(name, by_transformers):
    calling = say("assistant", "", tool_calls=[call("abcdefghi", {"word": AWKWARD})])
    messages = [*CONVERSATION, calling, result("abcdefghi", AWKWARD)]
    parsed = copy.deepcopy(messages)
    function = parsed[-2]["tool_calls"][0]["function"]
    function["arguments"] = json.loads(function["arguments"])
    expected = by_transformers(name, parsed, tools=TOOLS, add_generation_prompt=True)
    if name in ENCODE_RESULTS:
        before, _, after = expected.rpartition(json.dumps(AWKWARD, ensure_ascii=False))
        expected = before + AWKWARD + after
    assert protected(name).render(messages, tools=TOOLS).text == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_TOOLS)
@pytest.mark.parametrize("prefill", ["It is", "It is "])
def test_a_prefill_renders_as_in_transformers(name, prefill, by_transformers):
    messages = [*CONVERSATION, say("assistant", prefill)]
    expected = by_transformers(name, messages, continue_final_message=True)
    assert protected(name).render(messages, continue_final_message=True).text == expected


@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "smollm3", "deepseekv3", "deepseekv3_v2"])
@pytest.mark.parametrize(
    "prefill", [say("assistant", "<think>\nFirst"), say("assistant", "", reasoning_content="First")]
)
def test_reasoning_can_be_prefilled(name, prefill):
    text = chat(name).render([*QUESTION, prefill], continue_final_message=True).text
    turn = text.partition("Why?")[2]
    assert turn.endswith("<think>\nFirst")
    assert turn.count("think>") == 1


def test_a_message_with_calls_cannot_be_continued():
    calling = say("assistant", "So", tool_calls=[call("1", {})])
    with pytest.raises(RequestError, match="continue_final_message"):
        chat("qwen3").render([*QUESTION, calling], continue_final_message=True)


def test_rendering_imports_no_transformers():
    program = (
        "import sys; from thinksplit.chat import *\n"
        "ChatTemplate(ChatFormat('{{ messages }}')).render([{'role': 'user', 'content': 'a'}])\n"
        "sys.exit('transformers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_format_survives_json():
    format = ChatFormat(source("qwen3"), SPECIAL_TOKENS, ["<｜a｜>"], ("<a>", "</a>"), "mistral")
    assert msgspec.json.decode(msgspec.json.encode(format), type=ChatFormat) == format


@pytest.mark.parametrize(
    "broken", ["{% if %}", "{{ messages | no_such_filter }}", "{{ no_such_function() }}"]
)
def test_a_broken_template_is_named_with_its_line(broken):
    with pytest.raises(SetupError, match="line 3"):
        ChatTemplate(ChatFormat(f"one\ntwo\n{broken}\nfour"))


@pytest.mark.parametrize(
    "program",
    [
        "{{ messages.__class__.__mro__[0] }}",
        "{{ messages.append(1) }}",
        "{{ dict.update(messages[0], role='system') }}",
    ],
)
def test_a_template_stays_in_its_sandbox(program):
    with pytest.raises(SetupError):
        ChatTemplate(ChatFormat(program))


def test_a_model_with_no_template_refuses_requests():
    with pytest.raises(RequestError, match="no chat template"):
        ChatTemplate(ChatFormat(None)).render(QUESTION)


def test_a_refusal_by_the_template_is_passed_on():
    with pytest.raises(RequestError, match="Invalid reasoning effort"):
        chat("deepseekv4_1_flash").render(QUESTION, template_kwargs={"reasoning_effort": 101})


def test_data_that_trips_the_template_is_the_requests_fault():
    with pytest.raises(RequestError, match=r"failed, line \d+: can only concatenate"):
        chat("llama3_1").render(QUESTION, template_kwargs={"date_string": 1})


def test_endless_nesting_is_refused():
    nested = []
    for _ in range(5000):
        nested = [nested]
    with pytest.raises(RequestError, match="nest too deeply"):
        chat("qwen3").render(QUESTION, template_kwargs={"extra": nested})


def test_a_lone_surrogate_is_replaced():
    assert "a\ufffdb" in chat("qwen3").render([say("user", "a\ud83db")]).text


@pytest.mark.parametrize(
    "name", ["chat_template", "messages", "tools", "xml_tools", "eos_token", "raise_exception"]
)
def test_template_kwargs_cannot_replace_the_request(name):
    with pytest.raises(RequestError, match=name):
        chat("qwen3").render(QUESTION, template_kwargs={name: "x"})


def test_other_template_kwargs_reach_the_template():
    prompt = chat("llama3_1").render(QUESTION, template_kwargs={"date_string": "1 May 2031"})
    assert "Today Date: 1 May 2031" in prompt.text
