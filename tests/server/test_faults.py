"""No client hangs, no failure passes as `stop`, and nothing is left behind."""

import json
import os
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import openai
import psutil
import pytest

from tests.server.chatting import body, chat, ending, open_stream, post
from tests.server.recordings import THOUGHT
from tests.servers import Server, wait_until
from thinksplit.launch.janitor import SCRATCH_VARIABLE
from thinksplit.processes import is_alive


def process_of(server, name):
    """Triton itself, or the stub that runs one of its steps."""
    mark = "tritonserver" if name == "triton" else f"/{name}/1/model.py"
    return next(each for each in server.descendants() if any(mark in a for a in each.cmdline()[:2]))


def regions_of(server):
    prefix = process_of(server, "triton").cmdline()[-1].rpartition("=")[2]
    return lambda: list(Path("/dev/shm").glob(f"{prefix}*"))


def scratch_of(server):
    return Path(process_of(server, "triton").environ()[SCRATCH_VARIABLE])


def allow_few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 2048))


def file_limit_of(process):
    return psutil.Process(process.pid).rlimit(resource.RLIMIT_NOFILE)[0]


@pytest.mark.parametrize("victim", ["preprocessing", "tensorrt_llm", "postprocessing", "triton"])
def test_a_killed_process_fails_its_clients_and_ends_serve(serve, victim):
    with serve("--replay-rate", "20") as server, ThreadPoolExecutor() as pool:
        processes, regions = server.descendants(), regions_of(server)
        whole = pool.submit(post, server, "[counting]")
        with open_stream(server, "[counting]") as response:
            wait_until(lambda: server.metric("thinksplit_live_streams") == 2)
            process_of(server, victim).kill()
            assert ending(response) not in ("stop", "length")
        assert whole.result().status_code == 503
        assert server.process.wait(30) == 1
    wait_until(lambda: not any(map(is_alive, processes)), seconds=5)
    assert not regions()
    cause = "Triton has exited" if victim == "triton" else f"has died: {victim}, by signal 9"
    assert cause in server.log.splitlines()[-1]


def test_a_step_that_triton_gives_up_for_a_pause_is_named(serve):
    with serve("--replay-rate", "20") as server:
        step = process_of(server, "postprocessing")
        with open_stream(server, "[counting]") as response:
            step.suspend()
            assert ending(response) not in ("stop", "length")
        with suppress(psutil.NoSuchProcess):
            step.resume()
        assert server.process.wait(30) == 1
    assert "the step postprocessing was paused" in server.log.splitlines()[-1]


def test_a_hung_engine_fails_its_clients_and_turns_health_red(serve):
    with serve("--replay-rate", "0.0001", "--stall-timeout", "2") as server:
        with open_stream(server, "Hi") as response:
            assert "the engine hangs" in ending(response)
        wait_until(lambda: server.status("/health/ready") == 503)
        assert server.process.wait(30) == 1
        assert "thinksplit: the engine hangs" in server.log


def test_a_frontend_outlives_a_restart_of_its_triton(serve, tmp_path):
    with serve("--replay-rate", "50") as first:
        flags = ["--triton-url", first.grpc_url]
        frontend = Server(tmp_path, *flags, command="frontend", preexec_fn=allow_few_files)
        with frontend:
            assert file_limit_of(frontend.process) == 2048
            with open_stream(frontend, "[counting]") as response:
                process_of(first, "triton").kill()
                assert "did not answer" in ending(response)
            wait_until(lambda: frontend.status("/health/ready") == 503)
            assert post(frontend).status_code == 503
            assert frontend.status("/health/live") == 200
            with serve("--kserve-grpc-port", first.grpc_port):
                wait_until(lambda: frontend.status("/health/ready") == 200)
                assert chat(frontend).reasoning == THOUGHT


