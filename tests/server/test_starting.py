"""Every start ends: it serves, or says why not. Other models in the repository are left alone."""

import logging
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import psutil
import pytest

from tests import assets
from tests.engines.rigs import scripted_model, write_stand_in_ensemble
from tests.server.chatting import chat
from tests.server.conftest import add_model
from tests.server.test_command_line import one_line
from tests.server.test_faults import regions_of, scratch_of
from tests.servers import Server, free_ports, run_command, wait_until
from thinksplit.errors import SetupError
from thinksplit.launch.install import Command, triton_command
from thinksplit.launch.process import TritonProcess
from thinksplit.launch.triton_log import TritonLog
from thinksplit.processes import is_alive
from thinksplit.protocol.settings import START_TIMEOUT_VARIABLE, start_timeout

NEIGHBOUR = """\
import pathlib
import time

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_INT32", "dims": [1]})
        config.add_output({"name": "y", "data_type": "TYPE_INT32", "dims": [1]})
        return config

    def initialize(self, args):
        while pathlib.Path(__file__).with_name("hold").exists():
            time.sleep(0.05)

    def execute(self, requests):
        doubled = [pb_utils.Tensor("y", 2 * each.inputs()[0].as_numpy()) for each in requests]
        return [pb_utils.InferenceResponse([each]) for each in doubled]
"""
ABORTING = """\
import os


class TritonPythonModel:
    def initialize(self, args):
        print("NVML: the pinned memory is gone", flush=True)
        os.abort()

    def execute(self, requests):
        pass
"""
LOGGING = r"""
from thinksplit.steps import backend


class TritonPythonModel:
    def initialize(self, args):
        backend.log_to_triton()
        backend.log.warning("cannot open b\udcc3d")
        raise ValueError("it has logged")

    def execute(self, requests):
        pass
"""


def add_python_model(repository, name, source):
    (repository / name / "1").mkdir(parents=True)
    (repository / name / "1" / "model.py").write_text(source)


@pytest.fixture
def repository(tmp_path):
    """With the `tensorrt_llm` engine, on its stand-in."""
    write_stand_in_ensemble(tmp_path / "models", scripted_model(tmp_path / "model"), "gpu")
    return tmp_path / "models"


def serving(repository, *flags):
    return ["serve", "--model-repository", repository, "--openai-port", *free_ports(1), *flags]


def test_an_error_of_the_driver_is_shown(repository, monkeypatch):
    monkeypatch.setenv("STAND_IN_DRIVER", "535")
    assert "CUDA driver version is insufficient" in one_line(*serving(repository))


def test_a_model_that_aborts_is_named_with_its_last_words_and_no_load_is_waited_for(
    repository, monkeypatch
):
    monkeypatch.setenv("STAND_IN_HANGS", "1")
    add_python_model(repository, "aborting", ABORTING)
    done = run_command(*serving(repository, "--uvicorn-log-level", "error"))
    assert done.returncode == 1
    assert re.search(r"failed to load 'aborting'.*the pinned memory is gone", done.stderr, re.S)


def test_a_step_can_log_a_lone_surrogate(repository, monkeypatch):
    monkeypatch.setenv("STAND_IN_HANGS", "1")
    add_python_model(repository, "logging", LOGGING)
    stderr = run_command(*serving(repository)).stderr
    assert r"cannot open b\udcc3d" in stderr and "it has logged" in stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_a_serve_that_is_killed_while_it_loads_leaves_nothing(
    repository, tmp_path, monkeypatch, number, status
):
    monkeypatch.setenv("STAND_IN_HANGS", "1")
    server = Server(tmp_path, "--model-repository", repository, "--workers", "2")
    try:
        parent = psutil.Process(server.process.pid)
        wait_until(lambda: processes_with(parent, "_tensorrt_llm/1/model.py"), seconds=120)
        wait_until(lambda: server.status("/health/live") == 200)
        processes, regions, scratch = server.descendants(), regions_of(server), scratch_of(server)
        assert regions() and scratch.exists()
        server.process.send_signal(number)
        assert server.process.wait(30) == status and "Traceback" not in server.log
    finally:
        server.process.kill()
        server.__exit__()
    wait_until(lambda: not any(map(is_alive, processes)), seconds=15)
    assert not regions() and not scratch.exists()


def test_a_load_that_hangs_ends_at_the_deadline(repository, monkeypatch):
    monkeypatch.setenv("STAND_IN_HANGS", "1")
    done = run_command(*serving(repository, "--start-timeout", "4"))
    assert done.returncode == 1
    assert re.search(
        r"in 4 seconds.*--start-timeout.*still loading .*gpu_tensorrt_llm", done.stderr
    )


