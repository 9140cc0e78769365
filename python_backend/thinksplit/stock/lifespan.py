"""Our frontend's life inside NVIDIA's app: it starts with that app, and ends before it."""

import asyncio
import logging
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware

from thinksplit.frontend.app import Frontend
from thinksplit.frontend.connection import Connection, Connections
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.triton_client import Triton
from thinksplit.stock.switch import Others, Switch

log = logging.getLogger("thinksplit")

_LAST_BYTES_SECONDS = 3


def plug_in(app: Starlette, settings: FrontendSettings, triton: Triton, others: Others) -> None:
    frontend = Frontend(settings, triton)
    connections = Connections()
    frontend.door.max_requests = connections.max_requests
    # NVIDIA's code leaves the choice of the protocol to uvicorn, and takes no argument for it.
    protocols: dict[Any, Any] = uvicorn.config.HTTP_PROTOCOLS
    protocols["auto"] = partial(Connection, connections)
    its_lifespan = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[Any]:
        async with its_lifespan(app) as state:
            await frontend.models.refresh()
            names = ", ".join(frontend.models.by_name())
            log.info("thinksplit serves %s", names or "no model yet: none of its own is loaded")
            life = asyncio.create_task(_live(frontend, settings.drain_seconds, others))
            yield state
            life.cancel()

    app.router.lifespan_context = lifespan
    # The last is the innermost, so each of NVIDIA's guards covers our routes too.
    app.user_middleware.append(Middleware(Switch, frontend, settings, others))


async def _live(frontend: Frontend, drain_seconds: float, others: Others) -> None:
    """Watch the models until a signal comes. End our requests, and only then pass the signal on.

    uvicorn would wait for streams that last minutes. NVIDIA's handler then blocks the event loop
    while Triton stops, and Triton would wait 30 seconds for any response that is still unread.
    """
    received: list[int] = []
    deadline = float("inf")

    def drain(number: int, _: object) -> None:
        """SIGTERM lets live streams finish; Ctrl-C does not wait for them."""
        nonlocal deadline
        seconds = drain_seconds if number == signal.SIGTERM else 0
        deadline = min(deadline, time.monotonic() + seconds)
        frontend.is_draining = True
        received.append(number)

    handlers = {number: signal.signal(number, drain) for number in (signal.SIGINT, signal.SIGTERM)}
    watcher = asyncio.create_task(frontend.models.watch())
    try:
        while not received or (frontend.runs and time.monotonic() < deadline):
            frontend.store.drop_excess()
            await asyncio.sleep(0.1)
        frontend.end_runs()
        await frontend.wait_until_idle()
    except Exception:  # The signal must still reach NVIDIA's handler.
        log.exception("the live requests could not be ended in order")
    finally:
        watcher.cancel()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    await frontend.triton.close()
    signal.raise_signal(received[0])
    await _drop_stalled_clients(handlers[signal.SIGTERM], others)


async def _drop_stalled_clients(uvicorn_handler: Any, others: Others) -> None:
    """NVIDIA's uvicorn would wait for ever for a client of ours that neither reads nor sends."""
    while others.live_requests:
        await asyncio.sleep(0.1)
    await asyncio.sleep(_LAST_BYTES_SECONDS)
    # NVIDIA's code keeps no reference to its server, but the signal handler is a method of it.
    for connection in list(uvicorn_handler.__self__.server_state.connections):
        connection.transport.abort()
