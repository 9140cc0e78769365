"""The frontend's processes: listening, worker processes, and shutting down without cutting."""

import asyncio
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import uvicorn
import uvloop

from thinksplit.errors import SetupError, UnavailableError
from thinksplit.frontend.app import Frontend
from thinksplit.frontend.connection import IDLE_SECONDS, Connections, FrontendConnection
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.starting import AwaitedModels, HasLoaded
from thinksplit.frontend.store import Store, share
from thinksplit.frontend.traffic import CountsFile, ResponseCounts
from thinksplit.system import bind, calm_garbage_collector, log_to_terminal, start_python

log = logging.getLogger("thinksplit")

_UNREAD_MILLISECONDS = 120_000
"""The kernel drops a client that has taken no byte for this long."""

_ACCEPTS_PER_TURN = 96

_STOP_NOW = signal.SIGUSR1
"""Ctrl-C for a worker. Unlike SIGINT, it ends one that is still starting without a traceback."""

Watchdog = Callable[[Frontend], str | None]
"""Called several times a second. It returns a reason to give up, if there is one."""


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Its own handlers would close the port while probes still need an answer.


def run_frontend(
    settings: FrontendSettings, watchdog: Watchdog, has_loaded: HasLoaded | None = None
) -> None:
    """Serve until a signal comes. Raises `UnavailableError` if it has to give up.

    Until `has_loaded` says so, only this process listens: it is live, and refuses all requests.
    """
    bind(settings.host, settings.port, "--openai-port").close()
    store, workers = Store(settings.store_bytes, settings.store_seconds), []
    counts = ResponseCounts()
    gate, gatekeeper = os.pipe()
    if settings.workers > 1:
        address, sharing = share(store)
        counts = ResponseCounts(file := CountsFile.create(settings.workers))
        inherited = [file.descriptor, gate]
        workers = [
            start_python(__name__, (settings, address, file, number, gate), pass_fds=inherited)
            for number in range(1, settings.workers)
        ]
        sharing.start()  # A process must not be forked while a thread may hold a lock.

    def supervise(frontend: Frontend) -> str | None:
        store.drop_excess()
        if not frontend.is_draining and any(worker.poll() is not None for worker in workers):
            return "a worker process of the frontend has died"
        return watchdog(frontend)

    def pass_on(number: int) -> None:
        for worker in workers:
            worker.send_signal(number)

    def open_gate_once_loaded() -> bool:
        is_loaded = has_loaded is None or has_loaded()
        if is_loaded:
            os.write(gatekeeper, bytes(len(workers)))  # Each worker takes one byte.
        return is_loaded

    try:
        awaited = None if open_gate_once_loaded() else open_gate_once_loaded
        uvloop.run(_serve(settings, store, counts, supervise, pass_on, awaited))
    except BaseException:
        pass_on(_STOP_NOW)
        raise
    finally:
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(settings.drain_seconds + 10)
            worker.kill()
        os.close(gate)
        os.close(gatekeeper)


def work() -> None:
    """The whole life of a further worker process."""
    settings, store_address, counts_file, number, gate = pickle.load(sys.stdin.buffer)
    log_to_terminal(settings.log_level)
    store, counts = store_address.connect(), ResponseCounts(counts_file, number)
    if os.read(gate, 1):
        uvloop.run(_serve(settings, store, counts, lambda _: None, lambda _: None))


async def _serve(
    settings: FrontendSettings,
    store: Store,
    counts: ResponseCounts,
    watchdog: Watchdog,
    pass_on: Callable[[int], None],
    has_loaded: HasLoaded | None = None,
) -> None:
    frontend = Frontend(settings, store=store, counts=counts)
    if has_loaded:
        frontend.models = AwaitedModels(frontend.triton, settings, has_loaded)
    deadline = float("inf")

    def drain(number: int) -> None:
        """SIGTERM lets live streams finish; Ctrl-C does not wait for them."""
        nonlocal deadline
        seconds = settings.drain_seconds if number == signal.SIGTERM else 0
        deadline = min(deadline, time.monotonic() + seconds)
        frontend.is_draining = True
        if seconds and (live := len(frontend.runs)):
            log.info("waiting up to %g seconds for %d live requests", seconds, live)
        pass_on(number)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, drain, signal.SIGTERM)
    for number in (signal.SIGINT, _STOP_NOW):
        loop.add_signal_handler(number, drain, _STOP_NOW)

    await frontend.models.refresh()
    calm_garbage_collector()
    watcher = asyncio.create_task(frontend.models.watch())
    connections = Connections(counts=counts)
    frontend.door.max_requests = connections.max_requests
    protocol: Any = partial(FrontendConnection, connections, frontend.objection_to)
    logging.getLogger("uvicorn").handlers = log.handlers  # Its own would write no date.
    config = uvicorn.Config(
        frontend.app(),
        http=protocol,
        lifespan="off",
        ws="none",
        access_log=False,
        log_config=None,
        log_level="warning" if settings.log_level == "info" else settings.log_level,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=3,
    )
    server = _Uvicorn(config)
    serving = asyncio.create_task(server.serve(_listen(settings)))

    failure = await _await_load(frontend)
    while not failure and time.monotonic() < deadline and not serving.done():
        await asyncio.sleep(0.1)
        if frontend.is_draining and not frontend.runs:
            break
        failure = watchdog(frontend)

    frontend.end_runs(failure)
    server.should_exit = True
    await serving
    if not failure:
        await frontend.wait_until_idle()  # Closing the connection would cancel its calls.
    watcher.cancel()
    await frontend.triton.close()
    if failure:
        raise UnavailableError(failure)


async def _await_load(frontend: Frontend) -> str | None:
    """Returns why the load has failed, if it has."""
    if isinstance(frontend.models, AwaitedModels):
        try:
            await frontend.models.wait(lambda: not frontend.is_draining)
        except SetupError as error:
            return str(error)
    return None


def _listen(settings: FrontendSettings) -> list[socket.socket]:
    # With a socket for each worker, the kernel spreads connections evenly.
    listener = bind(settings.host, settings.port, "--openai-port", shared=settings.workers > 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    # The event loop accepts one connection for each descriptor and turn, and busy turns are long.
    return [listener, *(listener.dup() for _ in range(_ACCEPTS_PER_TURN - 1))]
