"""What is only shown or mentioned stays text, and the result says why."""

import pytest

from tests.core.models import model, tool
from tests.core.writing import write_calls
from thinksplit.families import BUILT_IN

TOOLS = [tool("run", command="string")]
RUN = ("run", {"command": "rm -r old"})
MARKED = [name for name, family in BUILT_IN.items() if family.calls and "llama" not in name]
REASONING = [name for name, family in BUILT_IN.items() if family.reasoning]


def with_call(family):
    subject = model(family, "smollm2")
    return subject, write_calls(subject.family, [RUN])


@pytest.mark.parametrize("family", MARKED)
@pytest.mark.parametrize(
    "form",
    [
        *("So:\n```\n{}\n```", "```xml\n{}\n```\nNot run.", "So:\n  ~~~\n{}\n  ~~~\n"),
        *("````md\n```\n{}\n```\n````", "Like `{}`, say.", "Like ``{}``", "So: ```xml\n{}\n```"),
        "```\n{}\nand the fence never closes.",
        *("```\nUse ``` to fence.\n{}\n```", "```\n``` x\n{}\n```", "```\n# ```\n{}\n```"),
        *("- ``` xml\n  {}\n  ```", "1. ~~~\n   {}\n   ~~~", "> ```\n> {}\n> ```"),
        *("Like `{0}` or `{0}`.", "Like `{}", "Like `a {}`", "Use ``` or `{}`.", "So ```{}```"),
    ],
)
def test_a_call_in_code_is_an_example(family, form):
    subject, call = with_call(family)
    outcome = subject.split(text := form.format(call), tools=TOOLS)
    expected = text.rstrip(subject.family.answer_framing)
    assert (outcome.parts, outcome.kept_as_text) == (("", expected, []), ("example",))


@pytest.mark.parametrize("family", MARKED)
@pytest.mark.parametrize(
    "before",
    [
        "Run `ls`.",
        "A stray ` sign.\n",
        "```sh\nls\n```",
        "```\nprint('```')\n```\n",
        *("Hi ~~~ all\n", "Hi~~~\n", "Use a fence (```).\n", "Use ``` to fence. "),
        *("```\nls```\n", "- ```sh\n  ls\n  ```\n", "Run ```ls``` first. "),
    ],
)
def test_a_call_after_code_is_real(family, before):
    subject, call = with_call(family)
    outcome = subject.split(f"{before}{call} Done.", tools=TOOLS)
    assert (outcome.parts[2], outcome.kept_as_text) == ([RUN], ())


@pytest.mark.parametrize("family", MARKED)
def test_a_stray_backtick_hides_no_call_that_ends_the_turn(family):
    subject, call = with_call(family)
    assert subject.split(f"It`s old. {call}", tools=TOOLS).parts == ("", "It`s old.", [RUN])


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *(("qwen3_5", "<function=ls>"), ("qwen3", "<tool_call>\nls")),
        *(("mistral", "[TOOL_CALLS]ls[ARGS]"), ("gemma4", "<|tool_call>call:ls")),
    ],
)
def test_the_fence_after_an_unfinished_example_is_not_its_framing(family, head):
    outcome = model(family).split(text := f"```\n{head}\n```", tools=[tool("ls")])
    assert outcome.parts == ("", text, [])


@pytest.mark.parametrize("family", MARKED)
def test_an_example_and_then_the_real_call(family):
    subject, call = with_call(family)
    example = f"```\n{call}\n```"
    assert subject.split(f"{example}\n{call}", tools=TOOLS).parts == ("", example, [RUN])


@pytest.mark.parametrize("family", MARKED)
def test_a_fence_that_stays_open_hides_a_call_only_if_the_turn_is_cut(family):
    subject, call = with_call(family)
    assert subject.split(f"```\n{call}\n", tools=TOOLS).parts == ("", "```", [RUN])
    cut = subject.split(f"```\n{call}", tools=TOOLS, ended="length")
    assert cut.parts == ("", f"```\n{call}", [])


@pytest.mark.parametrize("family", REASONING)
def test_a_close_marker_between_backticks_is_quoted(family):
    subject = model(family, "smollm2")
    block = subject.family.reasoning
    tail, close = block.open + block.label, block.close.strip()
    assert subject.split(f"See `{close}`.{close}A", tail=tail).parts == (f"See `{close}`.", "A", [])
    for thought in ("See `x`", "```\nx\n```", "See `"):
        answer = "y" if thought == "See `" else "`y`"
        assert subject.split(thought + close + answer, tail=tail).parts == (thought, answer, [])


@pytest.mark.parametrize("family", REASONING)
def test_calls_just_before_the_close_marker(family):
    subject, call = with_call(family)
    block = subject.family.reasoning
    output, tail = f"Go. {call}{block.close}", block.open + block.label
    assert subject.split(output, tail=tail, tools=TOOLS).parts == ("Go.", "", [RUN])
    cut = subject.split(output, tail=tail, tools=TOOLS, ended="length")
    assert (cut.parts, cut.kept_as_text) == ((f"Go. {call}", "", []), ("draft",))


@pytest.mark.parametrize("vocabulary", [None, "smollm2"], ids=["tokens", "text"])
def test_a_block_after_a_call_is_reasoning_and_is_counted(vocabulary):
    subject = model("qwen3", vocabulary)
    first, second = subject.encode("<think>A</think>"), subject.encode("<think>B c</think>")
    call = subject.encode(write_calls(subject.family, [RUN]), "\n")
    ids = first + call + second + subject.encode("\nDone <think>")
    outcome = subject.split_ids(subject.encode(subject.header), ids, tools=TOOLS)
    assert outcome.parts == ("A\nB c", "Done <think>", [RUN])
    assert outcome.reasoning_tokens == len(first + second)


def test_special_markers_are_framing_wherever_they_stand():
    output = (
        "<|channel>thought\nA <|channel>B<channel|>C<channel|> D<|channel>thought\nE<channel|> F"
    )
    assert model("gemma4").split(output).parts == ("A B\nE", "C D F", [])


@pytest.mark.parametrize(
    ("family", "output", "options", "reason"),
    [
        ("qwen3", "It starts with <tool_call> and a name.", {}, "no_name"),
        ("qwen3", "After <tool_call>, run (as JSON) comes next.", {}, "no_name"),
        ("llama3", 'So:\n{"name": "run", "miles": 5}', {}, None),
        ("llama3", '{"name": "run", "description": "Runs.", "parameters": {}}', {}, None),
        ("qwen3", '<tool_call>{"name": "run"}</tool_call>', {"tool_choice": "none"}, "tools_off"),
        ("qwen3_5", "<function=other>\n</function>", {}, "unknown_name"),
        ("qwen3_5", "Say <function=run>\n</function>", {}, "mid_line"),
        ("llama3", '{"name": "other", "parameters": {}}', {}, "unknown_name"),
        ("llama3", 'So:\n{"name": "run", "parameters": {}}\nSee?', {}, "text_follows"),
        ("llama3", 'So:\n{"name": "Ada"}\n[1]', {}, None),
    ],
)
def test_why_a_call_stayed_text(family, output, options, reason):
    outcome = model(family).split(output, tools=TOOLS, **options)
    assert outcome.parts == ("", output, [])
    assert outcome.kept_as_text == ((reason,) if reason else ())
