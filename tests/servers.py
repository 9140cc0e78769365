"""Real servers for the tests: `thinksplit serve` on loopback, and clients for both of its sides."""

import json
import queue
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import openai
import psutil
import tritonclient.grpc as tritongrpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

THINKSPLIT = [sys.executable, "-m", "thinksplit"]


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def write_replay(path, recordings):
    Path(path).write_text("".join(json.dumps(each) + "\n" for each in recordings))
    return path


def run_command(*arguments):
    return subprocess.run([*THINKSPLIT, *map(str, arguments)], capture_output=True, text=True)


def doctor_rows(output):
    """Each row's result and text, by its name."""
    rows = (re.split(r" {2,}", line, maxsplit=2) for line in output.splitlines())
    return {name: (result, text) for result, name, text in rows}


class Server:
    """Runs `thinksplit COMMAND ARGUMENTS` on free ports until its block ends."""

    def __init__(self, folder, *arguments, command="serve", program=THINKSPLIT, **popen):
        self.port, self.http_port, self.grpc_port, self.metrics_port = free_ports(4)
        self.url = f"http://127.0.0.1:{self.port}"
        self.grpc_url = f"127.0.0.1:{self.grpc_port}"
        ports = ["--openai-port", self.port]
        if command in ("serve", None):  # A program such as serve.sh needs no command.
            ports += ["--kserve-http-port", self.http_port, "--kserve-grpc-port", self.grpc_port]
            ports += ["--metrics-port", self.metrics_port]
        # Without these, a server that still loads answers 401 just as one that is ready does.
        words = list(map(str, arguments))
        self._health_headers = {
            words[index + 2]: words[index + 3]
            for index, word in enumerate(words)
            if word == "--openai-restricted-api" and "health" in words[index + 1]
        }
        self._log = Path(folder) / f"server-{self.port}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*program, *filter(None, [command]), *map(str, [*ports, *arguments])],
                stdout=log,
                stderr=subprocess.STDOUT,
                **popen,
            )
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)

    def __enter__(self):
        try:
            wait_until(self._is_up, seconds=200)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.openai.close()
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(40)
            self.process.kill()
            self.process.wait()

    def _is_up(self):
        assert self.process.poll() is None, self.log
        return self.status("/health/ready", self._health_headers) == 200

    @property
    def log(self):
        return self._log.read_text()

    def status(self, path, headers=None):
        with suppress(httpx.TransportError):
            return self.http.get(path, headers=headers).status_code

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def listening_workers(self):
        return {
            process.pid
            for process in [psutil.Process(self.process.pid), *self.descendants()]
            for each in process.net_connections()
            if each.status == psutil.CONN_LISTEN and each.laddr.port == self.port
        }

    def metric(self, name, **labels):
        """The sum over all of a metric's series that have these labels."""
        lines = re.findall(rf"^{name}{{(.*)}} (\S+)$", self.http.get("/metrics").text, re.MULTILINE)
        assert lines, f"there is no metric {name}"
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for found, value in lines if all(w in found for w in wanted))

    def logged_request(self, request_id, seconds=30):
        """The fields of a request's log line, once it has ended."""
        pattern = rf'request id="{request_id}" (.*)'
        found = wait_until(lambda: re.search(pattern, self.log), seconds)
        return dict(field.split("=") for field in found[1].split())

    @contextmanager
    def grpc(self, **options):
        with tritongrpc.InferenceServerClient(self.grpc_url) as client:
            yield GrpcStream(client, **options)


class GrpcStream:
    def __init__(self, client, headers=None):
        self.client = client
        self._responses = queue.Queue()
        client.start_stream(
            lambda result, error: self._responses.put(error or result), None, headers
        )

    def send(self, model, request_id="", **values):
        inputs = [_input(name, value) for name, value in values.items()]
        try:
            self.client.async_stream_infer(
                model, inputs, request_id=request_id, enable_empty_final_response=True
            )
        except InferenceServerException as error:
            if "no longer in valid state" in str(error):  # Triton has refused the whole stream.
                self.receive()
            raise

    def receive(self):
        """The next response's outputs as plain values, and whether it is the last."""
        result = self._responses.get(timeout=60)
        if isinstance(result, Exception):
            raise result
        response = result.get_response()
        outputs = {each.name: result.as_numpy(each.name).item() for each in response.outputs}
        outputs = {k: v.decode() if isinstance(v, bytes) else v for k, v in outputs.items()}
        return outputs, response.parameters["triton_final_response"].bool_param

    def drain(self):
        responses, is_last = [], False
        while not is_last:
            outputs, is_last = self.receive()
            responses += [outputs] if outputs else []
        return responses

    def infer(self, model, request_id="", **values):
        self.send(model, request_id, **values)
        return self.drain()


def _input(name, value):
    kinds = {bool: bool, int: np.int32, float: np.float32}
    if isinstance(value, dict):
        value = json.dumps(value)
    if not isinstance(value, np.ndarray):
        row = value if isinstance(value, list) else [value]
        value = np.array([row], kinds.get(type(row[0]), object))
    tensor = tritongrpc.InferInput(name, list(value.shape), np_to_triton_dtype(value.dtype))
    return tensor.set_data_from_numpy(value)
