"""Watches the processes of our steps, since Triton calls a model ready whose process is dead."""

import json
import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil

from thinksplit.launch.process import TritonProcess
from thinksplit.processes import ending_signal, is_alive

log = logging.getLogger("thinksplit")

_LOOK_SECONDS = 0.25
_SEARCH_SECONDS = 5
"""A search looks at every process on the machine, and finds only steps that were loaded later."""
_BLAME_SECONDS = 10
"""A failure this soon after a pause is put down to it."""


class StepWatch:
    """Looking takes files and Triton's answers, so it has a thread. What it cannot see is alive."""

    def __init__(self, triton: TritonProcess) -> None:
        self.death: str | None = None
        """Says which step has lost a process while Triton still lists it as loaded."""
        self._triton = triton
        self._steps: dict[psutil.Process, str] = {}
        self._running: frozenset[str] = frozenset()
        self._search_at = 0.0
        self._pause = "", float("-inf")
        self._trouble: str | None = None

    @property
    def paused_step(self) -> str | None:
        """One whose process was stopped by a signal or a debugger a moment ago."""
        step, seen_at = self._pause
        return step if time.monotonic() - seen_at < _BLAME_SECONDS else None

    def is_running(self, step: str) -> bool:
        """Whether all of its processes were there at the last look."""
        return step in self._running

    @contextmanager
    def watching(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not self.death and not done.wait(_LOOK_SECONDS):
                self.look()

        self.look()
        threading.Thread(target=watch, name="step-watch", daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def look(self) -> None:
        try:
            self._look()
        except Exception as error:
            trouble = getattr(error, "strerror", None) or repr(error)
            if trouble != self._trouble and not self._triton.failure():
                is_bug = not isinstance(error, OSError | psutil.Error)
                log.warning("cannot watch the steps for now: %s", trouble, exc_info=is_bug)
            self._trouble, self._running = trouble, frozenset()
        else:
            self._trouble = None

    def _look(self) -> None:
        if time.monotonic() >= self._search_at:
            self._steps |= self._search()
            self._search_at = time.monotonic() + _SEARCH_SECONDS
        ended = {process: step for process, step in self._steps.items() if not is_alive(process)}
        self._running = frozenset(self._steps.values()) - set(ended.values())
        for process, step in self._steps.items():
            if _is_paused(process):
                self._pause = step, time.monotonic()
        for process, step in ended.items():
            # Unloading ends processes too, and a load may end between a search and a question.
            if self._lacks_process(step) and self._lacks_process(step):
                self.death = _death(step, ending_signal(process))
                return
            del self._steps[process]

    def _search(self) -> dict[psutil.Process, str]:
        """Each instance runs as `triton_python_backend_stub NAME/VERSION/model.py ...`."""
        steps: dict[psutil.Process, str] = {}
        for process in self._triton.descendants():
            with suppress(psutil.Error, FileNotFoundError, IndexError):
                script = Path(process.cmdline()[1])
                # NVIDIA's own ensembles have steps of the same names, and a fork is no instance.
                is_ours = script.name == "model.py" and b"thinksplit.steps." in script.read_bytes()
                if is_ours and process.ppid() not in {each.pid for each in steps}:
                    steps[process] = script.parents[1].name
        return steps

    def _lacks_process(self, step: str) -> bool:
        self._steps |= self._search()
        running = sum(is_alive(each) for each, name in self._steps.items() if name == step)
        return running < self._instances(step)

    def _instances(self, step: str) -> int:
        """How many Triton believes to run."""
        index = json.loads(self._ask("POST", "/v2/repository/index"))
        if not any(each["name"] == step and each.get("state") == "READY" for each in index):
            return 0
        config = json.loads(self._ask("GET", f"/v2/models/{quote(step)}/config"))
        return sum(int(group["count"]) for group in config["instance_group"])

    def _ask(self, method: str, path: str) -> bytes:
        if (answer := self._triton.ask(method, path)) is None:
            raise ConnectionError(None, "Triton does not answer")
        return answer


def _is_paused(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    return False


def _death(step: str, number: int | None) -> str:
    how = f", by signal {number} ({signal.strsignal(number)})" if number else ""
    return f"the process of one of the ensemble's steps has died: {step}{how}"
