"""What watches over Triton and clears up after it, tried on plain processes."""

import json
import logging
import os
import resource
import signal
import subprocess
import sys
from collections import namedtuple
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from tests.servers import free_ports, wait_until
from thinksplit.cli import main
from thinksplit.errors import SetupError
from thinksplit.launch import backend_files, supervisor
from thinksplit.launch.backend_files import BackendFiles
from thinksplit.launch.install import Command
from thinksplit.launch.process import TritonProcess
from thinksplit.launch.step_watch import StepWatch
from thinksplit.launch.triton_log import TritonLog
from thinksplit.processes import is_alive
from thinksplit.system import raise_open_files_limit

# The first child ignores SIGTERM, leaves the session and loses its parent. The second has no mark.
OWNER = """\
import subprocess, sys, time
from pathlib import Path
from thinksplit.launch.janitor import janitor

folder = Path(sys.argv[1])
with janitor(folder / "scratch") as note:
    note(folder / "region_*")
    script = "trap '' TERM; (setsid sleep 600 & echo $!); env -i sleep 600 & echo $!; wait"
    subprocess.Popen(["sh", "-c", script], start_new_session=True)
    time.sleep(600)
"""
NOT_HEALTHY = "Triton: in ensemble 'e', Stub process 'my_step_0_0' is not healthy."


@pytest.fixture
def sleeper():
    """Starts a process whose first argument is the given path."""
    started = []

    def start(script):
        script.parent.mkdir(parents=True, exist_ok=True)
        script.write_text("import time; time.sleep(600)  # thinksplit.steps.engine")
        started.append(subprocess.Popen([sys.executable, script]))
        wait_until(psutil.Process(started[-1].pid).cmdline)
        return psutil.Process(started[-1].pid)

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_the_janitor_clears_up_all_of_a_killed_process_and_nothing_else(tmp_path, sleeper):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch" / "models").symlink_to(tmp_path / "kept")
    (tmp_path / "region_1").touch()
    command = [sys.executable, "-c", OWNER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as owner:
        processes = [psutil.Process(int(owner.stdout.readline())) for _ in range(2)]
        processes += psutil.Process(owner.pid).children()
        stranger = sleeper(tmp_path / "kept" / "model.py")
        os.killpg(owner.pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, processes)))
    assert [each.name for each in tmp_path.rglob("*")] == ["kept", "model.py"]
    assert is_alive(stranger)


@pytest.mark.parametrize(("new", "left"), [("b", "a"), ("bc", "abc")])
def test_the_backends_folder_is_removed_only_if_it_cannot_be_anothers(
    tmp_path, monkeypatch, new, left
):
    monkeypatch.setattr(backend_files, "SHARED_MEMORY_FOLDER", tmp_path)
    monkeypatch.setattr(backend_files, "_backend_folders", lambda: set(tmp_path.glob("?")))
    (tmp_path / "a").mkdir()
    noted = []
    files = BackendFiles(noted.append)
    for name in new:
        (tmp_path / name).mkdir()
        files.find_folder()  # Without a region, ours may be yet to come.
    (tmp_path / f"{files.region_prefix}1").touch()
    files.find_folder()
    files.remove()
    assert "".join(sorted(each.name for each in tmp_path.iterdir())) == left
    assert (tmp_path / "b" in noted) is ("b" not in left)


