"""Puts one server under one load, and checks every reply before the figures count."""

import asyncio
import gc
from collections.abc import Coroutine, Iterable
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from scripts.benchmark_server.replies import WrongReply, check_reply
from scripts.benchmark_server.server import Server
from scripts.benchmark_server.wire import Connection, Trace, chat_request, send_alone
from scripts.benchmark_server.workload import RATE, SHORT, SHORT_TOKENS, STREAM_TOKENS, Workload

LEAST_RATE = 0.9 * RATE
LONGEST_GAP = 0.3
REQUEST_RATE = 50

_RAMP_SECONDS = 2
_DEADLINE_SECONDS = 90
_CONNECTIONS = 25

_T = TypeVar("_T")


class Load(NamedTuple):
    streams: int
    slowest_rate: float
    """Tokens a second of the slowest stream, from its request to its last token."""
    median_gap: float
    p95_gap: float
    cpu: dict[str, float]
    """Seconds a token by role, the streams' starts included."""

    @property
    def is_kept_up(self) -> bool:
        return self.slowest_rate >= LEAST_RATE and self.p95_gap < LONGEST_GAP


async def run_streams(server: Server, workload: Workload, streams: int) -> Load:
    request = chat_request(model=server.model_name, max_tokens=2 * STREAM_TOKENS)

    async def one(number: int) -> Trace:
        await asyncio.sleep(_RAMP_SECONDS * number / streams)
        return await send_alone(server.port, request)

    traces, cpu = await _run_clients(server, map(one, range(streams)))
    gaps, rates = [], []
    for trace in traces:
        times = check_reply(trace, workload.whole).times
        gaps += [later - earlier for earlier, later in pairwise(times)]
        rates.append(STREAM_TOKENS / (times[-1] - trace.started_at))
    median_gap, p95_gap = np.percentile(gaps, [50, 95]).tolist()
    return Load(streams, min(rates), median_gap, p95_gap, _each(cpu, streams * STREAM_TOKENS))


async def run_short_requests(server: Server, count: int) -> dict[str, float]:
    """CPU seconds a request by role, at `REQUEST_RATE` on connections that are kept alive."""
    request = chat_request(model=server.model_name, max_tokens=SHORT_TOKENS)
    loop = asyncio.get_running_loop()
    started_at = loop.time()

    async def one_connection(first: int) -> list[Trace]:
        connection, traces = await Connection.open(server.port), []
        try:
            for number in range(first, count, _CONNECTIONS):
                await asyncio.sleep(started_at + number / REQUEST_RATE - loop.time())
                traces.append(await connection.send(request))
        finally:
            connection.close()
        return traces

    groups, cpu = await _run_clients(server, map(one_connection, range(_CONNECTIONS)))
    for traces in groups:
        for trace in traces:
            check_reply(trace, SHORT)
    return _each(cpu, count)


async def _run_clients(
    server: Server, clients: Iterable[Coroutine[Any, Any, _T]]
) -> tuple[list[_T], dict[str, float]]:
    """The clients' results, and the server's CPU seconds meanwhile."""
    before = server.cpu_seconds()
    tasks = [asyncio.create_task(client) for client in clients]
    # A collection would pause the clients, and show as a gap of the server's.
    gc.disable()
    try:
        results = await asyncio.wait_for(asyncio.gather(*tasks), _DEADLINE_SECONDS)
    except asyncio.TimeoutError:
        raise WrongReply(f"replies were unfinished after {_DEADLINE_SECONDS} seconds") from None
    except OSError as error:
        raise WrongReply(f"a connection failed: {error}") from error
    finally:
        gc.enable()
        for task in tasks:
            task.cancel()
    return results, server.cpu_seconds_since(before)


def _each(cpu: dict[str, float], count: int) -> dict[str, float]:
    return {role: seconds / count for role, seconds in cpu.items()}
