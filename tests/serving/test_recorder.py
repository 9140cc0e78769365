"""The file of `--record`: private, bounded, whole after any fault, and never in a stream's way."""

import json
import resource
import signal
import stat
import threading
from asyncio import sleep
from contextlib import contextmanager

import pytest

from tests.servers import wait_until, write_replay
from tests.serving.rig import WORD, Request, context, encode, model, start_scheduler
from tests.serving.virtual_clock import on_virtual_clock
from thinksplit.encoding import PromptEncoder
from thinksplit.engines.replay.recordings import read_recordings
from thinksplit.errors import SetupError
from thinksplit.generation import recorder as recording
from thinksplit.generation.recorder import Generated, Recorder, RecordFile

SAMPLING = {"temperature": 0.5, "presence_penalty": -1e-9, "ignore_eos": True, "cache_salt": "acme"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "grabación.jsonl"


def recorder_for(path, max_bytes=2**20):
    return Recorder(RecordFile(str(path), max_bytes), PromptEncoder(model()[0]).decode)


def generated(text="Ebb 🦀"):
    return Generated(context(1).split, SAMPLING, 0, encode("Tides?"), encode(text))


@contextmanager
def disk_with_room_for(size):
    """The kernel then writes a part and refuses the rest, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@on_virtual_clock
async def test_each_way_to_end_is_recorded_and_a_refusal_is_not(path):
    recorder = recorder_for(path)
    scheduler, _ = start_scheduler(recorder=recorder)
    for prompt, tokens in (("go", 2), ("fail", 9), ("refuse", 9), ("leave", 900)):
        scheduler.submit(context(tokens, cancel_key=prompt), encode(prompt), Request())
    await sleep(0.11)
    scheduler.stop("leave")
    await scheduler.close()
    recorder.close()
    lines = [
        (each.prompt, each.text, each.finish_reason, bool(each.recorded_request.failure))
        for each in read_recordings(path)
    ]
    assert lines == [
        ("go", WORD * 2, "length", False),
        ("fail", WORD * 2, "error", True),
        ("leave", WORD * 5, "length", True),
    ]


def test_the_file_is_private_even_if_it_was_not(path):
    path.write_text('{"text": "Mine"}')
    path.chmod(0o644)
    RecordFile(str(path), 100).append(b'{"text": "New"}\n')
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert [each.text for each in read_recordings(path)] == ["Mine", "New"]


def test_two_files_keep_the_newest_lines(path):
    file = RecordFile(str(path), 100)
    for number in range(50):
        file.append(b'{"text": "%d"}\n' % number)
    files = sorted(path.parent.iterdir(), reverse=True)
    assert [each.name for each in files] == [f"{path.name}.1", path.name]
    assert {stat.S_IMODE(each.stat().st_mode) for each in files} == {0o600}
    assert max(each.stat().st_size for each in files) <= 100
    kept = [int(line.text) for each in files for line in read_recordings(each)]
    assert len(kept) > 6 and kept == list(range(50 - len(kept), 50))
    with pytest.raises(OSError, match="--record-bytes"):
        file.append(bytes(101))


@pytest.mark.parametrize(
    ("name", "cause"), [("none/file", "No such file"), (".", "directory"), ("/dev/null", "regular")]
)
def test_a_place_that_cannot_hold_it_is_named_at_the_start(tmp_path, name, cause):
    with pytest.raises(SetupError, match=f"--record .*{cause}"):
        RecordFile(str(tmp_path / name), 100).check()


def test_a_full_disk_costs_only_those_lines(path, log):
    # The limit holds for all files of this process, so it has to be far above any other's size.
    padding = b" " * 2**24 + b"\n"
    path.write_bytes(padding)
    recorder = recorder_for(path, max_bytes=2**30)
    with disk_with_room_for(len(padding) + 50):
        recorder.record(generated("Lost"), "stop")
        wait_until(lambda: "served but not recorded" in log.text)
    assert path.read_bytes() == padding
    recorder.record(generated("Kept"), "stop")
    recorder.close()
    assert [each.text for each in read_recordings(path)] == ["Kept"]
    assert "recorded again, after 1 were not" in log.text


def test_a_disk_that_hangs_holds_up_nobody_and_fills_no_memory(path, log, monkeypatch):
    monkeypatch.setattr(recording, "MAX_WAITING_TOKENS", 1000)
    recovers, append = threading.Event(), RecordFile.append
    monkeypatch.setattr(RecordFile, "append", lambda *given: recovers.wait() and append(*given))
    recorder = recorder_for(path)
    for _ in range(100):
        recorder.record(generated(), "stop")
    recovers.set()
    recorder.close()
    assert len(read_recordings(path)) == 10
    assert log.text.count("does not keep up") == 1 and "after 90 were not" in log.text


def test_a_line_that_a_kill_has_cut_anywhere_spoils_no_other(path, log):
    recorder = recorder_for(path)
    recorder.record(generated(), "stop")
    recorder.close()
    line = path.read_bytes()
    assert b"temperature" in line and b"acme" not in line
    for length in range(1, len(line) - 1):
        path.write_bytes(line[:length])
        RecordFile(str(path), 2**20).append(line)
        assert [each.text for each in read_recordings(path)] == ["Ebb 🦀"], length
    assert "line 1 is passed over" in log.text


def test_notes_on_a_line_are_still_only_notes(path):
    notes = {"request_id": 7, "tools": "none", "options": [], "recorded": "on a Monday"}
    (only,) = read_recordings(write_replay(path, [{"text": "Hi"} | notes]))
    assert only.answers("any prompt")
    path.write_text(json.dumps({"text": "Hi"})[:-1])
    with pytest.raises(SetupError, match="line 1"):
        read_recordings(path)