def test_a_full_shared_memory_is_one_line(tmp_path, monkeypatch, capsys):
    usage = namedtuple("usage", "total used free")(2**26, 2**26 - 2**19, 2**19)
    monkeypatch.setattr(backend_files.shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr("thinksplit.cli.log_to_terminal", lambda _: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    (port,) = free_ports(1)
    assert main(["serve", f"--model-repository={tmp_path}", f"--openai-port={port}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "/dev/shm has 0.5 of 64 MiB free" in line and "--shm-size" in line


@contextmanager
def printing(text):
    """In Triton's place, a shell that prints this and stays."""
    command = Command(["sh", "-c", 'echo "$0"; exec sleep 600', text], dict(os.environ))
    triton = TritonProcess(command, [f"--http-port={free_ports(1)[0]}"])
    try:
        yield triton
    finally:
        triton.stop(is_healthy=False)


def test_so_is_one_that_fills_up_during_the_start():
    error = "Unable to initialize shared memory key 'k'. Error: No space left on device"
    line = f"E1225 20:47:44.4 1 model_lifecycle.cc:9] failed to load 'a' version 1: {error}"
    with printing(line) as triton, pytest.raises(SetupError, match=r"^/dev/shm filled up.*$"):
        triton.wait_until_serving(30)


def test_the_log_is_read_on_after_a_line_that_raises_and_its_end_is_a_failure(monkeypatch, logged):
    def take(_, line):
        raise {"first": ValueError, "second": SystemExit}[line](line)

    monkeypatch.setattr(TritonLog, "take", take)
    with printing("first\nsecond") as triton:
        assert "log cannot be read any more: SystemExit('second')" in wait_until(triton.failure)
    assert logged() == [r"cannot handle this line of Triton's log: b'first\n'"]


@pytest.fixture
def logged(log):
    """The warnings so far."""
    log.set_level(logging.WARNING, "thinksplit")
    return lambda: log.messages


class StandInTriton:
    """It has one step, and lists the states in turn. None is a question left unanswered."""

    def __init__(self, process, *states):
        self.processes, self.states = [process], list(states)

    def descendants(self):
        return self.processes

    def failure(self):
        return None

    def ask(self, method, path):
        if path.endswith("/config"):
            return json.dumps({"instance_group": [{"count": 1}]})
        state = self.states.pop(0)
        return state and json.dumps([{"name": "my_step", "state": state}])


@pytest.fixture
def script(tmp_path):
    return tmp_path / "my_step" / "1" / "model.py"


def kill(process):
    process.kill()
    wait_until(lambda: not is_alive(process))


@contextmanager
def no_free_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_no_step_is_dead_for_lack_of_files_or_answers_and_no_death_is_lost(sleeper, script, logged):
    step = sleeper(script)
    watch = StepWatch(StandInTriton(step, None, "READY", "READY"))
    for _ in range(2):  # Before the step is known, and after.
        with no_free_files():
            watch.look()
            watch.look()
        watch.look()
        assert watch.death is None and watch.is_running("my_step")
    kill(step)
    watch.look()
    assert watch.death is None
    watch.look()
    assert watch.death.endswith("has died: my_step, by signal 9 (Killed)")
    causes = [each.rpartition(": ")[2] for each in logged()]
    assert causes == ["Too many open files"] * 2 + ["Triton does not answer"]


def test_an_unloaded_step_is_not_dead(sleeper, script):
    triton = StandInTriton(step := sleeper(script), "UNLOADING")
    (watch := StepWatch(triton)).look()
    kill(step)
    watch.look()
    assert watch.death is None and not triton.states


def test_nor_is_one_that_was_loaded_anew_while_triton_took_its_time(sleeper, script):
    class Slow(StandInTriton):
        def ask(self, method, path):
            if self.processes == [step]:
                self.processes = [sleeper(script)]
            return super().ask(method, path)

    watch = StepWatch(Slow(step := sleeper(script), "READY", "READY"))
    watch.look()
    kill(step)
    watch.look()
    watch.look()
    assert watch.death is None and watch.is_running("my_step")


@pytest.fixture
def judge(monkeypatch):
    """Lets seconds pass, and asks a supervisor. Its Triton and its watch can only be read."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(supervisor, "time", clock)
    steps = SimpleNamespace(death=None, paused_step=None, is_running=lambda _: not steps.death)
    subject = supervisor.Supervisor(SimpleNamespace(failure=lambda: None), steps)

    def after(seconds, unhealthy):
        clock.now += seconds
        return subject.judge(unhealthy)

    after.steps = steps
    return after


def test_three_unhealthy_seconds_in_a_row_end_serve_but_its_own_pause_does_not(judge):
    assert judge(600, "late") is None
    assert judge(0.25, "late") is None
    assert judge(0.25, None) is None
    assert [judge(0.25, "broken") for _ in range(13)] == [None] * 12 + ["broken"]


@pytest.mark.parametrize("was_running", [True, False])
def test_a_step_is_called_starved_only_if_triton_gave_it_up_alive(judge, was_running):
    judge.steps.death = None if was_running else "it died"
    judge(0.1, NOT_HEALTHY)
    judge.steps.death = "it died"
    expected = "the step my_step was paused or got no CPU time" if was_running else "it died"
    assert expected in judge(0.1, NOT_HEALTHY)


@pytest.mark.parametrize(
    ("limits", "raised"),
    [
        ((1024, 4096), [(4096, 4096)]),
        ((1024, 2**20), [(65_536, 2**20)]),
        ((1024, resource.RLIM_INFINITY), [(65_536, resource.RLIM_INFINITY)]),
        ((100_000, 2**20), []),
    ],
)
def test_the_limit_of_open_files_is_raised_and_never_lowered(monkeypatch, limits, raised):
    calls = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits)
    monkeypatch.setattr(resource, "setrlimit", lambda _, new: calls.append(new))
    raise_open_files_limit()
    assert calls == raised
