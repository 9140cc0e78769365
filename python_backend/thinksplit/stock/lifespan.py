"""Our frontend's life inside NVIDIA's app: it starts with that app, and ends before it."""

import asyncio
import logging
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware

from thinksplit.frontend.app import Frontend
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.triton import Triton
from thinksplit.stock.switch import Switch

log = logging.getLogger("thinksplit")


def plug_in(app: Starlette, settings: FrontendSettings, triton: Triton) -> None:
    frontend = Frontend(settings, triton)
    its_lifespan = app.router.lifespan_context

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[Any]:
        async with its_lifespan(app) as state:
            await frontend.models.refresh()
            names = ", ".join(frontend.models.by_name())
            log.info("thinksplit serves %s", names or "no model yet: none of its own is loaded")
            life = asyncio.create_task(_live(frontend, settings.drain_seconds))
            yield state
            life.cancel()

    app.router.lifespan_context = lifespan
    # The last is the innermost, so each of its own guards covers our routes too.
    app.user_middleware.append(Middleware(Switch, frontend, settings))


async def _live(frontend: Frontend, drain_seconds: float) -> None:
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
        while not received or (frontend.models.runs and time.monotonic() < deadline):
            await asyncio.sleep(0.1)
        frontend.end_runs()
        await frontend.wait_until_idle()
    finally:
        watcher.cancel()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    await frontend.triton.close()
    signal.raise_signal(received[0])
