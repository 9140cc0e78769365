"""Asking a model's steps whether they can serve, without taking a busy one for dead.

Triton can call a model ready while one of its steps is dead. So health is a request that passes
through all three steps, and needs no room in the engine. Each step has one queue, which Triton's
other callers can fill. A request that waits there has no deadline for as long as that queue moves.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from thinksplit.errors import UnavailableError
from thinksplit.frontend.triton_client import Triton
from thinksplit.protocol.tensors import STEPS

log = logging.getLogger("thinksplit")

STUCK_SECONDS = 15
_USUAL_SECONDS = 1
_ATTEMPTS = 3
_RETRY_SECONDS = 0.2

Answer = TypeVar("Answer")


async def ask_steps(
    triton: Triton, steps: Sequence[str], ask: Callable[[], Coroutine[Any, Any, Answer]]
) -> Answer:
    """A failure ends every stream of the model, so one that passes in a moment does not count.

    `steps` is empty for a model that has never answered.
    """
    errors: list[BaseException] = []
    while True:
        asking = asyncio.create_task(ask())
        try:
            await _wait_while_busy(triton, steps, asking)
        finally:
            asking.cancel()
        if (error := asking.exception()) is None:
            if errors:
                log.warning("a health request had to be repeated: %r", errors[0])
            return asking.result()
        errors.append(error)
        if len(errors) == _ATTEMPTS:
            raise error
        await asyncio.sleep(_RETRY_SECONDS)


async def _wait_while_busy(triton: Triton, steps: Sequence[str], asking: asyncio.Task[Any]) -> None:
    await asyncio.wait([asking], timeout=_USUAL_SECONDS)
    while not asking.done():
        before = await _queued_seconds(triton, steps)
        await asyncio.wait([asking], timeout=STUCK_SECONDS)
        # Requests that waited and then were served show a queue that is long but moves.
        is_busy = asking.done() or await _queued_seconds(triton, steps) - before > STUCK_SECONDS
        if not is_busy and not asking.done():
            raise UnavailableError(f"one of its steps has been stuck for {STUCK_SECONDS} seconds")


async def _queued_seconds(triton: Triton, steps: Sequence[str], attempts: int = _ATTEMPTS) -> float:
    try:
        by_model = await triton.queued_seconds()
    except UnavailableError as error:
        if attempts == 1:
            raise
        log.warning("Triton's statistics are asked for again: %s", error)
        await asyncio.sleep(_RETRY_SECONDS)
        return await _queued_seconds(triton, steps, attempts - 1)
    names = steps or [name for name in by_model if name.endswith(STEPS)]
    return sum(by_model.get(name, 0) for name in names)
