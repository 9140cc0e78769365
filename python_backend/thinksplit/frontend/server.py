"""The frontend's processes: listening, worker processes, and shutting down without cutting."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
import uvloop

from thinksplit.errors import UnavailableError
from thinksplit.frontend.app import Frontend
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.launch.system import bind, end_with_parent, log_to_terminal

log = logging.getLogger("thinksplit")

_UNREAD_MILLISECONDS = 120_000
"""The kernel drops a client that has taken no byte for this long."""

Supervisor = Callable[[Frontend], str | None]
"""Called several times a second. It returns a reason to give up, if there is one."""


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Its own handlers would close the port while probes still need an answer.


def run_frontend(settings: FrontendSettings, supervisor: Supervisor) -> None:
    """Serve until a signal comes. Raises `UnavailableError` if it has to give up."""
    bind(settings.host, settings.port, "--openai-port").close()
    spawn = multiprocessing.get_context("spawn")
    workers = [spawn.Process(target=_work, args=(settings,)) for _ in range(settings.workers - 1)]

    def supervise(frontend: Frontend) -> str | None:
        if not frontend.is_draining and not all(worker.is_alive() for worker in workers):
            return "a worker process of the frontend has died"
        return supervisor(frontend)

    def pass_on(number: int) -> None:
        for worker in workers:
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)

    try:
        for worker in workers:
            worker.start()
        uvloop.run(_serve(settings, supervise, pass_on))
    except BaseException:
        pass_on(signal.SIGINT)
        raise
    finally:
        for worker in filter(lambda each: each.pid, workers):
            worker.join(settings.drain_seconds + 10)
            worker.kill()


def _work(settings: FrontendSettings) -> None:
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    log_to_terminal(settings.log_level)
    uvloop.run(_serve(settings, lambda _: None, lambda _: None))


async def _serve(
    settings: FrontendSettings, supervisor: Supervisor, pass_on: Callable[[int], None]
) -> None:
    frontend = Frontend(settings)
    deadline = float("inf")

    def drain(number: int) -> None:
        """SIGTERM lets live streams finish; Ctrl-C does not wait for them."""
        nonlocal deadline
        seconds = settings.drain_seconds if number == signal.SIGTERM else 0
        deadline = min(deadline, time.monotonic() + seconds)
        frontend.is_draining = True
        if seconds and (live := len(frontend.models.runs)):
            log.info("waiting up to %g seconds for %d live requests", seconds, live)
        pass_on(number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        meaning = signal.SIGTERM if number == signal.SIGTERM else signal.SIGINT
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            asyncio.get_running_loop().add_signal_handler(number, drain, meaning)

    await frontend.models.refresh()
    watcher = asyncio.create_task(frontend.models.watch())
    config = uvicorn.Config(
        frontend.app(),
        lifespan="off",
        ws="none",
        access_log=False,
        log_level="warning" if settings.log_level == "info" else settings.log_level,
        timeout_keep_alive=75,  # Longer than a proxy's, so that it never reuses a closing socket.
        timeout_graceful_shutdown=3,
    )
    server = _Uvicorn(config)
    serving = asyncio.create_task(server.serve([_listen(settings)]))

    failure = None
    while not failure and time.monotonic() < deadline and not serving.done():
        await asyncio.sleep(0.1)
        if frontend.is_draining and not frontend.models.runs:
            break
        failure = supervisor(frontend)

    frontend.is_draining = True
    for run in frontend.models.runs:
        run.abort(UnavailableError(failure or "the server is shutting down"))
    server.should_exit = True
    await serving
    # Closing the channel cancels its calls, and Triton would wait for those when it stops.
    for _ in range(40):
        if failure or not (frontend.models.runs or frontend.models.is_refreshing):
            break
        await asyncio.sleep(0.05)
    watcher.cancel()
    await frontend.triton.close()
    if failure:
        raise UnavailableError(failure)


def _listen(settings: FrontendSettings) -> socket.socket:
    # With a socket for each worker, the kernel spreads connections evenly.
    listener = bind(settings.host, settings.port, "--openai-port", shared=settings.workers > 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_MILLISECONDS)
    return listener
