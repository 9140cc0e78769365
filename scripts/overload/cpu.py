"""How the load's own process and the server share the processor."""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from scripts.benchmark_server.server import cpu_seconds_of, process_tree


class CpuShares(NamedTuple):
    """In cores."""

    generator: float
    server: float

    def __str__(self) -> str:
        return f"generator {self.generator:.0%}, server {self.server:.0%} of a core"


class CpuMeter:
    """Counts from its creation. A process that has exited by the reading counts for nothing."""

    def __init__(self, server_pid: int) -> None:
        self._server: dict[psutil.Process, float] = {}
        with suppress(psutil.NoSuchProcess):
            self._server = {each: cpu_seconds_of(each) for each in process_tree(server_pid)}
        self._own = time.process_time()
        self._started_at = time.monotonic()

    def read(self) -> CpuShares:
        elapsed, server = time.monotonic() - self._started_at, 0.0
        for process, before in self._server.items():
            with suppress(psutil.NoSuchProcess):
                server += cpu_seconds_of(process) - before
        return CpuShares((time.process_time() - self._own) / elapsed, server / elapsed)