def test_it_does_under_a_plain_triton_too(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_HANGS", "1")
    monkeypatch.setenv(START_TIMEOUT_VARIABLE, "1")
    arguments, environment = triton_command(tmp_path)
    arguments += [f"--model-repository={repository}", "--disable-auto-complete-config"]
    arguments += ["--http-address=127.0.0.1", "--allow-grpc=false", "--allow-metrics=false"]
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "did not load in 1 seconds" in done.stderr


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan", "inf"])
def test_a_deadline_is_a_number_of_seconds(monkeypatch, text):
    monkeypatch.setenv(START_TIMEOUT_VARIABLE, text)
    with pytest.raises(SetupError, match=START_TIMEOUT_VARIABLE):
        start_timeout()


def test_another_server_on_the_port_is_not_taken_for_triton_and_nothing_outlives_the_stop():
    class Live(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    # Like MPI's workers, this child has left its parent's process group.
    loading = Command(["sh", "-c", "setsid sleep 601 & wait"], dict(os.environ))
    with HTTPServer(("127.0.0.1", 0), Live) as other:
        Thread(target=other.serve_forever, daemon=True).start()
        triton = TritonProcess(loading, [f"--http-port={other.server_port}"])
        try:
            with pytest.raises(SetupError, match="did not start in"):
                triton.wait_until_serving(0.5)
            (worker,) = wait_until(lambda: processes_with(psutil.Process(), "601"))
        finally:
            triton.stop(is_healthy=False)
            other.shutdown()
    wait_until(lambda: not is_alive(worker), seconds=5)


def processes_with(parent, ending):
    found = []
    for each in filter(is_alive, parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            if "".join(each.cmdline()[1:2]).endswith(ending):
                found.append(each)
    return found


def check_that_it_is_live_through_its_load(server, end_load):
    # Each request has a connection of its own, which the kernel may give to any worker.
    headers = {"probe-key": "open", "x-request-id": "mine", "connection": "close"}
    wait_until(lambda: server.status("/health/live", headers) == 200, seconds=120)
    assert (server.status("/health/live"), server.status("/health/ready")) == (401, 401)
    wait_until(lambda: re.search("Triton is still loading .*, after \\d+ s", server.log))
    body = {"model": "hybrid", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    for method, path, kind in [
        ("GET", "/health/ready", "server_error"),
        ("GET", "/v1/models", "server_error"),
        ("GET", "/metrics", "server_error"),
        ("POST", "/v1/models/hybrid/load", "server_error"),
        ("POST", "/v1/chat/completions", "server_error"),
        ("POST", "/v1/messages", "overloaded_error"),
    ]:
        response = server.http.request(method, path, json=body, headers=headers)
        error, said = response.json()["error"], response.headers
        assert (error["type"], error["message"]) == (kind, "the model is still loading")
        assert response.status_code == 503
        assert (said["retry-after"], said["x-request-id"]) == ("1", "mine")

    assert "refused" not in server.log

    end_load()
    deadline = time.monotonic() + 120
    while server.status("/health/ready", headers) != 200 or len(server.listening_workers()) < 2:
        assert server.status("/health/live", headers) == 200 and time.monotonic() < deadline
    wait_until(lambda: "Serving hybrid" in server.log)


def test_a_neighbour_completes_its_config_and_may_die_but_no_instance_of_a_step_may(tmp_path):
    repository = tmp_path / "models"
    add_model(repository, "hybrid", assets.vocabulary("smollm2"), [{"text": "391"}])
    config = repository / "hybrid_preprocessing" / "config.pbtxt"
    config.write_text(config.read_text().replace("count: 1", "count: 2"))
    # The name is that of a step in NVIDIA's own ensembles, and in ours.
    add_python_model(repository, "postprocessing", NEIGHBOUR)
    (hold := repository / "postprocessing" / "1" / "hold").touch()
    flags = ["--workers", "2", "--openai-restricted-api", "health", "probe-key", "open"]
    server = Server(tmp_path, "--model-repository", repository, *flags)
    with ExitStack() as stack:
        stack.push(server)
        check_that_it_is_live_through_its_load(server, end_load=hold.unlink)
        url = f"http://127.0.0.1:{server.http_port}/v2/models/postprocessing/infer"
        asked = {"inputs": [{"name": "x", "datatype": "INT32", "shape": [1], "data": [21]}]}
        assert httpx.post(url, json=asked, trust_env=False).json()["outputs"][0]["data"] == [42]

        (stub,) = processes_with(psutil.Process(server.process.pid), "/postprocessing/1/model.py")
        stub.kill()
        time.sleep(4)  # The death of one of our steps is noticed within two seconds.
        assert chat(server).content == "391"

        first, _ = processes_with(psutil.Process(server.process.pid), "_preprocessing/1/model.py")
        first.kill()
        assert server.process.wait(30) == 1
    assert "one of the ensemble's steps has died" in server.log


@pytest.mark.parametrize(
    ("line", "is_shown"),
    [
        ('W1225 20:47:42.5 1 pinned_memory_manager.cc:273] "CUDA driver version is old"', False),
        ('W1225 20:47:44.4 1 metrics.cc:798] "DCGM unable to start"', False),
        ('E1225 20:47:42.5 1 server.cc:241] "CudaDriverHelper has not been initialized."', False),
        ("Error: Failed to initialize NVML", False),
        ('E1225 20:47:44.4 1 ensemble_scheduler.cc:9] "unable to create stream for a: old"', False),
        ('E1225 20:47:44.4 1 model.py:9] "thinksplit: the engine failed: no pinned memory"', True),
        ('E1225 20:47:44.4 1 python_be.cc:9] "NVML: the GPU has fallen off the bus"', True),
        ("RuntimeError: CUDA driver version is insufficient", True),
    ],
)
def test_noise_is_told_by_its_source_and_not_by_its_words(caplog, line, is_shown):
    caplog.set_level(logging.INFO, "thinksplit")
    log = TritonLog()
    log.is_serving = True
    log.take(line)
    assert bool(caplog.records) is is_shown
