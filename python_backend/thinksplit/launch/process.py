"""A `tritonserver` child process: started, watched, and stopped with nothing left behind."""

import logging
import os
import signal
import subprocess
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

import psutil

from thinksplit.errors import SetupError
from thinksplit.frontend.triton_client import KEY_HEADER
from thinksplit.launch.backend_files import MORE_SHARED_MEMORY, SHARED_MEMORY_FOLDER, BackendFiles
from thinksplit.launch.install import Command
from thinksplit.launch.triton_log import TritonLog
from thinksplit.processes import end_all
from thinksplit.protocol.settings import START_TIMEOUT_VARIABLE, start_timeout
from thinksplit.system import end_with_parent, local_address

log = logging.getLogger("thinksplit")

_EXIT_SECONDS = 20
"""For other callers' requests to end, and then for the engine to shut down."""


class TritonProcess:
    def __init__(
        self,
        command: Command,
        flags: list[str],
        is_verbose: bool = False,
        key: str | None = None,
        files: BackendFiles | None = None,
    ) -> None:
        """Each flag is one `--name=value`. `key` is the one that they set for Triton's ports."""
        values = {name: value for name, _, value in (flag.partition("=") for flag in flags)}
        self._http_port = int(values.get("--http-port", 8000))
        self._http_address = local_address(values.get("--http-address", "0.0.0.0"), self._http_port)
        self._headers = {KEY_HEADER: key} if key else {}
        self._log = TritonLog(is_verbose)
        self._files = files or BackendFiles()
        self._log_failure: str | None = None
        self._started_at = time.monotonic()
        self._process = subprocess.Popen(
            [
                *command.arguments,
                *flags,
                f"--exit-timeout-secs={_EXIT_SECONDS}",
                f"--backend-config=python,shm-region-prefix-name={self._files.region_prefix}",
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
        while not self.has_started(seconds or start_timeout()):
            time.sleep(0.1)

    def has_started(self, seconds: float) -> bool:
        """Raises a `SetupError` if the start has failed, or has taken more than `seconds`."""
        is_live = self._is_live()
        self._files.find_folder()
        if is_live:
            self._log.is_serving = True
            return True
        if self._log_failure:
            raise SetupError(self._log_failure)
        # After one model's failure Triton exits too, but only once the others have loaded.
        if self._process.poll() is not None or self._log.failed_load:
            self._reader.join(1)
            if self._log.lacks_shared_memory:
                raise SetupError(
                    f"{SHARED_MEMORY_FOLDER} filled up while Triton started: "
                    f"free some, {MORE_SHARED_MEMORY}"
                )
            raise SetupError(self._log.cause(f"exit status {self._process.poll()}"))
        if time.monotonic() > self._started_at + seconds:
            raise SetupError(
                f"Triton did not start in {seconds:g} seconds; if it was only slow, raise "
                f"--start-timeout or {START_TIMEOUT_VARIABLE}. {self._log.progress()}"
            )
        return False

    def activity(self) -> str:
        """What a start is busy with."""
        return self._log.activity()

    def failure(self) -> str | None:
        if (status := self._process.poll()) is not None:
            return f"Triton has exited with status {status}"
        return self._log_failure

    def descendants(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).children(recursive=True)
        return []

    def ask(self, method: str, path: str, body: str | None = None) -> bytes | None:
        """The body of Triton's answer over HTTP, if it gives one with the status 200."""
        connection = HTTPConnection(self._http_address, timeout=2)
        with closing(connection), suppress(OSError, HTTPException):
            connection.request(method, path, body, self._headers)
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
        return None

    def stop(self, is_healthy: bool) -> None:
        descendants = []
        try:
            # MPI's workers leave Triton's process group, and would keep their GPUs.
            with suppress(OSError):  # With no file left to find them by, the janitor ends them.
                descendants = self.descendants()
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
            self._files.remove()

    def _is_live(self) -> bool:
        """Triton opens its ports once it has loaded. Its readiness would hang on others' models."""
        return self.ask("GET", "/v2/health/live") is not None and self._owns_port()

    def _owns_port(self) -> bool:
        """During a long load, another Triton may have taken the port that was free at the start."""
        try:
            for process in (psutil.Process(self._process.pid), *self.descendants()):
                for connection in process.net_connections("tcp"):
                    if connection.laddr.port == self._http_port:
                        return True
        except psutil.Error as error:
            return isinstance(error, psutil.AccessDenied)
        return False

    def _read_log(self) -> None:
        """Triton stalls or loses its log if nobody reads it, so no line may end this."""
        assert self._process.stdout is not None
        try:
            with self._process.stdout as lines:
                for line in lines:
                    try:
                        self._log.take(line.decode(errors="replace").rstrip())
                    except Exception:
                        log.exception("cannot handle this line of Triton's log: %r", line[:200])
        except BaseException as error:
            self._log_failure = f"Triton's log cannot be read any more: {error!r}"
