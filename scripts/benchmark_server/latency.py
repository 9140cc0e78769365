"""A lone stream's delay and the time to the first token, on the rig with both ensembles."""

import asyncio
import json
import random
from collections.abc import Awaitable, Callable

import numpy as np

from scripts.benchmark_server.clients import GrpcClient, SseClient, TokenTimes
from scripts.benchmark_server.rig import Rig
from scripts.benchmark_server.stamps import STAMPED_TOKENS

Client = Callable[[int], Awaitable[TokenTimes]]

BASELINE, ALONE = "baseline over gRPC", "alone"
_LONG_PROMPT_TOKENS = 100_000


async def lone_delays(rig: Rig, rounds: int = 4) -> dict[str, float]:
    """The median time from the engine's hand-over of a token to its arrival."""
    clients: dict[str, Client] = {
        BASELINE: GrpcClient(rig.grpc_url, "baseline"),
        "thinksplit over gRPC": GrpcClient(rig.grpc_url, "ensemble"),
        "thinksplit as SSE": SseClient(rig.port),
    }
    delays: dict[str, list[float]] = {name: [] for name in clients}
    for _ in range(rounds):
        for name, client in clients.items():
            times = await client(STAMPED_TOKENS)
            await asyncio.sleep(0.1)
            made = json.loads(rig.stamps.read_text())
            delays[name] += [came - left for came, left in zip(times.arrivals, made, strict=True)]
    return {name: float(np.median(each)) for name, each in delays.items()}


async def first_token_times(rig: Rig, rounds: int = 4, seconds: float = 8) -> dict[str, float]:
    """The p95 of small requests, alone and while a long prompt arrives each second."""
    rng = random.Random(0)
    words = ["tide", "port", "moon", "water", "the", "and", "ship", "rises", "falls", "north"]
    long = SseClient(rig.port, " ".join(rng.choices(words, k=_LONG_PROMPT_TOKENS)))
    small = SseClient(rig.port)

    async def at_random(client: Client, per_second: float) -> list[float]:
        async def one(delay: float) -> float:
            await asyncio.sleep(delay)
            times = await client(1)
            return times.arrivals[0] - times.started_at

        count = int(seconds * per_second)
        return await asyncio.gather(*(one((n + rng.random()) / per_second) for n in range(count)))

    times: dict[str, list[float]] = {ALONE: [], "beside long prompts": [], "long prompts": []}
    for _ in range(rounds):
        times[ALONE] += await at_random(small, 40)
        beside, longs = await asyncio.gather(at_random(small, 40), at_random(long, 1))
        times["beside long prompts"] += beside
        times["long prompts"] += longs
    return {name: float(np.percentile(each, 95)) for name, each in times.items()}
