"""`thinksplit explain` shows what was detected and where each token went."""

import argparse
import json
import os
import re
import subprocess
import sys

import pytest

from tests import assets
from tests.chat.support import TOOLS
from tests.servers import THINKSPLIT
from thinksplit.cli import explain
from thinksplit.errors import SetupError
from thinksplit.families.files import read_family

CALL = "<|tool_call_start|>[look_up(word='ant')]<|tool_call_end|>"


@pytest.fixture
def run(capsys):
    def run(*arguments, model=None):
        parser = argparse.ArgumentParser()
        explain.add_arguments(parser)
        model = model or assets.family_folder("lfm2")  # Its vocabulary is the quickest to load.
        explain.run(parser.parse_args([str(each) for each in (model, *arguments)]))
        return re.sub("  +", "  ", capsys.readouterr().out)

    return run


@pytest.fixture
def replay(tmp_path):
    path = tmp_path / "replay.jsonl"
    lines = [
        {"text": "First"},
        {
            "prompt": "<|im_start|>assistant\n<think>",
            "token_ids": [19556],
            "finish_reason": "length",
        },
    ]
    path.write_text("\n\n".join(map(json.dumps, lines)))
    return path


def test_it_shows_the_family_its_markers_and_the_start_states(run):
    shown = run(model=assets.family_folder("smollm3"))
    assert "name  smollm3\n" in shown
    assert '"</think>"  token 128003\n' in shown
    assert "thinking switch  enable_thinking\n" in shown
    assert 'thinking on  "<|im_start|>assistant\\n"  undecided\n' in shown
    assert 'thinking off  "<|im_start|>assistant\\n<think>\\n\\n</think>\\n"  answer\n' in shown


def test_it_prints_a_learned_family_as_a_file(tmp_path):
    template = assets.llama_cpp_templates()["openbmb-MiniCPM5-1B"]
    command = [*THINKSPLIT, "explain", assets.family_folder("lfm2"), "--chat-template", template]
    done = subprocess.run([*command, "--family-file"], capture_output=True, text=True, check=True)
    assert "family learned from the chat template" in done.stderr
    (path := tmp_path / "kept.yaml").write_text(done.stdout)
    assert read_family(path).calls[0].cdata


def test_each_token_is_shown_with_its_place(run):
    shown = run("--tool", "look_up", "--output", f"<think>Hmm</think>Wait{CALL}")
    for line in ('framing  "<think>"', 'reasoning  "H"', 'content  "Wait"', 'call  "look"'):
        assert line in shown
    assert 'call  look_up {"word": "ant"}\n' in shown
    assert "finish reason  tool_calls\n" in shown


def test_repairs_and_calls_that_stay_text_are_explained(run):
    shown = run("--tool", "look_up", "--output", f"Like `{CALL}`\n{CALL.replace('look', 'a.look')}")
    assert "repaired  name: a namespace" in shown
    assert "kept as text  example: it stood in Markdown code\n" in shown


def test_the_prompt_decides_where_the_output_starts(run):
    shown = run("--prompt", "<|im_start|>assistant\n<think>", "--output", "Hmm</think>So")
    assert "start state  reasoning\n" in shown
    assert 'reasoning  "Hmm"\n  content  "So"\n' in shown


def test_tools_come_from_a_list_or_a_whole_request(run, tmp_path):
    for content in (TOOLS, {"model": "m", "tools": TOOLS}):
        (tmp_path / "tools.json").write_text(json.dumps(content))
        assert "call  look_up" in run("--tools", tmp_path / "tools.json", "--output", CALL)
    assert "no tool was offered" in run("--output", CALL)


def test_a_replay_line_is_counted_as_an_editor_counts_it(run, replay):
    assert 'content  "First"\n' in run("--replay", replay)
    shown = run("--replay", replay, "--line", 3)
    assert 'reasoning  "Hello"\n  content  ""\n' in shown
    assert "finish reason  length\n" in shown
    with pytest.raises(SetupError, match="no recording on line 2"):
        run("--replay", replay, "--line", 2)


SAID = [{"role": "user", "content": "Ant?\x1b"}]
FUNCTION = {"name": "look_up", "parameters": {"type": "object"}}
REQUESTS = {
    "chat/completions": {
        "messages": [{"role": "system", "content": "Be brief."}, *SAID],
        "tools": [{"type": "function", "function": FUNCTION}],
    },
    "responses": {
        "instructions": "Be brief.",
        "input": SAID,
        "tools": [{"type": "function", **FUNCTION}],
    },
    "messages": {
        "system": "Be brief.",
        "messages": SAID,
        "max_tokens": 99,
        "tools": [{"name": "look_up", "input_schema": {"type": "object"}}],
    },
}