def test_sigterm_lets_streams_finish_and_then_ends_the_rest(serve):
    with serve("--replay-rate", "50", "--drain-timeout", "4") as server:
        with (
            open_stream(server, "[counting]", max_tokens=75) as short,
            open_stream(server, "[counting]") as endless,
        ):
            server.process.terminate()
            wait_until(lambda: server.status("/health/ready") == 503)
            assert post(server).status_code == 503
            assert ending(short) == "length"
            assert ending(endless) == "the server is shutting down"
        assert server.process.wait(30) == 0
    assert "ERROR" not in server.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "SIGKILL"])
def test_no_process_is_left_behind(serve, number):
    options = {"start_new_session": True, "preexec_fn": allow_few_files}
    with serve("--replay-rate", "20", "--workers", "2", **options) as server:
        processes, regions, scratch = server.descendants(), regions_of(server), scratch_of(server)
        assert len(processes) >= 5 and regions() and scratch.exists()
        assert set(map(file_limit_of, [server.process, *processes])) == {2048}
        with open_stream(server, "[counting]") as response:
            if number == signal.SIGKILL:  # It then hangs, and cannot notice Triton's end.
                process_of(server, "tensorrt_llm").suspend()
            os.killpg(server.process.pid, number)  # As a terminal does.
            if number == signal.SIGINT:
                assert ending(response) == "the server is shutting down"
                assert server.process.wait(30) == 0
            wait_until(lambda: not any(map(is_alive, processes)), seconds=15)
    assert not regions() and not scratch.exists()
    assert "Traceback" not in server.log


def test_a_cancelled_grpc_call_is_noticed_but_a_waiting_stream_is_not_taken_for_one(serve):
    # After its first token, each stream waits far longer than a lease lasts.
    with serve("--replay-rate", "0.0001", "--max-live-requests", "2") as server:
        with open_stream(server, "Hi") as waiting:
            with server.grpc() as grpc:
                grpc.send("ensemble", "cancelled", text_input="[bare json]", stream=True)
                grpc.receive()
                grpc.client.stop_stream(cancel_requests=True)
            assert post(server, max_tokens=1).status_code == 503
            wait_until(lambda: post(server, max_tokens=1).status_code == 200, seconds=20)
            assert server.logged_request("cancelled")["finish"] == "aborted"
            wait_until(lambda: server.metric("thinksplit_live_streams") == 1)
            server.process.send_signal(signal.SIGINT)
            assert ending(waiting) == "the server is shutting down"
        # It would spend its whole exit timeout on the cancelled request.
        process_of(server, "triton").kill()


def test_a_client_that_reads_nothing_is_ended_and_harms_nobody(serve, tmp_path):
    (options := tmp_path / "options.yaml").write_text("context_length: 1000000")
    endless = {"match": "[endless]", "text": "=" * 64 + "-" * 64}
    flags = ["--replay-rate", "20000", "--engine-options", options]
    with serve(*flags, lines=[endless, {"text": "391"}]) as server:
        request = json.dumps(
            body("[endless]", stream=True, ignore_eos=True, max_tokens=200_000, n=8)
        )
        with socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.connect(("127.0.0.1", server.port))
            head = (
                f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(request)}"
            )
            client.sendall(f"{head}\r\n\r\n{request}".encode())
            wait_until(lambda: server.log.count("finish=") == 8)
            assert server.log.count("finish=aborted") == 8
            assert chat(server).content == "391"
            received = b""
            while not received.endswith(b"\r\n0\r\n\r\n"):
                received = received[-1000:] + client.recv(2**20)
            assert b"reads the stream too slowly" in received


def test_a_failing_stream_does_not_harm_its_neighbours(server):
    def ask(number):
        try:
            return chat(server, "[failure]" * (number % 2), model="slow", stream=True).reasoning
        except (openai.APIError, httpx.HTTPError) as error:
            return type(error)

    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(32))) == [THOUGHT, openai.APIError] * 16
    assert server.status("/health/ready") == 200
