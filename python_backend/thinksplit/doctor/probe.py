"""Checks in a process of their own, since drivers, MPI and the hub can each hang or abort."""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

from thinksplit.doctor.rows import Check, Finding, Start
from thinksplit.processes import end_all
from thinksplit.system import start_python

_MARK = "thinksplit-finding: "
_SHOWN_CHARACTERS = 600


class Probe:
    """Starts at once, and runs its checks in turn. It needs no file, since /tmp may be at fault."""

    def __init__(self, checks: list[Check], start: Start) -> None:
        self._checks = checks
        self._findings: list[Finding] = []
        self._printed: list[str] = []
        self._process = start_python(
            __name__, (checks, start), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        self._reader = threading.Thread(target=self._read, name="probe", daemon=True)
        self._reader.start()

    def findings(self, deadline: float) -> list[Finding]:
        """One for each check, by the deadline on the monotonic clock."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        status = self._process.poll()
        self.end()
        self._reader.join(1)
        if unfinished := self._checks[len(self._findings) :]:
            seen, remedy = f"its process ended with status {status}", unfinished[0].remedy
            if status is None:
                seen, remedy = "it took too long", f"raise --timeout; if it hangs, {remedy}"
            self._add(Finding("FAIL", seen, remedy))
            self._findings += [Finding("n/a", "a check above did not end")] * len(unfinished[1:])
        return self._findings

    def end(self) -> None:
        if self._process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(self._process.pid)
                family = [process, *process.children(recursive=True)]
                process.terminate()
                end_all(family, grace_seconds=1)
            self._process.wait()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                printed, _, finding = line.decode(errors="replace").partition(_MARK)
                self._printed += printed.strip("-\n").split()
                if finding:
                    self._add(Finding(*json.loads(finding)))

    def _add(self, finding: Finding) -> None:
        """Native code prints its reason and returns only a code, so a failure shows both."""
        printed, self._printed = " ".join(self._printed)[:_SHOWN_CHARACTERS], []
        if finding.result == "FAIL" and printed:
            finding = finding._replace(seen=f"{finding.seen}. It printed: {printed}")
        self._findings.append(finding)


def work() -> None:
    """The whole life of a probe's process."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A check that is cut cleans up.
    checks, start = pickle.load(sys.stdin.buffer)
    with suppress(KeyboardInterrupt):
        for check in checks:
            print(_MARK + json.dumps(check.run(start)), flush=True)
    os._exit(0)  # After a failed spawn, MPI would hang in the interpreter's exit.
