import csv
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders

from load_tests import aftermath
from load_tests.checks import check
from load_tests.reply import BadReplyError, Call
from load_tests.summary import FIRST_TOKEN, SPEED, Summary
from load_tests.traffic import Ask
from tests.tools.tampering import leak_marker, tampered

ROOT = Path(__file__).parents[2]
WAYS = {"chat", "responses", "messages", "completions", "grpc"}
STUCK_LOCUSTFILE = """
import ctypes, weakref
import locust

class Idle(locust.User):
    wait_time = locust.constant(1)
    tasks = [lambda user: None]

weakref.finalize(Idle, ctypes.CDLL(None).pause)

@locust.events.quitting.add_listener
def sum_up(environment):
    print("the summary")
    environment.process_exit_code = 7
"""


def run_load(folder, *flags):
    """The exit status, and locust's rows of requests and of failures. The output is printed."""
    command = [sys.executable, "-m", "load_tests", f"--report={folder / 'load.html'}", *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    print(done.stdout + done.stderr)
    assert "Traceback" not in done.stderr, done.stderr
    assert (folder / "load.html").exists(), done.stderr
    tables = [(folder / f"load_{name}.csv").read_text() for name in ("stats", "failures")]
    return done.returncode, *(list(csv.DictReader(table.splitlines())) for table in tables)


def test_a_short_run_is_right_on_every_way(replay, tokenizer_folder, tmp_path, capsys):
    # Enough ensemble users to exhaust gevent's usual thread pool.
    flags = [f"--url={replay.url}", f"--grpc-url={replay.grpc_url}", "--users=24", "--seconds=5"]
    status, stats, failures = run_load(
        tmp_path, *flags, "--exact", f"--tokenizer={tokenizer_folder}"
    )
    assert (status, failures) == (0, [])
    assert {row["Type"] for row in stats} >= WAYS
    ours, _, locusts = (tmp_path / "load.html").read_text().rpartition('<div id="root">')
    assert "time to first answer token" in locusts and "tokens a second" not in locusts
    for way in ("chat streams", "grpc streams"):
        names = [row["Name"] for row in stats if row["Type"] == way]
        assert len(names) == 3 and all(name.endswith("(ms)") for name in names)
    printed = capsys.readouterr().out
    headline = re.search(r"^[\d,]+ requests in \d+ s, 0 failed, .* tokens a second$", printed, re.M)
    assert f"<h1>{headline[0]}</h1>" in ours and "Aggregated" not in printed
    summary = list(csv.DictReader((tmp_path / "load_summary.csv").read_text().splitlines()))
    assert {row["Route"] for row in summary} == {*WAYS, "all"}
    for row in (row for row in summary if row["Route"] in ("chat", "grpc")):
        assert float(row["Tokens/s a stream p50"]) >= float(row["Tokens/s a stream p5"]) > 0
    assert not aftermath.settled(lambda: aftermath.live_state(replay), 30)


def test_the_summary_has_the_slow_end_of_each_measure_and_shows_failures_as_text(tmp_path):
    summary = Summary()
    for number in range(1, 101):
        summary.add("chat", 30, None, [(FIRST_TOKEN, number * 20), (SPEED, number)])
    summary.add("grpc", 0, "the marker </think> is in the text", [])
    headline, _, _, chat, grpc, total, *_, failure = summary.text(seconds=2).splitlines()
    assert headline == "101 requests in 2 s, 1 failed, 1,500 tokens a second"
    assert re.split(" {2,}", chat) == ["chat", "100", "0", "1,000 / 1,900", "-", "-", "50 / 5.0"]
    assert grpc.split()[:4] == ["grpc", "1", "1", "-"] and total.split()[:3] == ["all", "101", "1"]
    assert failure == "1 failed on grpc: the marker </think> is in the text"

    (report := tmp_path / "load.html").write_text('<body><div id="root"></div></body>')
    summary.lead_report(report, seconds=2)
    assert re.search('<body>.*&lt;/think&gt;.*<div id="root">', report.read_text(), re.S)


def test_locust_ends_though_a_finalizer_would_never_return(tmp_path):
    (locustfile := tmp_path / "stuck.py").write_text(STUCK_LOCUSTFILE)
    command = [sys.executable, "-m", "load_tests.run_locust", f"--locustfile={locustfile}"]
    flags = ["--headless", "--only-summary", "--run-time=1s"]
    done = subprocess.run([*command, *flags], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (7, "the summary\n")


def test_a_wrong_split_fails_on_every_way(replay, tokenizer_folder, tmp_path):
    """With this tokenizer, the users expect one word of each thought to be another."""
    tokenizer = Tokenizer.from_file(str(tokenizer_folder / "tokenizer.json"))
    tokenizer.decoder = decoders.Sequence([tokenizer.decoder, decoders.Replace("This", "That")])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    flags = [f"--url={replay.url}", f"--grpc-url={replay.grpc_url}", "--users=24", "--seconds=3"]
    status, _, failures = run_load(tmp_path, *flags, "--exact", f"--tokenizer={tmp_path}")
    assert status == 1
    assert {row["Method"] for row in failures if "wrong split" in row["Error"]} == WAYS


def test_a_leaked_marker_fails_without_the_recordings(replay, tmp_path, capsys):
    def shorten(body):
        body.update({name: 300 for name, value in body.items() if value == 4000})

    with tampered(replay, shorten, leak_marker, key="k") as url:
        status, _, failures = run_load(
            tmp_path, f"--url={url}", "--api-key=k", "--users=9", "--seconds=2", "--tables"
        )
    assert status == 1
    assert any("the marker </think> is in the text" in row["Error"] for row in failures)
    assert re.search(r"failed on .*the marker </think>.*Aggregated", capsys.readouterr().out, re.S)


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        ("thinking", {"content": "a</think>b"}, "marker"),
        ("thinking", {"reasoning": ""}, "but no reasoning"),
        ("thinking", {"reasoning_tokens": 0}, "no reasoning token"),
        ("thinking", {"finish": None}, "finish reason is None"),
        ("thinking", {"finish": "length"}, "before max_tokens"),
        ("thinking", {"output_tokens": 513}, "exceed"),
        ("thinking", {"output_tokens": None}, "missing"),
        ("thinking", {"calls": [Call("f", "{}")]}, "no tool was offered"),
        ("stop", {"content": "Finally"}, "stop string"),
        ("tools", {"finish": "stop"}, "finish reason is stop"),
        ("tools", {"calls": [Call("f", "{")]}, "not a JSON object"),
        ("tools", {"calls": [], "finish": "stop", "content": "<tool_call>"}, "in the content"),
    ],
)
def test_each_invariant_can_fail(script, kind, change, fault):
    ask = Ask(kind, 0, stream=True, max_tokens=512)
    right = script.expected(ask, is_raw=False)
    check(ask, right, None)
    with pytest.raises(BadReplyError, match=fault):
        check(ask, replace(right, **change), None)


@pytest.mark.parametrize("was_left", [False, True])
def test_a_neighbours_reply_fails_only_the_exact_check(script, was_left):
    ask = Ask("thinking", 0, stream=True, max_tokens=512)
    other = replace(script.expected(replace(ask, variant=3), is_raw=False), was_left=was_left)
    check(ask, other, None)
    with pytest.raises(BadReplyError, match="recording"):
        check(ask, other, script)
