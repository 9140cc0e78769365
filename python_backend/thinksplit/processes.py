"""Watching and ending other processes."""

import time
from contextlib import suppress

import psutil


def is_alive(process: psutil.Process) -> bool:
    """To psutil, a process that has ended runs on until its parent has collected it."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def end_all(processes: list[psutil.Process], grace_seconds: float = 3) -> None:
    """Kill those that do not end by themselves in time. MPI's do, and clean up as they go."""
    deadline = time.monotonic() + grace_seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
