"""A `tritonserver` child process: started, watched, and stopped with nothing left behind."""

import json
import os
import signal
import subprocess
import threading
import time
import uuid
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import quote

import psutil

from thinksplit.errors import SetupError
from thinksplit.frontend.triton_client import KEY_HEADER
from thinksplit.launch.install import Command
from thinksplit.launch.triton_log import TritonLog
from thinksplit.processes import end_all
from thinksplit.protocol.settings import START_TIMEOUT_VARIABLE, start_timeout
from thinksplit.system import end_with_parent, local_address

_EXIT_SECONDS = 20
"""For other callers' requests to end, and then for the engine to shut down."""


class SharedMemory:
    """The regions of one Triton's Python backend. A step that is killed leaves its own behind."""

    def __init__(self) -> None:
        self.prefix = f"thinksplit_{uuid.uuid4().hex[:12]}_"

    def remove(self) -> None:
        for region in Path("/dev/shm").glob(f"{self.prefix}*"):
            region.unlink(missing_ok=True)


class TritonProcess:
    def __init__(
        self, command: Command, flags: list[str], is_verbose: bool = False, key: str | None = None
    ) -> None:
        """Each flag is one `--name=value`. `key` is the one that they set for Triton's ports."""
        values = {name: value for name, _, value in (flag.partition("=") for flag in flags)}
        self._http_port = int(values.get("--http-port", 8000))
        self._http_address = local_address(values.get("--http-address", "0.0.0.0"), self._http_port)
        self._headers = {KEY_HEADER: key} if key else {}
        self._log = TritonLog(is_verbose)
        self._shared_memory = SharedMemory()
        self._steps: Counter[str] = Counter()
        self._process = subprocess.Popen(
            [
                *command.arguments,
                *flags,
                f"--exit-timeout-secs={_EXIT_SECONDS}",
                f"--backend-config=python,shm-region-prefix-name={self._shared_memory.prefix}",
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

    def wait_until_serving(self, seconds: float | None = None) -> None:
        seconds = seconds or start_timeout()
        deadline = time.monotonic() + seconds
        while not self._is_live():
            # After one model's failure Triton exits too, but only once the others have loaded.
            if self._process.poll() is not None or self._log.failed_load:
                self._reader.join(1)
                raise SetupError(self._log.cause(f"exit status {self._process.poll()}"))
            if time.monotonic() > deadline:
                raise SetupError(
                    f"Triton did not start in {seconds:g} seconds; if it was only slow, raise "
                    f"--start-timeout or {START_TIMEOUT_VARIABLE}. {self._log.progress()}"
                )
            time.sleep(0.1)
        self._log.is_serving = True
        self._steps = self._running_steps()

    def failure(self) -> str | None:
        if (status := self._process.poll()) is not None:
            return f"Triton has exited with status {status}"
        return None

    def has_dead_step(self) -> bool:
        """Whether one of our steps has lost a process while Triton still lists it as loaded.

        The processes of other models in the repository are their own business.
        """
        running = self._running_steps()
        for name in self._steps - running:
            # Unloading and loading anew end processes too.
            if (expected := self._instances(name)) is None:
                return False
            if running[name] < expected:
                return True
        self._steps = running
        return False

    def ask(self, method: str, path: str, body: str | None = None) -> bytes | None:
        """The body of Triton's answer over HTTP, if it gives one with the status 200."""
        connection = HTTPConnection(self._http_address, timeout=2)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request(method, path, body, self._headers)
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
        return None

    def stop(self, is_healthy: bool) -> None:
        # MPI's workers leave Triton's process group, and would keep their GPUs.
        descendants = self._descendants()
        try:
            if is_healthy and self._log.is_serving:
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_EXIT_SECONDS + 5)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            end_all(descendants)
            self._reader.join(2)
            self._shared_memory.remove()

    def _is_live(self) -> bool:
        """Triton opens its ports once it has loaded. Its readiness would hang on others' models."""
        return self.ask("GET", "/v2/health/live") is not None and self._owns_port()

    def _owns_port(self) -> bool:
        """During a long load, another Triton may have taken the port that was free at the start."""
        try:
            for process in (psutil.Process(self._process.pid), *self._descendants()):
                for connection in process.net_connections("tcp"):
                    if connection.laddr.port == self._http_port:
                        return True
        except psutil.Error as error:
            return isinstance(error, psutil.AccessDenied)
        return False

    def _descendants(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).children(recursive=True)
        return []

    def _running_steps(self) -> Counter[str]:
        """Each instance runs as `triton_python_backend_stub NAME/VERSION/model.py ...`."""
        names: dict[int, str] = {}
        for process in self._descendants():
            with suppress(psutil.Error, OSError, IndexError):
                script = Path(process.cmdline()[1])
                # NVIDIA's own ensembles have steps of the same names, and a fork is no instance.
                is_ours = script.name == "model.py" and b"thinksplit.steps." in script.read_bytes()
                if is_ours and process.ppid() not in names:
                    names[process.pid] = script.parents[1].name
        return Counter(names.values())

    def _instances(self, model: str) -> int | None:
        """How many Triton believes to run, or None if it does not answer."""
        if (index := self.ask("POST", "/v2/repository/index")) is None:
            return None
        if not any(
            each["name"] == model and each.get("state") == "READY" for each in json.loads(index)
        ):
            return 0
        if (config := self.ask("GET", f"/v2/models/{quote(model)}/config")) is None:
            return None
        return sum(int(group["count"]) for group in json.loads(config)["instance_group"])

    def _read_log(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                self._log.take(line.decode(errors="replace").rstrip())
