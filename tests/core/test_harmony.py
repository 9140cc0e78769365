import pytest

from tests.core.models import model, tool
from thinksplit.split.stream import Phase

TOOLS = [tool("f")]
NEXT = "<|end|><|start|>assistant"
THINK, FINAL = "<|channel|>analysis<|message|>", "<|channel|>final<|message|>"
NOTE = "<|channel|>commentary<|message|>"
TO_F = "<|channel|>commentary to=functions.f"
CALL = ("f", {})


@pytest.fixture(params=[None, "smollm2"], ids=["tokens", "text"])
def subject(request):
    return model("gpt_oss", request.param)


@pytest.mark.parametrize(
    ("output", "parts"),
    [
        (f"{THINK}\nA\n{NEXT}{FINAL}\n\nB\n", ("A", "B\n", [])),
        (f"{FINAL}\nB", ("", "\nB", [])),
        (f"{NOTE}A{NEXT}{THINK}R{NEXT}{FINAL}B{NEXT}{FINAL}", ("R", "A\nB", [])),
        (f"{NOTE}A \n{NEXT}{TO_F}<|message|>{{}}", ("", "A", [CALL])),
        (" to=functions.f<|channel|>commentary json<|message|>{}", ("", "", [CALL])),
        (f"{TO_F}<|constrain|>json<|message|> {{}}\n<|end|>", ("", "", [CALL])),
        ("<|channel|>final to=functions.f<|message|>", ("", "", [CALL])),
        (f"{TO_F}<|end|>", ("", "", [CALL])),
        (TO_F, ("", "", [CALL])),
        (f'{TO_F} {{"a": 1}}', ("", "", [("f", {"a": 1})])),
        (f'{TO_F}<|message|>{{"a": "<|end|>"}}', ("", "", [("f", {"a": "<|end|>"})])),
        (
            "<|channel|>analysis to=python code<|message|> a = 'x'",
            ("", "", [("python", " a = 'x'")]),
        ),
        ("<|channel|>final <|constrain|>JSON<|message|>{}", ("", "{}", [])),
        ("<|channel|>other<|message|>B", ("", "B", [])),
        ("No header.", ("", "No header.", [])),
        (f"{THINK}A{NEXT}Yes", ("A", "Yes", [])),
        ("<|channel|>finalNo marker.", ("", "No marker.", [])),
        (f"{THINK}A{FINAL}B<|message|>C", ("A", "BC", [])),
        (f"{THINK}A{NEXT}", ("A", "", [])),
        (f'{TO_F}<|message|>["<|end|>"]', ("", "", [("f", ["<|end|>"])])),
        (f"{THINK}A<|end|>assistant{FINAL}B", ("A", "B", [])),
        ("assistants help", ("", "assistants help", [])),
    ],
)
def test_messages_are_routed_by_their_headers(subject, output, parts):
    assert subject.split(output, tools=TOOLS).parts == parts


@pytest.mark.parametrize(
    ("header", "content", "calls"),
    [
        ("<|channel|>fin", "", []),
        (" to", "", []),
        (TO_F, f"<|start|>assistant{TO_F}", []),
        (f"{TO_F} <|constrain|>js", "", [("f", "")]),
    ],
)
def test_a_cut_header(subject, header, content, calls):
    outcome = subject.split(f"{THINK}A{NEXT}{header}", ended="length", tools=TOOLS)
    assert outcome.parts == ("A", content, calls)


def test_several_analysis_messages_are_one_reasoning(subject):
    first, second = (
        subject.encode(f"{THINK}A<|end|>"),
        subject.encode(f"<|start|>assistant{THINK}B"),
    )
    prompt = subject.encode(subject.header)
    inline = subject.split_ids(prompt, first + second, reasoning_format="inline")
    assert inline.content == "<think>\nA\nB\n</think>\n\n"
    assert inline.reasoning_tokens == len(first + second)
    unclosed = subject.split_ids(prompt, first + second, unclosed_reasoning="content")
    assert unclosed.parts == ("A", "B", [])


@pytest.mark.parametrize(("text", "held"), [("A E", {"stop": "END"}), ("A ", {"tools": TOOLS})])
def test_reasoning_as_content_does_not_overtake_held_text(subject, text, held):
    output = f"{NOTE}{text}{NEXT}{THINK}R"
    assert subject.split(output, unclosed_reasoning="content", **held).content == f"{text}\nR"
    inline = subject.split(output, reasoning_format="inline", **held)
    assert inline.content == f"{text}<think>\nR\n</think>\n\n"


def test_start_state_opens_a_message(subject):
    assert subject.split(f"A{NEXT}{FINAL}B", start_state="reasoning").parts == ("A", "B", [])
    assert subject.split("to=B", start_state="content").parts == ("", "to=B", [])


def test_the_phase_is_undecided_until_the_first_header_ends():
    subject = model("gpt_oss")
    stream = subject.splitter.stream(subject.encode(subject.header))
    stream.feed(subject.encode("<|channel|>final"))
    assert stream.phase is Phase.UNDECIDED
    stream.feed(subject.encode("<|message|>"))
    assert stream.phase is Phase.ANSWER
