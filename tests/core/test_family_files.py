"""Operators' family files, and how a family is chosen."""

import logging
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests import assets
from tests.core.models import Model, tool
from tests.core.writing import write_arguments
from thinksplit import Splitter
from thinksplit.errors import SetupError
from thinksplit.families import BUILT_IN, choose_family
from thinksplit.families.files import read_family

TOOLS = [tool("add", a="integer", note="string")]
ADD = ("add", {"a": 2, "note": "hi"})

# Each family's marker tokens, the end of a prompt, and an output.
EXAMPLES = {
    "kimi_k2": (
        "<|im_assistant|> <|im_middle|> <think> </think> <|tool_calls_section_begin|> "
        "<|tool_calls_section_end|> <|tool_call_begin|> <|tool_call_argument_begin|> "
        "<|tool_call_end|>",
        "",
        "<think>R</think>C<|tool_calls_section_begin|><|tool_call_begin|>functions.add:4"
        '<|tool_call_argument_begin|>{"a": 2, "note": "hi"}<|tool_call_end|>'
        "<|tool_calls_section_end|><|im_end|>",
    ),
    "minimax_m2": (
        "]~b] [e~[ <think> </think> <minimax:tool_call> </minimax:tool_call>",
        "\n<think>\n",
        'R\n</think>\n\nC\n<minimax:tool_call>\n<invoke name="add">\n<parameter name="a">2'
        '</parameter>\n<parameter name="note">hi</parameter>\n</invoke>\n</minimax:tool_call>[e~[',
    ),
    "seed_oss": (
        "<seed:bos> <seed:eos> <seed:think> </seed:think> <seed:tool_call> </seed:tool_call>",
        "\n",
        "<seed:think>R</seed:think>C\n<seed:tool_call>\n<function=add>\n<parameter=a>2</parameter>"
        "\n<parameter=note>hi</parameter>\n</function>\n</seed:tool_call><seed:eos>",
    ),
    "granite3_3": (
        "<|start_of_role|> <|end_of_role|> <|end_of_text|> <|tool_call|>",
        "",
        '<think>R</think><response>C</response><|tool_call|>[{"name": "add", "arguments": '
        '{"a": 2, "note": "hi"}}]<|end_of_text|>',
    ),
}


@cache
def described(name):
    folder = assets.with_markers("smollm2", special=EXAMPLES[name][0].split())
    file = Path(__file__).parents[1] / "released" / "family_files_1" / f"{name}.yaml"
    return Model(folder, file if file.exists() else name)


@pytest.mark.parametrize("name", EXAMPLES)
def test_more_families_need_only_data(name):
    subject, (_, tail, output) = described(name), EXAMPLES[name]
    assert subject.split(output, tail=tail, tools=TOOLS).parts == ("R", "C", [ADD])

    frame, arguments = subject.family.forcing.call, write_arguments(subject.family.calls[0], ADD[1])
    forced = frame.before_name, "add", frame.after_name, arguments, frame.after_arguments
    assert subject.split(*forced, tools=TOOLS).parts == ("", "", [ADD])


def test_harmony_may_be_asked_for_as_in_the_first_release(tmp_path):
    released = read_family(Path(__file__).parents[1] / "released/family_files_1/harmony.yaml")
    assert released.harmony
    assert replace(released, name="gpt_oss") == BUILT_IN["gpt_oss"]
    path = tmp_path / "family.yaml"
    path.write_text("version: 1\nextends: gpt_oss\nharmony: false\nreasoning: {open: a, close: b}")
    assert not read_family(path).messages


def test_an_id_that_the_model_writes_is_returned_unchanged():
    subject = described("kimi_k2")
    result = subject.splitter.split([], subject.encode(EXAMPLES["kimi_k2"][2]), tools=TOOLS)
    assert result.tool_calls[0].id == "functions.add:4"