@pytest.mark.parametrize("api", REQUESTS)
def test_a_request_of_any_api_shows_its_prompt_and_lends_its_tools(run, tmp_path, api):
    (path := tmp_path / "request.json").write_text(json.dumps(REQUESTS[api]), "utf-16")
    shown = run("--request", path, "--output", CALL)
    assert f"read as  /v1/{api}\n" in shown
    prompt = "".join(re.findall(r"^  \| (.*\n)", shown, re.MULTILINE))
    assert "Be brief." in prompt and "look_up" in prompt
    assert prompt.endswith("user\nAnt?\\x1b<|im_end|>\n<|im_start|>assistant\n\n")
    assert "call  look_up" in shown


def test_a_requests_options_change_the_split(run, tmp_path):
    request = {"messages": SAID, "start_state": "reasoning", "stop": " far"}
    (path := tmp_path / "request.json").write_text(json.dumps(request))
    assert "start state  reasoning\n" in run("--request", path)
    shown = run("--request", path, "--output", "Hmm</think>So far so good")
    assert 'reasoning  "Hmm"\n  content  "So"\n' in shown and 'framing  " good"' in shown


@pytest.mark.parametrize(
    ("request_body", "complaint"),
    [
        ({"messages": [{"role": "king"}]}, r"request.json: messages.0.role"),
        ({"input": "Hi", "previous_response_id": "resp_1"}, "only its server has the history"),
        ({"prompt": ["a", "b"]}, "several prompts"),
        ({"text": "Hi"}, "none of messages, input and prompt"),
    ],
)
def test_a_request_that_cannot_be_rendered_is_named(run, tmp_path, request_body, complaint):
    (path := tmp_path / "request.json").write_text(json.dumps(request_body))
    with pytest.raises(SetupError, match=complaint):
        run("--request", path)


def test_a_recording_of_another_tokenizer_is_refused(run, tmp_path):
    request = {"id": "one", "model": "other", "prompt_tail": []}
    line = {"recorded_request": request, "token_ids": [19556], "text": "Tide"}
    (path := tmp_path / "recorded.jsonl").write_text(json.dumps(line))
    with pytest.raises(SetupError, match="served as 'other'"):
        run("--replay", path)
    with pytest.raises(SetupError, match="no request with the id 'two'"):
        run("--replay", path, "--request-id", "two")


def test_a_models_text_cannot_drive_the_terminal(run):
    text = "\x1b[2J\x9b\u202e\r🫠"
    shown = run("--tool", "f", "--output", f"{text}<|tool_call_start|>[f(a='{text}')]")
    assert shown.replace("\n", "").isprintable()
    assert 'content  "\\x1b[2J\\x9b\\u202e\\r🫠"' in shown
    assert "\\xf0" in shown


def test_colours_appear_only_on_a_terminal(run, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b" not in run("--output", "Hi")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert re.search(r'\x1b\[32m.*content  "Hi"\x1b\[0m', run("--output", "Hi"))


def test_a_family_and_a_template_can_be_named(run, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ messages[0].content }}<|im_start|>assistant\n<think>")
    shown = run("--family", "qwen3_5", "--chat-template", tmp_path / "chat.jinja")
    assert "name  qwen3_5\n" in shown
    assert 'default  "<|im_start|>assistant\\n<think>"  reasoning\n' in shown


def test_a_model_with_no_template_is_still_explained(run):
    shown = run("--output", "<think>Hmm</think>So", model=assets.family_folder("deepseek_v4"))
    assert "--chat-template" in shown
    assert 'reasoning  "Hmm"\n  content  "So"\n' in shown


@pytest.mark.parametrize(
    ("tools", "complaint"), [("[\n{,}]", "line 2"), ("3", "list of tools"), ("[3]", r"tools\[0\]")]
)
def test_a_bad_tools_file_is_named(run, tmp_path, tools, complaint):
    (tmp_path / "tools.json").write_text(tools)
    with pytest.raises(SetupError, match=complaint):
        run("--tools", tmp_path / "tools.json", "--output", "Hi")


def explain_in_a_process(**options):
    model = assets.vocabulary("smollm2")
    command = [*THINKSPLIT, "explain", model, "--output", "a 🦀"]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


def test_an_ascii_terminal_gets_escapes():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = explain_in_a_process(stdout=subprocess.PIPE, env=environment)
    assert result.returncode == 0 and r"a \U0001f980" in result.stdout


def test_a_reader_that_has_left_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    result = explain_in_a_process(stdout=writer)
    os.close(writer)
    assert result.returncode == 141 and "Error" not in result.stderr
