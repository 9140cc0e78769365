"""The rules that must hold alike in every family, with its markers as tokens and as text."""

import json
import re

import pytest

from tests.core.models import FAMILY_FILES, Plain, model, tool
from tests.core.writing import write_arguments, write_calls, write_turn
from thinksplit import CallArguments, Content, Reasoning
from thinksplit.families import BUILT_IN
from thinksplit.families.files import read_family
from thinksplit.split.stream import Phase, Place

pytestmark = pytest.mark.slow

GRAMMARS = ("qwen3", "qwen3_5", "gpt_oss", "gemma4", "lfm2", "deepseek_r1", "deepseek_v4", "glm")
SUBJECTS = [(name, None) for name in (*GRAMMARS, "mistral", "llama3")]
FAMILIES = {**BUILT_IN, **{name: read_family(path) for name, path in FAMILY_FILES.items()}}
SUBJECTS += [(name, None) for name in FAMILY_FILES]
SUBJECTS += [(name, "smollm2") for name in FAMILIES if name != "plain"]

# In XML elements, only the schema tells an empty object from an empty string.
META = {"type": "object", "properties": {"b": {"type": "object"}}}
TOOLS = [tool("save", text="string", count="integer", meta=META), tool("ring")]
AWKWARD = 'say "hi", it\'s\n\t\\n 🦀 <b>}]</b> </think> ``` '
SAVE = ("save", {"text": AWKWARD, "count": -3, "meta": {"a": [None, True, 1.5, ""], "b": {}}})
SHORT = ("save", {"text": "Oban"})
RING = ("ring", {})


def subjects(condition=lambda family: True):
    chosen = [each for each in SUBJECTS if condition(FAMILIES[each[0]])]
    ids = [f"{name}-on-text" if vocabulary else name for name, vocabulary in chosen]
    return pytest.mark.parametrize("subject", chosen, ids=ids, indirect=True)


def has_call_marker(family):
    return family.messages or family.calls[0].open or family.calls[0].call_open


every = subjects()
reasoning = subjects(lambda family: family.reasons)
marked = subjects(lambda family: has_call_marker(family) and not family.messages)
drafting = subjects(lambda family: family.reasoning)


@pytest.fixture
def subject(request):
    return model(*request.param)


def opened(family):
    if family.messages:
        return family.messages.reasoning
    return family.reasoning.open + family.reasoning.label


@every
def test_a_turn_with_awkward_values(subject):
    thought = "Two steps.\n\n  Go." if subject.family.reasons else ""
    for syntax in subject.family.calls or [None]:
        is_marked = subject.family.messages or syntax.open or syntax.call_open
        text = "On it." if is_marked else ""
        turn = write_turn(subject.family, thought, text, [SAVE, RING], syntax)
        outcome = subject.split(turn, tools=TOOLS)
        assert outcome.parts == (thought, text, [SAVE, RING])
        assert outcome.finish_reason == "tool_calls"


@every
def test_only_the_first_call_without_parallel_calls(subject):
    calls = write_calls(subject.family, [RING, SAVE])
    assert subject.split(calls, tools=TOOLS, parallel_tool_calls=False).parts == ("", "", [RING])


@every
def test_only_the_first_call_with_a_named_tool_choice(subject):
    calls = write_calls(subject.family, [RING, RING])
    named = {"type": "function", "function": {"name": RING[0]}}
    outcome = subject.split(calls, tools=TOOLS, tool_choice=named, parallel_tool_calls=True)
    assert outcome.parts == ("", "", [RING])


@every
def test_calls_are_content_without_tools(subject):
    calls = write_calls(subject.family, [SHORT])
    # The head of a message is framing even so.
    messages = subject.family.messages
    expected = calls.removeprefix(messages.call.format(name="save")) if messages else calls
    assert subject.split(calls).parts == ("", expected, [])
    assert subject.split(calls, tools=TOOLS, tool_choice="none").parts == ("", expected, [])


@every
def test_a_name_that_was_not_offered_is_a_call_only_behind_a_marker(subject):
    calls = write_calls(subject.family, [("other", {"text": "Oban"})])
    as_call = ("", "", [("other", {"text": "Oban"})])
    expected = as_call if has_call_marker(subject.family) else ("", calls, [])
    assert subject.split(calls, tools=TOOLS).parts == expected


