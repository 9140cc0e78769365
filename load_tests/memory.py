"""Samples the memory of a server's processes and of its shared-memory regions."""

from dataclasses import dataclass, field
from pathlib import Path

import psutil

MIB = 2**20
_PREFIX_OPTION = "shm-region-prefix-name="


@dataclass
class MemoryLog:
    server_pid: int
    samples: list[dict[str, int]] = field(default_factory=list)
    _region_prefix: str = ""

    def sample(self) -> None:
        server = psutil.Process(self.server_pid)
        sizes = {}
        for process in (server, *server.children(recursive=True)):
            command, memory = process.cmdline(), process.memory_info()
            for argument in command:
                self._region_prefix = argument.partition(_PREFIX_OPTION)[2] or self._region_prefix
            # Without pages of files, which come and go with the kernel's cache.
            sizes[f"{process_role(command)} ({process.pid})"] = memory.rss - memory.shared
        if not (regions := self.regions()):
            raise LookupError("Triton's regions are not to be found in /dev/shm")
        self.samples.append(sizes | {"/dev/shm": sum(each.stat().st_size for each in regions)})

    def regions(self) -> list[Path]:
        """Only this server's, whatever else runs on the machine."""
        prefix = self._region_prefix
        return list(Path("/dev/shm").glob(f"{prefix}*")) if prefix else []

    def growth(self) -> dict[str, int]:
        """Bytes from the first sample to the last. A process that is new grew from nothing."""
        first, last = self.samples[0], self.samples[-1]
        return {name: last.get(name, 0) - first.get(name, 0) for name in first | last}

    def table(self, requests: list[int]) -> str:
        """In MiB, with a column for each sample, headed by the requests before it."""
        rows = [f"{'MiB after requests':<26}" + "".join(f"{n:>8}" for n in [*requests, "growth"])]
        for name, growth in self.growth().items():
            sizes = "".join(f"{sample.get(name, 0) / MIB:8.1f}" for sample in self.samples)
            rows.append(f"{name:<26}{sizes}{growth / MIB:+8.1f}")
        return "\n".join(rows)


def process_role(command: list[str]) -> str:
    """Names one of a server's processes. A step goes by its model's name in Triton."""
    program = Path(command[0]).name
    if program == "triton_python_backend_stub":
        return Path(command[1]).parents[1].name  # It is given MODEL/1/model.py.
    if any(argument.endswith("/launch/janitor.py") for argument in command):
        return "janitor"
    if any("thinksplit.frontend.rendering" in argument for argument in command):
        return "rendering"
    return "frontend" if program.startswith("python") else program
