"""Start states, stop strings, counts, and what a stream holds."""

import gc
import tracemalloc

import numpy
import pytest

from tests.core.models import model, tool
from tests.core.writing import write_turn
from thinksplit import Content, Finish, Reasoning
from thinksplit.split.stream import Phase, Place

TOOLS = [tool("f", a="string")]
CALL = '<tool_call>{"name": "f"}</tool_call>'


@pytest.fixture
def qwen():
    return model("qwen3")


@pytest.mark.parametrize("vocabulary", [None, "smollm2"], ids=["tokens", "text"])
@pytest.mark.parametrize(
    ("tail", "output", "reasoning", "content"),
    [
        ("\n", "\n\n Hi", "", "\n\n Hi"),
        ("\n", " \n", "", " \n"),
        ("\n", "\n</think>\n\nHi", "", "Hi"),
        ("\n", "<thi", "", "<thi"),
        ("\n", "<think>a<think>b</think><think>c", "a<think>b", "<think>c"),
        ("\n<think>\n", " <think>\n<think>a</think>b", "a", "b"),
        ("\n<think>\nSo", "<think>a</think>b", "<think>a", "b"),
        ("\n<think>\nSo\n", "\n</think> b", "", " b"),
        ("\n<think>\n  ", "\na</think>b", "\na", "b"),
        ("\n<think>\nSo <", "= 3</think>b", "= 3", "b"),
        ("\n<think>\n\n</think>\n\n", "\n<think>a</think>b", "", "<think>a</think>b"),
        ("\nSure", "</think><think>", "", "</think><think>"),
        ("\n<think>a<|im_end|>\n<|im_start|>user\n<think>", "b", "", "b"),
    ],
)
def test_start_states(vocabulary, tail, output, reasoning, content):
    assert model("qwen3", vocabulary).split(output, tail=tail).parts == (reasoning, content, [])


@pytest.mark.parametrize(
    ("family", "prompt", "output", "reasoning"),
    [
        ("gemma4", "<|turn>model\n", "<|channel>thought\nA\n<channel|>B", "A"),
        ("gemma4", "<|turn>model\n", "<|channel>thought<channel|>B", ""),
        ("gemma4", "<|turn>model\n", "<|channel>thoughtful<channel|>B", "thoughtful"),
        ("gemma4", "<|turn>model\n<|channel>thought\n<channel|>", "B", ""),
        ("gemma4", "<|turn>model\n<|tool_response><|channel><tool_response|>", "B", ""),
        ("gemma4", "<|turn>model\nHi<tool_response|><|channel>thought\n", "A<channel|>B", "A"),
        ("glm", "<|user|>Hi<|assistant|></think>", "B", ""),
        ("mistral", "[INST][THINK][/INST]", "B", ""),
        ("deepseek_v4", "<｜Assistant｜>a<｜User｜></function_results><think>", "A</think>B", "A"),
        ("qwen3", "A prompt with no turns <think>\n", "A</think>B", "A"),
        ("qwen3", "No turns, and <think> in passing", "B", ""),
        ("qwen3", "", "<think>A</think>B", "A"),
    ],
)
def test_prompts(family, prompt, output, reasoning):
    subject = model(family)
    outcome = subject.split_ids(subject.encode(prompt), subject.encode(output))
    assert outcome.parts == (reasoning, "B", [])


@pytest.mark.parametrize("family", ["qwen3", "gemma4", "llama3"])
def test_a_header_that_the_model_writes_itself_is_framing(family):
    subject = model(family)
    thought = "A" if subject.family.reasons else ""
    turn = write_turn(subject.family, thought, f"B {subject.header}", [])
    outcome = subject.split_ids([], subject.encode(f"{subject.header}\n\n{turn}"))
    assert outcome.parts == (thought, f"B {subject.header}", [])


def test_start_state_overrides_the_tail(qwen):
    assert qwen.split("a", tail="<think>", start_state="content").parts == ("", "a", [])
    assert qwen.split("a", tail="</think>", start_state="reasoning").parts == ("a", "", [])
    assert qwen.split("\na", tail="<think>So", start_state="reasoning").reasoning == "\na"


def test_only_the_end_of_a_long_prompt_is_read(qwen):
    tail = qwen.encode("<|im_start|>assistant\n<think>\n" + "So " * 50)

    class Prompt(list):
        def __getitem__(self, index):
            part = super().__getitem__(index)
            assert len(part) < 300
            return part

        __iter__ = None

    prompt = Prompt(qwen.encode("word ") * 64_000 + tail)
    assert qwen.splitter.prompt_tail(prompt) == tail
    assert qwen.splitter.stream(prompt).phase is Phase.REASONING


@pytest.mark.parametrize(
    ("output", "stop", "content", "calls"),
    [
        ("x abc y", ["bc", "abc"], "x ", 0),
        ("aab aaab", ["aaab"], "aab ", 0),
        ("a 🦀 b", "🦀", "a ", 0),
        ("a </think> b", "think", "a </", 0),
        ("a\nb", "\n", "a", 0),
        ("a\n", "\n", "a", 0),
        (f"a\n{CALL}", "\n", "a", 1),
        (f"a\n{CALL}b{CALL}", "\n", "a", 1),
        (f"a;{CALL}", ";", "a", 0),
        ("a <tool_call> b", "call>", "a <tool_", 0),
    ],
)
def test_stop_strings(qwen, output, stop, content, calls):
    outcome = qwen.split(output, stop=stop, tools=TOOLS)
    assert (outcome.content, len(outcome.calls)) == (content, calls)
    assert outcome.finish_reason == ("tool_calls" if calls else "stop")


