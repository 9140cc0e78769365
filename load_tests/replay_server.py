"""A `thinksplit serve` on loopback that plays recordings."""

import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from load_tests.traffic import Json
from thinksplit.system import end_with_parent

SERVED_NAME = "replay"
_START_SECONDS = 200
_STOP_SECONDS = 40
_PORT_FLAGS = ("--openai-port", "--kserve-http-port", "--kserve-grpc-port", "--metrics-port")


class ReplayServer:
    """Runs for the length of a `with` block. `flags` go to `serve` last, and so prevail."""

    def __init__(
        self, model: str | Path, recordings: list[Json], rate: float, flags: Sequence[str] = ()
    ) -> None:
        ports = free_ports(len(_PORT_FLAGS))
        self.port = ports[0]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.triton_http_url = f"http://127.0.0.1:{ports[1]}"
        self.grpc_url = f"127.0.0.1:{ports[2]}"
        self._recordings = recordings
        self._model = [str(model), f"--served-model-name={SERVED_NAME}", f"--replay-rate={rate}"]
        self._flags = [f"{flag}={port}" for flag, port in zip(_PORT_FLAGS, ports, strict=True)]
        self._flags += ["--tritonserver-log-verbose-level=1", *flags]

    def __enter__(self) -> "ReplayServer":
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="thinksplit-load-")))
            replay, self._log = folder / "replay.jsonl", folder / "server.log"
            replay.write_text("".join(json.dumps(each) + "\n" for each in self._recordings))
            command = self._command(folder, [*self._model, f"--replay={replay}"])
            self.process = stack.enter_context(running([*command, *self._flags], self._log))
            wait_until_ready(lambda: fetch(f"{self.url}/health/ready"), [self.process], self._log)
            # `serve` goes on relaying Triton's plain lines, which tell how its shutdown went.
            fetch(f"{self.triton_http_url}/v2/logging", body=b'{"log_verbose_level": 0}')
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _command(self, folder: Path, model: list[str]) -> list[str]:
        """`model` is the arguments that say what is served, and `folder` takes any files."""
        return [sys.executable, "-m", "thinksplit", "serve", *model]

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def metric(self, name: str, label: str = "") -> float:
        """The sum of a metric's series whose labels hold the text `label`."""
        series = re.findall(rf"^{name}{{(.*)}} (\S+)$", fetch(f"{self.url}/metrics"), re.MULTILINE)
        values = [float(value) for labels, value in series if label in labels]
        if not values:
            raise LookupError(f"the server has no metric {name}{{{label}}}")
        return sum(values)

    def stop(self, seconds: float = _STOP_SECONDS) -> int:
        """Sends SIGTERM, and returns the exit status."""
        return _stop(self.process, seconds)


@contextmanager
def running(
    command: Sequence[str | Path],
    log: Path,
    env: Mapping[str, str] | None = None,
    stop_seconds: float = _STOP_SECONDS,
) -> Iterator[subprocess.Popen[bytes]]:
    """A process that appends its output to `log`, and ends with the `with` block."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, env=env, stdout=output, stderr=subprocess.STDOUT, preexec_fn=end_with_parent
        )
    try:
        yield process
    finally:
        _stop(process, stop_seconds)


def wait_until_ready(
    probe: Callable[[], object], processes: Sequence[subprocess.Popen[bytes]], log: Path
) -> None:
    """Repeats `probe` until it raises no `OSError`, while all of a server's processes live."""
    deadline = time.monotonic() + _START_SECONDS
    while all(each.poll() is None for each in processes) and time.monotonic() < deadline:
        with suppress(OSError):
            probe()
            return
        time.sleep(0.1)
    raise RuntimeError(f"the server did not start:\n{log.read_text(errors='replace')[-4000:]}")


def _stop(process: subprocess.Popen[bytes], seconds: float) -> int:
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    process.kill()
    return process.wait()


def fetch(url: str, headers: dict[str, str] | None = None, body: bytes | None = None) -> str:
    """Never through a proxy, as the load itself takes none."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, body, headers or {}), timeout=30) as page:
        return str(page.read().decode())


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
