import subprocess
import sys

import pytest

from scripts import smoke
from tests.servers import free_ports
from tests.tools.tampering import leak_marker, reasoning_as_content, tampered


def rows(output):
    return [line.split(maxsplit=4) for line in output.splitlines()[3:-2]]


def swallow_content(_, said):
    said["content"] = ""


def always_stop(choice, _):
    choice["finish_reason"] = choice["finish_reason"] and "stop"


def spill_reasoning(_, said):
    said["content"] = said.get("reasoning_content")


def call_as_content(choice, said):
    always_stop(choice, said)
    if said.pop("tool_calls", None):
        said["content"] = "<tool_call>"


def call_as_prose(choice, said):
    always_stop(choice, said)
    if said.pop("tool_calls", None):
        said["content"] = "It rains."


def break_arguments(_, said):
    for call in said.get("tool_calls") or []:
        call["function"]["arguments"] = call["function"]["arguments"].replace("}", "")


def thinking_as_text(said):
    if "thinking" in said:
        said["text"] = said.pop("thinking")


def rename_call(said):
    if "name" in said:
        said["name"] = "other"


def drop_streamed_digits(choice, said):
    if "delta" in choice and said.get("content"):
        said["content"] = said["content"].strip("0123456789")


def ask_the_question_that_is_thought_about(body):
    body["messages"][0]["content"] = smoke.QUESTION
    body["enable_thinking"] = True


def think_despite_the_switch(body):
    is_on = body["enable_thinking"]
    ask_the_question_that_is_thought_about(body)
    body["messages"][0]["content"] += " Think." * is_on


def end_at_the_stop_string(body):
    if "stop" in body:
        body["messages"][0]["content"] = smoke.LIST_QUESTION
        body["stop"] = "Monday"


def shorten(body):
    body["max_tokens"] = 20


def test_every_check_passes_with_the_standard_library_alone(replay):
    command = [sys.executable, "-I", "-S", smoke.__file__, replay.url + "/v1/", "--strict"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [row[:3] for row in rows(done.stdout)] == [[*each, "pass"] for each in smoke.ROWS]


FAULTS = [
    ("thinking_on", {"choice": reasoning_as_content}, "there is no reasoning"),
    ("thinking_on", {"choice": leak_marker}, "a marker is in the content"),
    ("thinking_on", {"choice": swallow_content}, "no answer follows"),
    ("thinking_off", {"request": think_despite_the_switch}, "but there is reasoning"),
    ("thinking_off", {"choice": swallow_content}, "there is no answer"),
    ("cut_short", {"choice": always_stop}, "the finish reason is stop"),
    ("cut_short", {"choice": spill_reasoning}, "spilled into the content"),
    ("stop_string", {"request": lambda body: body.pop("stop", None)}, "Thursday"),
    ("stop_string", {"request": lambda b: "stop" in b and b.update(stop=",")}, "'Monday' with"),
    ("stop_in_reasoning", {"request": end_at_the_stop_string}, "ended the reasoning"),
    ("tool_call", {"choice": call_as_content}, "a call is content"),
    ("tool_call", {"choice": break_arguments}, "JSONDecodeError"),
    ("tool_call", {"choice": always_stop}, "the finish reason is stop"),
    ("forced_call", {"choice": call_as_prose}, "there is no call"),
    ("messages_thinking", {"block": thinking_as_text}, "there is no reasoning"),
    ("messages_call", {"block": rename_call}, "other("),
    ("disconnect", {"request": shorten}, "no aborted request"),
    ("stream_equals_whole", {"choice": drop_streamed_digits}, "'It is .'"),
]


@pytest.mark.parametrize(("check", "fault", "seen"), FAULTS)
def test_a_fault_fails_its_check(replay, capsys, check, fault, seen):
    with tampered(replay, **fault) as url:
        status = smoke.main([url, "--only", check, "--stop-timeout=0.5", "--leave-after=0.1"])
    found = rows(capsys.readouterr().out)
    assert status == 1 and found
    assert all(row[2] == "FAIL" and seen in row[4] for row in found), found


def test_every_check_has_a_fault_above():
    assert {check for check, _, _ in FAULTS} == {check for check, _ in smoke.ROWS}


@pytest.mark.parametrize(
    ("check", "change", "flags"),
    [
        ("thinking_off", {"request": ask_the_question_that_is_thought_about}, []),
        ("tool_call", {"choice": call_as_prose}, []),
        ("disconnect", {"closed_path": "/metrics"}, []),
        ("thinking_on", {}, ["--no-reasoning"]),
    ],
)
def test_what_cannot_be_shown_is_not_a_pass(replay, capsys, check, change, flags):
    with tampered(replay, **change) as url:
        assert smoke.main([url, "--only", check, *flags]) == 0
        assert [row[2] for row in rows(capsys.readouterr().out)] == ["n/a", "n/a"]
        assert smoke.main([url, "--only", check, *flags, "--strict"]) == 1


def test_the_api_key_is_sent(replay, capsys):
    with tampered(replay, key="k") as url:
        assert smoke.main([url, "--only", "cut_short", "--api-key", "k"]) == 0
        assert smoke.main([url, "--api-key", "wrong"]) == 1
    assert "status 401" in capsys.readouterr().out


def test_a_server_that_is_not_there_gets_one_line(capsys):
    assert smoke.main([f"http://127.0.0.1:{free_ports(1)[0]}"]) == 1
    assert len(capsys.readouterr().out.splitlines()) == 1