@every
def test_stop_strings_spare_reasoning_and_calls(subject):
    thought = "Oban first." if subject.family.reasons else ""
    turn = write_turn(subject.family, thought, "", [SHORT])
    outcome = subject.split(turn, tools=TOOLS, stop=["Oban", "save", "\n"])
    assert outcome.parts == (thought, "", [SHORT])


@every
def test_a_cut_call_is_verbatim_content_or_its_arguments_so_far(subject):
    call = ("save", {"text": "a b", "count": 12})
    ids = subject.encode(write_calls(subject.family, [call]))
    prompt = subject.encode(subject.header)
    whole = subject.split_ids(prompt, ids, tools=TOOLS).calls[0][1]
    for length in range(len(ids)):
        outcome = subject.split_ids(prompt, ids[:length], "length", tools=TOOLS)
        text = subject.tokenizer.decode(ids[:length], skip_special_tokens=False)
        assert outcome.finish_reason == "length"
        if outcome.calls:
            [(name, arguments)] = outcome.calls
            assert (name, outcome.content) == ("save", "")
            # What could become a value's closing tag is still data when the text ends.
            assert whole.startswith(re.split(r"(\\n)?[]<]", arguments.replace('"12', "12"))[0])
        elif not subject.family.messages:
            assert outcome.content == text.removesuffix("�")


@every
def test_a_long_string_streams_while_it_is_generated(subject):
    optional = [tool("save", text={"anyOf": [{"type": "string"}, {"type": "null"}]})]
    words = " ".join(f"word{number}" for number in range(40))
    ids = subject.encode(write_calls(subject.family, [("save", {"text": words})]))
    stream = subject.splitter.stream(subject.encode(subject.header), tools=optional)
    generated, sent = "", ""
    for id in ids:
        generated += subject.splitter.token_bytes(id).decode(errors="ignore")
        sent += "".join(each.text for each in stream.feed([id]) if isinstance(each, CallArguments))
        assert sent.count("word") == generated.count("word")
        assert json.dumps({"text": words}).startswith(sent)


@every
def test_a_call_begun_in_the_prompt_is_returned_whole(subject):
    before, after = write_calls(subject.family, [SHORT]).split("ban")
    assert subject.split("ban" + after, tail=before, tools=TOOLS).parts == ("", "", [SHORT])


@marked
def test_a_call_finished_in_the_prompt_is_not_returned(subject):
    tail = write_calls(subject.family, [RING])
    output = write_calls(subject.family, [SHORT])
    assert subject.split(output, tail=tail, tools=TOOLS).parts == ("", "", [SHORT])


@marked
def test_whitespace_around_calls(subject):
    calls = write_calls(subject.family, [RING])
    assert subject.split(f" \n{calls}\n \n{calls}\n", tools=TOOLS).parts == ("", "", [RING, RING])
    assert subject.split(f"A \n{calls} \n", tools=TOOLS).content == "A"
    expected = "A \nB" if subject.family.answer_framing else "A \nB\n"
    assert subject.split(f"A \n{calls}\n\n{calls}\n B\n", tools=TOOLS).content == expected


@marked
def test_an_opener_in_prose_is_content(subject):
    syntax = subject.family.calls[0]
    text = f"It starts with {(syntax.open or syntax.call_open).strip()} and then a name."
    assert subject.split(text, tools=TOOLS).parts == ("", text, [])


@marked
def test_closers_may_be_missing_at_a_normal_end(subject):
    syntax = subject.family.calls[0]
    text = write_calls(subject.family, [SHORT]).removesuffix(syntax.close)
    for output in (text, text.removesuffix(syntax.call_close)):
        assert subject.split(output, tools=TOOLS).parts == ("", "", [SHORT])


@marked
def test_a_repeated_closer_is_framing(subject):
    syntax = subject.family.calls[0]
    output = write_calls(subject.family, [RING]) + (syntax.close or syntax.call_close)
    assert subject.split(f"{output}\nDone", tools=TOOLS).parts == ("", "Done", [RING])


@drafting
def test_calls_in_reasoning(subject):
    tail, close = opened(subject.family), subject.family.reasoning.close
    calls = write_calls(subject.family, [SHORT, RING])

    def split(output, **options):
        return subject.split(output, tail=tail, tools=TOOLS, **options).parts

    assert split(f"Ask. {calls}\n") == ("Ask.", "", [SHORT, RING])
    assert split(f"Ask. {calls}", ended="length") == (f"Ask. {calls}", "", [])
    assert split(f"Ask. {calls} No.") == (f"Ask. {calls} No.", "", [])
    assert split(f"Ask. {calls}{close}No.") == (f"Ask. {calls}", "No.", [])
    assert split(f"{calls} Better:\n{calls}") == (f"{calls} Better:", "", [SHORT, RING])
    assert split(f"Ask. {calls}", unclosed_reasoning="content") == ("", "Ask.", [SHORT, RING])
    assert split(f"Ask. {calls}", reasoning_format="hidden") == ("", "", [SHORT, RING])
    unfinished = calls[: calls.index("ban")]
    assert split(unfinished) == (unfinished, "", [])
    assert split(f"{unfinished}{close}No.") == (unfinished, "No.", [])


