"""Installs and starts the Rust frontends, each on loopback and before a fake engine."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from load_tests.replay_server import SERVED_NAME, fetch, free_ports, running, wait_until_ready
from scripts.benchmark_core.environments import Peer, install
from scripts.benchmark_server.server import Server, process_tree
from scripts.benchmark_server.wire import chat_body
from scripts.benchmark_server.workload import Workload

REFERENCE = "vllm"
"""The peer by whose figures all others are divided."""

_HOST = "127.0.0.1"
_ENGINES = Path(__file__).parent / "engines"
_NOTHING_SENT_OUT = {
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "OTEL_EXPORT_ENABLED": "0",
}
_STOP_SECONDS = 3


class _Launch(NamedTuple):
    frontend: list[str | Path]
    engine: list[str | Path]
    env: dict[str, str]
    model_name: str = SERVED_NAME


def _vllm(python: Path, workload: Workload, port: int, scratch: Path) -> _Launch:
    (program,) = python.parents[1].glob("lib/*/site-packages/vllm/vllm-rs")
    (handshake_port,) = free_ports(1)
    flags = (
        f"--host {_HOST} --port {port} --served-model-name {SERVED_NAME} --reasoning-parser qwen3 "
        f"--data-parallel-address {_HOST} --data-parallel-rpc-port {handshake_port} "
        "--data-parallel-size 1 --data-parallel-size-local 0 "
        "--disable-log-stats --disable-access-log"
    )
    frontend: list[str | Path] = [program, "serve", workload.model, *flags.split()]
    return _Launch(frontend, _vllm_core(python, workload, handshake_port), {})


def _smg(python: Path, workload: Workload, port: int, scratch: Path) -> _Launch:
    worker, handshake_port = _smg_worker_socket(scratch)
    (metrics_port,) = free_ports(1)
    # The default parser leaves `<think>` at the start of the reasoning.
    flags = (
        f"--host {_HOST} --port {port} --mesh-host {_HOST} --prometheus-host {_HOST} "
        f"--prometheus-port {metrics_port} --backend vllm --policy round_robin "
        "--reasoning-parser qwen3 --parser symphony --log-level warn"
    )
    frontend: list[str | Path] = [python, "-m", "smg.launch_router", *flags.split()]
    frontend += ["--worker-urls", f"ipc://{worker}", "--model-path", workload.model]
    return _Launch(frontend, _vllm_core(python, workload, handshake_port), {}, str(workload.model))


def _dynamo(python: Path, workload: Workload, port: int, scratch: Path) -> _Launch:
    flags = (
        f"--http-host {_HOST} --http-port {port} --discovery-backend file "
        "--request-plane tcp --event-plane zmq"
    )
    hosts = ("TCP_RPC", "TCP_RESPONSE_STREAM", "EVENT_PLANE", "SYSTEM")
    env = {f"DYN_{name}_HOST": _HOST for name in hosts} | {
        "DYN_FILE_KV": str(scratch / "discovery"),
        "DYN_SYSTEM_PORT": "-1",
        "DYN_SELF_HOST_METADATA": "0",
        # The QUIC plane listens on every address, whatever the hosts above say.
        "DYN_RESPONSE_PLANE": "tcp",
        "DYN_LOG": "warn",
    }
    return _Launch(
        [python, "-m", "dynamo.frontend", *flags.split()],
        [python, _ENGINES / "dynamo_worker.py", workload.model, SERVED_NAME, workload.recording],
        env,
    )


def _vllm_core(python: Path, workload: Workload, handshake_port: int) -> list[str | Path]:
    return [python, _ENGINES / "vllm_core.py", str(handshake_port), workload.recording]


def _smg_worker_socket(scratch: Path) -> tuple[Path, int]:
    """SMG derives the handshake's port from the socket's path, so find one whose port is free."""
    for number in count():
        path = scratch / f"worker-{number}"
        port = 20_000 + _fnv1a(bytes(path)) % 10_000
        with suppress(OSError), socket.create_server((_HOST, port)):
            break
    return path, port


def _fnv1a(data: bytes) -> int:
    digest = 0xCBF29CE484222325
    for byte in data:
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return digest


class _Recipe(NamedTuple):
    packages: Peer
    launch: Callable[[Path, Workload, int, Path], _Launch]


PEERS = {
    "vllm": _Recipe(Peer("vLLM 0.35.0's Rust frontend", "msgspec pyzmq", "vllm==0.35.0"), _vllm),
    "smg": _Recipe(Peer("SMG 1.13.0", "smg==1.13.0 smg-grpc-proto msgspec pyzmq"), _smg),
    "dynamo": _Recipe(
        Peer(
            "Dynamo 1.6.1",
            "ai-dynamo-runtime==1.6.1 aiohttp msgspec packaging prometheus-client pyyaml",
            without_dependencies="ai-dynamo==1.6.1",
        ),
        _dynamo,
    ),
}


def install_peer(name: str) -> Path:
    return install(f"{name}-server", PEERS[name].packages)


@contextmanager
def start_peer(name: str, python: Path, workload: Workload) -> Iterator[Server]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix=f"thinksplit-{name}-")))
        (port,) = free_ports(1)
        launch = PEERS[name].launch(python, workload, port, scratch)
        env, log = os.environ | _NOTHING_SENT_OUT | launch.env, scratch / "log"
        processes = {
            role: stack.enter_context(running(command, log, env, _STOP_SECONDS))
            for role, command in (("frontend", launch.frontend), ("engine", launch.engine))
        }
        # Only a generation shows that the tokenizer has loaded and the engine has joined.
        url = f"http://{_HOST}:{port}/v1/chat/completions"
        headers = {"Content-Type": "application/json"}
        body = chat_body(model=launch.model_name, max_tokens=3)
        wait_until_ready(lambda: fetch(url, headers, body), list(processes.values()), log)
        roles = {each: role for role, root in processes.items() for each in process_tree(root.pid)}
        yield Server(name, port, launch.model_name, roles)
