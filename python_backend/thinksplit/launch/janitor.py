"""A process that waits for the end of its parent, however that comes, and then clears up.

It runs as a script on the standard library alone, so that it starts at once and stays small.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SCRATCH_VARIABLE = "THINKSPLIT_SCRATCH"
"""It marks every descendant, also one that has left its process group and lost its parent."""

_GRACE_SECONDS = 2
_KILL_SECONDS = 5

Note = Callable[[Path], None]
"""Takes a path at whose end `*` may stand, for the janitor to remove."""


@contextmanager
def janitor(scratch: Path) -> Iterator[Note]:
    """The processes started in the block, and `scratch`, outlive neither it nor this process."""
    process = subprocess.Popen(
        [sys.executable, "-S", __file__, scratch],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,  # A signal for its parent's whole group must miss it.
    )

    def note(path: Path) -> None:
        assert process.stdin is not None
        with suppress(BrokenPipeError):  # Without a janitor, an orderly end still clears up.
            process.stdin.write(os.fsencode(path) + b"\0")

    with process:
        os.environ[SCRATCH_VARIABLE] = str(scratch)
        try:
            yield note
        finally:
            del os.environ[SCRATCH_VARIABLE]


def _work(scratch: str) -> None:
    # A service manager sends these to every process, and SIGKILL to the parent only later.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    *noted, _ = sys.stdin.buffer.read().split(b"\0")
    try:
        _end_processes(os.fsencode(f"{SCRATCH_VARIABLE}={scratch}"))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        for pattern in (Path(os.fsdecode(each)) for each in noted):
            for path in pattern.parent.glob(pattern.name):
                if path.is_dir():
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    path.unlink(missing_ok=True)


def _end_processes(mark: bytes) -> None:
    """SIGTERM comes first, since MPI then removes shared memory of its own."""
    family = _family(mark, {})
    _send(family, signal.SIGTERM)
    kill_at = time.monotonic() + _GRACE_SECONDS
    while family and time.monotonic() < kill_at + _KILL_SECONDS:
        if time.monotonic() > kill_at:
            _send(family, signal.SIGKILL)
        time.sleep(0.1)
        family = _family(mark, family)
    if family:
        print(f"thinksplit: the processes {sorted(family)} do not end", file=sys.stderr)


def _send(family: dict[int, int], number: int) -> None:
    for pid in family:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _family(mark: bytes, known: dict[int, int]) -> dict[int, int]:
    """The start times of the live processes that are known, marked or descended from such.

    A process that sets its title overwrites its mark.
    """
    processes = _processes()
    if os.getpid() not in processes:  # This system has no /proc.
        return {}
    _, own_start = processes.pop(os.getpid())
    younger = {pid: each for pid, each in processes.items() if each[1] >= own_start}
    found = {
        pid for pid, (_, start) in younger.items() if known.get(pid) == start or _has(pid, mark)
    }
    while children := {pid for pid, (parent, _) in younger.items() if parent in found} - found:
        found |= children
    return {pid: younger[pid][1] for pid in found}


def _processes() -> dict[int, tuple[int, int]]:
    """The parent and the start time of each live process."""
    processes = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, *rest = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            threads, start = int(rest[15]), int(rest[17])
            if state != b"Z" or threads > 1:  # The state is that of the first thread alone.
                processes[int(folder.name)] = int(parent), start
    return processes


def _has(pid: int, mark: bytes) -> bool:
    with suppress(OSError):
        return mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return False


if __name__ == "__main__":
    _work(sys.argv[1])
