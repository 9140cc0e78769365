"""A `thinksplit serve` on loopback that plays recordings."""

import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from load_tests.traffic import Json
from thinksplit.system import end_with_parent

SERVED_NAME = "replay"
_START_SECONDS = 200
_PORT_FLAGS = ("--openai-port", "--kserve-http-port", "--kserve-grpc-port", "--metrics-port")


class ReplayServer:
    """Runs for the length of a `with` block."""

    def __init__(self, model: str | Path, recordings: list[Json], rate: float) -> None:
        ports = free_ports(len(_PORT_FLAGS))
        self.address = f"127.0.0.1:{ports[0]}"
        self.url = f"http://{self.address}"
        self.triton_http_url = f"http://127.0.0.1:{ports[1]}"
        self.grpc_url = f"127.0.0.1:{ports[2]}"
        self._recordings = recordings
        self._arguments = [str(model), f"--served-model-name={SERVED_NAME}"]
        self._arguments += [f"--replay-rate={rate}", "--tritonserver-log-verbose-level=1"]
        self._arguments += [f"{flag}={port}" for flag, port in zip(_PORT_FLAGS, ports, strict=True)]

    def __enter__(self) -> "ReplayServer":
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="thinksplit-load-")))
            replay, self._log = folder / "replay.jsonl", folder / "server.log"
            replay.write_text("".join(json.dumps(each) + "\n" for each in self._recordings))
            command = [sys.executable, "-m", "thinksplit", "serve", f"--replay={replay}"]
            self.process = subprocess.Popen(
                [*command, *self._arguments],
                stdout=stack.enter_context(self._log.open("wb")),
                stderr=subprocess.STDOUT,
                preexec_fn=end_with_parent,
            )
            stack.callback(self.stop)
            self._wait_until_ready()
            # `serve` goes on relaying Triton's plain lines, which tell how its shutdown went.
            fetch(f"{self.triton_http_url}/v2/logging", body=b'{"log_verbose_level": 0}')
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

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

    def stop(self, seconds: float = 40) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        self.process.kill()
        return self.process.wait()

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                fetch(f"{self.url}/health/ready")
                return
            time.sleep(0.1)
        raise RuntimeError(f"the replay server did not start:\n{self.log[-4000:]}")


def fetch(url: str, headers: dict[str, str] | None = None, body: bytes | None = None) -> str:
    """Never through a proxy, as the load itself takes none."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, body, headers or {}), timeout=30) as page:
        return str(page.read().decode())


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