def test_a_file_overrides_part_of_a_built_in_family(tmp_path):
    path = tmp_path / "it's mine.yaml"
    text = "version: 1\r\n\r\nextends: qwen3\r\nreasoning: {close: 'My answer:'}\r\n"
    path.write_bytes(text.encode("utf-8-sig"))
    subject = Model(assets.vocabulary("smollm2"), str(path))
    assert subject.family.name == "it's mine"
    assert subject.family.calls == BUILT_IN["qwen3"].calls
    assert subject.split("<think>My guess\nMy answer:\n4").parts == ("My guess", "4", [])
    assert str(path) in subject.splitter.why


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "expected a mapping"),
        ("name: x", 1, "`version` must be 1; it is missing"),
        ("name: x\nversion: 2", 2, "`version` must be 1; not 2"),
        ("version: 1\nheaders: [a\nname: x", 3, "expected ',' or ']'"),
        ("version: 1\n\x00", 2, "special characters"),
        ("version: 1\nname: !!python/name:os.getcwd", 2, "constructor"),
        ("version: 1\nextends: qwen9", 2, "no built-in family; use one of .*qwen3"),
        ("version: 1\n\nheader: [a]", 3, "unknown field `header`"),
        ("version: 1\nheaders: a", 2, "Expected `array`, got `str` in `headers`"),
        ("version: 1\nheaders: [' ']", 2, "empty marker"),
        ("version: 1\nreasoning:\n  open: a", 2, "missing required field `close`"),
        ("version: 1\nreasoning:\n  open: a\n  close: ' '", 4, "`close` is needed"),
        ("version: 1\ncalls:\n- grammar: json\n- grammar: xml", 4, "'xml' in `calls.1.grammar`"),
        ("version: 1\ncalls:\n- grammar: json\n  quote: a", 4, "unknown field `quote`"),
        ("version: 1\nanswer: {label: a}", 2, "`open` is needed"),
        ("version: 1\nextends: gpt_oss\nmessages:\n  answer: final", 4, "`answer` must end in"),
        ("version: 1\nextends: gpt_oss\nmessages: {call: <a>}", 3, "must have {name} in `call`"),
        ("version: 1\ncalls:\n- {grammar: json, id_key: name}", 3, "must differ"),
        ("version: 1\nextends: qwen3\nharmony: true", 3, "`harmony` leaves no room"),
    ],
)
def test_a_mistake_has_its_file_line_and_cause(tmp_path, text, line, cause):
    path = tmp_path / "family.yaml"
    path.write_text(text)
    with pytest.raises(SetupError, match=f"family.yaml, line {line}: .*{cause}"):
        read_family(path)


def test_a_wrong_name_lists_the_families_and_a_wrong_path_says_so():
    with pytest.raises(SetupError, match=r"'qwen9' is neither a file nor one of .*qwen3"):
        choose_family("qwen9", None, ())
    with pytest.raises(SetupError, match=r"mine\.yaml: No such file"):
        choose_family("mine.yaml", None, ())


def test_an_unknown_model_is_served_unsplit_with_a_warning(caplog):
    subject = Model(assets.vocabulary("smollm2"), None)
    assert not subject.family.reasons
    assert not subject.family.calls_tools
    [record] = (each for each in caplog.records if each.name == "thinksplit")
    assert (record.levelno, record.getMessage()) == (logging.WARNING, subject.splitter.why)
    assert "--family" in subject.splitter.why
    text = '\n<think>a</think><tool_call>{"name": "add"}</tool_call>'
    assert subject.split(text, "<|im_end|>", tools=TOOLS).parts == ("", text, [])


def test_a_template_that_fits_two_families_is_not_guessed():
    choice = choose_family(None, "<|turn> <|tool_call> <channel|> [/INST] [TOOL_CALLS] [ARGS]", ())
    assert choice.family.name == "plain"
    assert "gemma4 and mistral" in choice.why


def test_what_a_splitter_tells_of_its_model():
    splitter = Splitter.from_pretrained(assets.vocabulary("smollm3"))
    assert splitter.family.name == "smollm3"
    assert splitter.family.history_markers == ("<think>", "</think>")
    assert list(map(splitter.token_bytes, splitter.end_ids)) == [b"<|im_end|>", b"<|end_of_text|>"]
    assert splitter.markers["reasoning close"] == ("</think>", 128003)
    assert splitter.markers["header"] == ("<|im_start|>assistant", None)