def test_tokens_after_a_stop_string_are_ignored_and_not_counted(qwen):
    stream = qwen.splitter.stream(qwen.encode(qwen.header + "\nsto"), stop="stop")
    assert stream.feed(qwen.encode("p one st")) == [Content("p one ")]
    assert not stream.stopped
    assert stream.feed(qwen.encode("op", " two" * 9)) == []
    assert stream.stopped
    assert stream.feed(qwen.encode(" three")) == []
    assert stream.finish("length") == [Finish("stop", 4, 0)]


def test_a_stop_string_deep_in_a_long_answer(qwen):
    ids = qwen.encode("Go" + " on" * 5000 + " STOP" + " on" * 5000)
    assert qwen.splitter.split([], ids, stop="STOP").output_tokens == 5002


def test_an_end_token_is_dropped_wherever_it_stands(qwen):
    outcome = qwen.split("a<|im_end|> b</think>c<|endoftext|> d<|im_end|>", tail="<think>")
    assert outcome == ("a b", "c d", [], "stop", 8, 3, (), ())


def test_calls_that_end_reasoning_are_not_counted_as_reasoning(qwen):
    assert qwen.split(f"Ask{CALL}<|im_end|>", tail="<think>", tools=TOOLS).reasoning_tokens == 1
    draft = qwen.split(f"Ask{CALL} no", tail="<think>", tools=TOOLS)
    assert draft.reasoning_tokens == draft.output_tokens


def test_text_is_released_as_soon_as_it_is_certain(qwen):
    stream = qwen.splitter.stream(qwen.encode(qwen.header + "<think>"), tools=TOOLS)
    steps = [
        ("a </th", [Reasoning("a </th")]),
        ("\n", []),
        ("<tool_call>", []),
        (" no", []),  # It could be the start of a namespace.
        (" call", [Reasoning("\n<tool_call> no call")]),
        ("</think>\n\nb <", [Content("b <")]),
    ]
    assert [(text, stream.feed(qwen.encode(text))) for text, _ in steps] == steps


@pytest.mark.parametrize("options", [{}, {"tools": TOOLS}, {"stop": ["\n\nno", "🦒🌲"]}])
def test_a_token_at_a_time_says_as_much_as_the_same_tokens_at_once(qwen, options):
    text = "It is 12.\n\n    🦒 and 🫠\n" + " \n" * 90 + "so\t\t鬱 \n\n"
    prompt, ids = qwen.encode(qwen.header), qwen.encode(f"<think>{text}</think>{text}")
    stream, said = qwen.splitter.stream(prompt, **options), ""
    for count, id in enumerate(ids, 1):
        said += "".join(event.text for event in stream.feed([id]))
        at_once = qwen.splitter.stream(prompt, **options)
        assert said == "".join(event.text for event in at_once.feed(ids[:count]))
        assert stream.reasoning_tokens == at_once.reasoning_tokens


def test_unclosed_reasoning_waits_only_until_it_closes(qwen):
    stream = qwen.splitter.stream(qwen.encode("<think>"), unclosed_reasoning="content")
    assert [stream.feed([id]) for id in qwen.encode("a b c</think>")] == [
        *([], [], []),
        [Reasoning("a b c")],
    ]


def test_places(qwen):
    pieces = {
        "<think>\n": Place.FRAMING,
        "So 🦀 then": Place.REASONING,
        "</think>\n\n": Place.FRAMING,
        "    🦀 it is": Place.CONTENT,
        '<tool_call>{"name": "f", "arguments": {"a": "b 🦀 c"}}</tool_call>': Place.CALL,
        "Done now": Place.CONTENT,
        "<|im_end|>": Place.FRAMING,
        " on and on": Place.CONTENT,
    }
    stream = qwen.splitter.stream(qwen.encode(qwen.header), tools=TOOLS)
    for text, place in pieces.items():
        for id in qwen.encode(text):
            stream.feed([id])
            assert stream.place is place, text


@pytest.mark.parametrize("kind", [tuple, numpy.array, lambda ids: numpy.array(ids, numpy.uint32)])
def test_ids_may_be_tuples_or_arrays(qwen, kind):
    prompt, ids = qwen.encode(qwen.header + "<think>"), qwen.encode("a b</think>c d e")
    assert qwen.split_ids(kind(prompt), kind(ids)).parts == ("a b", "c d e", [])
    assert qwen.run(kind(prompt), [kind([id]) for id in ids]).content == "c d e"
    assert {type(id) for id in qwen.splitter.prompt_tail(kind(prompt))} == {int}


def test_a_stream_finishes_once_and_only_normally(qwen):
    stream = qwen.splitter.stream([])
    stream.feed(qwen.encode("a b"))
    with pytest.raises(ValueError, match="abort"):
        stream.finish("abort")
    stream.finish("stop")
    with pytest.raises(ValueError, match="finished"):
        stream.feed(qwen.encode(" c"))
    with pytest.raises(ValueError, match="finished"):
        stream.finish("stop")


@pytest.mark.parametrize("start", ["", "</think>", "</think><tool_call><function=f><parameter=a>"])
def test_a_live_stream_stays_small(start):
    subject = model("qwen3_5")
    prompt = subject.encode(subject.header + "<think>")
    ids = subject.encode(start + 'A "line" of <text> 🦀.\n' * 200 + "end")

    def live_stream():
        stream = subject.splitter.stream(prompt, tools=TOOLS, stop="never")
        for id in ids:
            stream.feed([id])
        return stream

    live_stream()  # Fills the caches that streams share.
    tracemalloc.start()
    streams = [live_stream() for _ in range(4)]
    gc.collect()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size / len(streams) < 8000