@reasoning
def test_reasoning_formats(subject):
    turn = write_turn(subject.family, "Think; so.", "Yes; no.", [])
    cut = opened(subject.family) + "Think; so"

    def content(output, **options):
        outcome = subject.split(output, **options)
        assert outcome.reasoning == ""
        return outcome.content

    assert content(turn, reasoning_format="raw") == turn
    assert content(turn, reasoning_format="hidden") == "Yes; no."
    inline = {"reasoning_format": "inline", "stop": [";", "think"]}
    assert content(turn, **inline) == "<think>\nThink; so.\n</think>\n\nYes"
    assert content(cut, ended="length", **inline) == "<think>\nThink; so\n</think>\n\n"
    assert content(cut, unclosed_reasoning="content", **inline) == "Think; so"
    assert content(cut, unclosed_reasoning="content", stop=";") == "Think; so"
    assert content(cut, unclosed_reasoning="content", reasoning_format="hidden") == ""


@reasoning
def test_counts_phases_and_places(subject):
    family, forcing = subject.family, subject.family.forcing
    block = subject.encode(opened(family), "Let me see", forcing.close_reasoning)
    between = subject.encode(forcing.after_reasoning + forcing.before_answer)
    stream = subject.splitter.stream(subject.encode(subject.header))
    assert stream.phase is Phase.UNDECIDED
    said = {Place.REASONING: [], Place.CONTENT: [], Place.FRAMING: []}
    for count, id in enumerate([*block, *between, *subject.encode("It is so")], 1):
        events = stream.feed([id])
        assert (stream.phase is Phase.ANSWER) == (count >= len(block))
        assert stream.output_tokens == count
        said[stream.place] += events
    assert stream.reasoning_tokens == len(block)
    assert said[Place.REASONING] == [Reasoning("Let"), Reasoning(" me"), Reasoning(" see")]
    assert said[Place.CONTENT] == [Content("It"), Content(" is"), Content(" so")]


@reasoning
def test_prefills_continue_exactly(subject):
    family, forcing = subject.family, subject.family.forcing
    answer = forcing.close_reasoning + forcing.after_reasoning + forcing.before_answer
    outcome = subject.split(f"\n\nmore{answer}Yes", tail=opened(family) + "So", tools=TOOLS)
    assert outcome.parts == ("\n\nmore", "Yes", [])
    for prefill in ("def f():", "def f():\n", "a <"):
        tail = write_turn(family, "So", prefill, [])
        assert subject.split("\n  x", tail=tail, tools=TOOLS).parts == ("", "\n  x", [])


@every
def test_forced_text_splits_as_intended(subject):
    family, forcing = subject.family, subject.family.forcing
    thought = "Hmm" if family.reasons else ""
    lead = [opened(family), thought, forcing.close_reasoning] if thought else []
    syntax = family.calls[0] if family.calls else None
    frame = forcing.call
    arguments = json.dumps(SAVE[1]) if frame.json_arguments else write_arguments(syntax, SAVE[1])
    call = frame.head("save"), arguments, frame.after_arguments
    for start, reasoning in (([*lead, forcing.after_reasoning], thought), ([], "")):
        assert subject.split(*start, forcing.before_answer, "{}").parts == (reasoning, "{}", [])
        assert subject.split(*start, *call, tools=TOOLS).parts == (reasoning, "", [SAVE])


@pytest.mark.parametrize("name", GRAMMARS)
def test_look_alike_markers_are_text(name):
    subject = model(name)
    turn = write_turn(subject.family, "No", "Yes", [SHORT])
    before = subject.family.forcing.before_answer
    expected = ("", f"As in\n{turn}", [])
    if name != "qwen3_5":  # Its `<function=` is ordinary text, and opens a call by itself.
        assert subject.split(before, "As in\n", Plain(turn), tools=TOOLS).parts == expected
    assert subject.split(before, "As in\n", Plain(turn)).parts == expected
