"""Watching and ending other processes."""

import time
from contextlib import suppress
from pathlib import Path

import psutil


def is_alive(process: psutil.Process) -> bool:
    """To psutil, a process that has ended runs on until its parent has collected it."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def ending_signal(process: psutil.Process) -> int | None:
    """The signal that ended a process. Linux shows it until the parent has collected that."""
    with suppress(OSError, ValueError, IndexError):
        status = int(Path(f"/proc/{process.pid}/stat").read_bytes().split()[-1])
        return status & 0x7F or None
    return None


def end_all(processes: list[psutil.Process], grace_seconds: float = 3) -> None:
    """Kill those that do not end by themselves in time. MPI's do, and clean up as they go."""
    deadline = time.monotonic() + grace_seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
