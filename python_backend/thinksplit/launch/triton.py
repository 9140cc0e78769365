"""A `tritonserver` child process: started, watched, and stopped with nothing left behind."""

import json
import logging
import os
import re
import signal
import subprocess
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from thinksplit.errors import SetupError
from thinksplit.launch.install import Command
from thinksplit.system import end_with_parent

log = logging.getLogger("thinksplit")

_EXIT_SECONDS = 20
"""For other callers' requests to end, and then for the engine to shut down."""
_LOG_LINE = re.compile(r"([IWE])\d{4} [\d:.]+ \d+ \S+\] ?(.*)", re.DOTALL)
_LEVELS = {"I": logging.INFO, "W": logging.WARNING, "E": logging.ERROR}
_NOISE = re.compile(
    r"NVML|DCGM|pinned|CUDA (driver|memory pool)|CudaDriverHelper|^Signal \(15\) received", re.I
)
"""What Triton says of a machine without a GPU, and of being stopped."""
_SETUP_ERROR = re.compile(r"SetupError: (.*?)(?:\\n|\n|$)")


class TritonProcess:
    def __init__(self, command: Command, flags: list[str], is_verbose: bool = False) -> None:
        self._is_verbose = is_verbose
        self._shared_memory_prefix = f"thinksplit_{uuid.uuid4().hex[:12]}_"
        self._problems: list[str] = []
        self._settled = threading.Event()
        self._is_serving = False
        self._process = subprocess.Popen(
            [
                *command.arguments,
                *flags,
                "--disable-auto-complete-config",
                f"--exit-timeout-secs={_EXIT_SECONDS}",
                f"--backend-config=python,shm-region-prefix-name={self._shared_memory_prefix}",
            ],
            env=command.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # Ctrl-C must reach the frontend first, and the steps' processes not at all.
            start_new_session=True,
            preexec_fn=end_with_parent,
        )
        self._reader = threading.Thread(target=self._read_log, name="triton-log", daemon=True)
        self._reader.start()

    def wait_until_serving(self) -> None:
        while not self._settled.wait(0.1) and self._process.poll() is None:
            pass
        if not self._is_serving:
            self._reader.join(1)
            # The first problem is the cause. The rest repeat it for each model that depends on it.
            cause = next(iter(self._problems), f"exit status {self._process.poll()}")
            found = _SETUP_ERROR.search(cause)
            raise SetupError(found[1] if found else f"Triton did not start: {cause.strip()}")

    def failure(self) -> str | None:
        if (status := self._process.poll()) is not None:
            return f"Triton has exited with status {status}"
        return None

    def has_dead_step(self) -> bool:
        """Triton leaves a killed step as a zombie, and goes on calling its model ready."""
        with suppress(psutil.Error):
            steps = psutil.Process(self._process.pid).children()
            return any(step.status() == psutil.STATUS_ZOMBIE for step in steps)
        return False

    def stop(self, is_healthy: bool) -> None:
        try:
            if is_healthy and self._is_serving:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_EXIT_SECONDS + 5)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._reader.join(2)
            for region in Path("/dev/shm").glob(f"{self._shared_memory_prefix}*"):
                region.unlink(missing_ok=True)

    def _read_log(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._pass_on(line.decode(errors="replace").rstrip())
        self._settled.set()

    def _pass_on(self, line: str) -> None:
        """Of Triton's many lines, operators see thinksplit's own and real problems."""
        level, message = "", line
        if found := _LOG_LINE.match(line):
            level, message = found[1], _unquoted(found[2])
        if "Started Metrics Service" in message:  # The last of its ports to open.
            self._is_serving = True
            self._settled.set()
        severity = _LEVELS.get(level, logging.INFO)
        is_routine = level == "I" or message[:1] in "+|" or _NOISE.search(message)
        # A failure to load waits to be summed up, but an engine's own output shows progress.
        is_loading_failure = not self._is_serving and (level or message.startswith("error: "))
        if message.startswith("thinksplit: "):
            log.log(severity, "%s", message.removeprefix("thinksplit: "))
        elif self._is_verbose or not (is_routine or is_loading_failure):
            log.log(severity, "triton: %s", message)
        if is_loading_failure and level != "W" and not is_routine:
            self._problems.append(message)


def _unquoted(message: str) -> str:
    with suppress(ValueError):
        if message.startswith('"'):
            return str(json.loads(message))
    return message
