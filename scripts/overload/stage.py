"""What a case runs on: a fresh server, and a process of its own for the load."""

import asyncio
import gc
import multiprocessing
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import uvloop

from load_tests.replay_server import ReplayServer
from scripts.benchmark_server.replies import Answer
from scripts.benchmark_server.workload import RATE
from scripts.overload.checks import Check
from scripts.overload.recording import model_folder, record
from thinksplit.system import end_with_parent

_T = TypeVar("_T")


class Options(NamedTuple):
    seconds: float
    most_connections: int
    serve_flags: list[str]
    site: str = ""
    """Faults are injected only at the sites whose name holds this."""


@dataclass(frozen=True)
class Stage:
    server: ReplayServer
    whole: Answer
    """The reply to a request that lets the recording play to its end."""
    _pool: ProcessPoolExecutor

    @property
    def port(self) -> int:
        return self.server.port

    def aside(
        self, load: Callable[..., Coroutine[Any, Any, _T]], *arguments: object
    ) -> "asyncio.Future[_T]":
        """Runs a load in the other process, so that its lag does not count as the server's."""
        return asyncio.wrap_future(self._pool.submit(run_timed, load, *arguments))


@contextmanager
def start_stage(options: Options, stream_seconds: float) -> Iterator[Stage]:
    token_ids, whole = record(stream_seconds)
    flags = ["--tritonserver-log-verbose-level=0", *options.serve_flags]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=end_with_parent) as pool:
        # The process starts with its first task, and its imports must not fall into a measure.
        started = pool.submit(run_timed, asyncio.sleep, 0)
        with ReplayServer(model_folder(), [{"token_ids": token_ids}], RATE, flags) as server:
            started.result()
            yield Stage(server, whole, pool)


def run_timed(function: Callable[..., Coroutine[Any, Any, _T]], *arguments: object) -> _T:
    # A collection would pause the clients, and show as a delay of the server's.
    gc.disable()
    try:
        return uvloop.run(function(*arguments))
    finally:
        gc.enable()
        gc.collect()


def judge_server(exit_status: int | None, log: str) -> Iterator[Check]:
    last_line = log.strip().rpartition("\n")[2][-100:]
    state = "running" if exit_status is None else f"exited with {exit_status}: {last_line}"
    yield Check("the server afterwards", state, "running", exit_status is None)
    tracebacks = log.count("Traceback (most recent call last)")
    yield Check("tracebacks in its log", f"{tracebacks:,}", "0", not tracebacks)
