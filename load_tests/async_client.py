"""The mix over asyncio, for runs that count requests and do not time them."""

import asyncio
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import aiohttp

from load_tests.checks import check
from load_tests.reply import BadReplyError
from load_tests.routes import ROUTES, Exchange
from load_tests.script import Script
from load_tests.traffic import asks

_SILENCE_SECONDS = 120
_PATIENCE_SECONDS = 0.02
"""For each of its `leave_after`, a client that abandons a whole answer waits this long."""


@dataclass
class Tally:
    endings: Counter[str] = field(default_factory=Counter)
    """Right replies by finish reason, or as `left` or, before any text, `left early`."""
    failures: Counter[str] = field(default_factory=Counter)


def exchanges(model: str, seed: int) -> Iterator[Exchange]:
    """Endless, over all the routes."""
    rng = random.Random(seed)
    for ask in asks(rng):
        routes = [route for route in ROUTES if ask.kind in route.kinds]
        (route,) = rng.choices(routes, [each.weight for each in routes])
        yield route(ask, model)


async def send_all(
    url: str, pending: Iterable[Exchange], clients: int, script: Script, tally: Tally
) -> None:
    shared = iter(pending)

    async def work(session: aiohttp.ClientSession) -> None:
        for exchange in shared:
            reply = exchange.reply
            try:
                await _send(session, exchange)
                check(exchange.ask, reply, script)
            except (BadReplyError, aiohttp.ClientError, asyncio.TimeoutError) as error:
                tally.failures[f"{exchange.name}, {exchange.ask.kind}: {error!r}"] += 1
            else:
                tally.endings[reply.finish or ("left" if reply.chunk_times else "left early")] += 1

    async with aiohttp.ClientSession(
        url,
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_read=_SILENCE_SECONDS),
    ) as session:
        await asyncio.gather(*(work(session) for _ in range(clients)))


async def _send(session: aiohttp.ClientSession, exchange: Exchange) -> None:
    ask = exchange.ask
    if ask.stream or ask.leave_after is None:
        await _read(session, exchange)
        return
    try:
        await asyncio.wait_for(_read(session, exchange), ask.leave_after * _PATIENCE_SECONDS)
    except asyncio.TimeoutError:
        exchange.reply.was_left = True


async def _read(session: aiohttp.ClientSession, exchange: Exchange) -> None:
    async with session.post(exchange.path, json=exchange.body) as response:
        if response.status != 200:
            raise BadReplyError(f"status {response.status}: {(await response.text())[:200]}")
        if not exchange.ask.stream:
            exchange.take_whole(await response.read())
            return
        async for line in response.content:
            exchange.take_line(line)
            if exchange.has_read_enough:
                exchange.reply.was_left = True
                response.close()
                return
