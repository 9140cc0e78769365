"""The two ways to load a server with short requests: a closed loop, and an open one."""

import asyncio
import time
from typing import NamedTuple

from scripts.overload.cpu import CpuMeter, CpuShares
from scripts.overload.pool import Pool
from scripts.overload.tally import Tally

PATIENCE_SECONDS = 20
"""How long the last requests may take once a load has ended."""

_TICK_SECONDS = 0.005
_MOST_LAG_SECONDS = 0.5


class Target(NamedTuple):
    port: int
    server_pid: int
    choices: int
    """The `n` of each request."""


class Load(NamedTuple):
    offered_rate: float
    served_rate: float
    cpu: CpuShares
    tally: Tally


async def closed_loop(target: Target, clients: int, seconds: float) -> Load:
    """Replies come in waves that a fixed window would miscount, so it is timed to its last one."""
    pool = Pool(target.port, target.choices, clients)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(pool.idle) < clients and _goes_on(pool, deadline):
        pool.open(clients)
        await asyncio.sleep(_TICK_SECONDS)

    meter, started_at = CpuMeter(target.server_pid), time.monotonic()
    pool.resends = True
    pool.send(clients)
    await _wait_while_busy(pool, seconds)
    pool.resends = False
    await _wait_while_busy(pool, PATIENCE_SECONDS)
    elapsed, cpu = time.monotonic() - started_at, meter.read()
    pool.close()
    return Load(pool.tally.sent / elapsed, pool.tally.served / elapsed, cpu, pool.tally)


async def open_loop(
    target: Target, rate: float, starts_at: float, ends_at: float, most_connections: int
) -> Load:
    """Only requests that were written count as offered, and only replies in time as served."""
    pool = Pool(target.port, target.choices, most_connections)
    tally, skipped = pool.tally, 0
    await asyncio.sleep(starts_at - time.monotonic())
    meter = CpuMeter(target.server_pid)
    while _goes_on(pool, ends_at):
        due = int((time.monotonic() - starts_at) * rate)
        # Making up for a long lag would turn a steady flood into a lull and a burst.
        skipped = max(skipped, due - tally.sent - int(rate * _MOST_LAG_SECONDS))
        pool.send(due - skipped - tally.sent)
        pool.open(due - skipped - tally.sent)
        await asyncio.sleep(_TICK_SECONDS)
    served, cpu = tally.served, meter.read()
    await _wait_while_busy(pool, PATIENCE_SECONDS)
    pool.close()
    seconds = ends_at - starts_at
    return Load(tally.sent / seconds, served / seconds, cpu, tally)


def _goes_on(pool: Pool, deadline: float) -> bool:
    return time.monotonic() < deadline and not pool.is_server_gone


async def _wait_while_busy(pool: Pool, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while pool.busy and time.monotonic() < deadline:
        await asyncio.sleep(_TICK_SECONDS)
