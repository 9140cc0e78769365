"""The three measures. Each compares its sides within one run."""

import asyncio
import json
import random
from collections.abc import Awaitable, Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from scripts.benchmark_server.clients import SseClient, Trace
from scripts.benchmark_server.rig import RATE, Rig
from scripts.benchmark_server.stamps import STAMPED_TOKENS

Client = Callable[[int], Awaitable[Trace]]

STREAM_COUNTS = (16, 32, 48, 64, 72, 80, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416)
STREAM_COUNTS += (448, 512, 640, 768, 896, 1024, 1280, 1536, 1792, 2048)
_STREAM_TOKENS = 500
_RAMP_SECONDS = 2
_LONG_PROMPT_TOKENS = 100_000


class Load(NamedTuple):
    streams: int
    slowest_rate: float
    """Tokens a second of the slowest stream, from its request to its last token."""
    median_gap: float
    p95_gap: float

    @property
    def is_kept_up(self) -> bool:
        return self.slowest_rate >= 0.9 * RATE and self.p95_gap < 0.3


async def try_load(client: Client, streams: int) -> Load:
    async def one(number: int) -> Trace:
        await asyncio.sleep(_RAMP_SECONDS * number / streams)
        return await client(_STREAM_TOKENS)

    traces = await asyncio.gather(*map(one, range(streams)))
    gaps = [b - a for trace in traces for (a, _), (b, _) in pairwise(trace.chunks)]
    rates = [trace.tokens / (trace.chunks[-1][0] - trace.started_at) for trace in traces]
    return Load(streams, min(rates), *np.percentile(gaps, [50, 95]).tolist())


async def find_capacity(client: Client, report: Callable[[Load], None]) -> list[Load]:
    """Climbs in strides, then goes through the counts between the last success and the failure."""
    loads: dict[int, Load] = {}
    for stride in (4, 1):
        best = max((n for n, load in loads.items() if load.is_kept_up), default=0)
        for streams in [n for n in STREAM_COUNTS if n > best][stride - 1 :: stride]:
            if streams not in loads:
                loads[streams] = await try_load(client, streams)
                report(loads[streams])
            if not loads[streams].is_kept_up:
                break
    return sorted(loads.values())


async def lone_delays(rig: Rig, clients: dict[str, Client], rounds: int = 4) -> dict[str, float]:
    """The median time from the engine's hand-over of a token to its arrival."""
    delays: dict[str, list[float]] = {name: [] for name in clients}
    for _ in range(rounds):
        for name, client in clients.items():
            trace = await client(STAMPED_TOKENS)
            await asyncio.sleep(0.1)
            arrivals = [at for at, tokens in trace.chunks for _ in range(tokens)]
            made = json.loads(rig.stamps.read_text())
            delays[name] += [came - left for came, left in zip(arrivals, made, strict=True)]
    return {name: float(np.median(each)) for name, each in delays.items()}


async def first_token_times(rig: Rig, rounds: int = 4, seconds: float = 8) -> dict[str, float]:
    """The p95 of small requests, alone and while a long prompt arrives each second."""
    rng = random.Random(0)
    words = ["tide", "port", "moon", "water", "the", "and", "ship", "rises", "falls", "north"]
    long = SseClient(rig.port, " ".join(rng.choices(words, k=_LONG_PROMPT_TOKENS)))
    small = SseClient(rig.port)

    async def at_random(client: Client, per_second: float) -> list[float]:
        async def one(delay: float) -> Trace:
            await asyncio.sleep(delay)
            return await client(1)

        count = int(seconds * per_second)
        traces = await asyncio.gather(*(one((n + rng.random()) / per_second) for n in range(count)))
        return [trace.chunks[0][0] - trace.started_at for trace in traces]

    times: dict[str, list[float]] = {"alone": [], "beside long prompts": [], "long prompts": []}
    for _ in range(rounds):
        times["alone"] += await at_random(small, 40)
        beside, longs = await asyncio.gather(at_random(small, 40), at_random(long, 1))
        times["beside long prompts"] += beside
        times["long prompts"] += longs
    return {name: float(np.percentile(each, 95)) for name, each in times.items()}
