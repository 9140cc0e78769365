"""Runs all the checks side by side, and prints a row for each."""

import time
from contextlib import ExitStack

from thinksplit.doctor import engine, machine
from thinksplit.doctor.probe import Probe
from thinksplit.doctor.rows import Start, row
from thinksplit.errors import SetupError

# Each list has a process. Those that need TensorRT-LLM share one, as its import is slow.
_PROBES = [
    [engine.ENGINE, machine.SHARED_MEMORY, machine.TMP, machine.PORTS, machine.GPUS],
    [machine.TRITON],
    [engine.SPAWN],
    [engine.FAMILY],
    [engine.IMPORT, engine.NAMES, engine.RELEASE],
]


def run_doctor(start: Start, seconds: float) -> None:
    """Raises a `SetupError` at the end, if any check has failed."""
    deadline, failed = time.monotonic() + seconds, []
    with ExitStack() as stack:
        probes = []
        for checks in _PROBES:
            probes.append(Probe(checks, start))
            stack.callback(probes[-1].end)
        for checks, probe in zip(_PROBES, probes, strict=True):
            for check, finding in zip(checks, probe.findings(deadline), strict=True):
                print(row(check.name, finding), flush=True)
                if finding.result == "FAIL":
                    failed.append(check.name)
    if failed:
        raise SetupError(f"a start would fail: {', '.join(failed)}")
