"""Lets the servers take turns under each load, so that a drift in speed falls on all alike."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import TypeVar

from scripts.benchmark_server import report
from scripts.benchmark_server.loads import Load, run_short_requests, run_streams
from scripts.benchmark_server.replies import WrongReply
from scripts.benchmark_server.server import Server
from scripts.benchmark_server.workload import Workload

_SHORT_REQUESTS = 500
_WARM_UP_REQUESTS = 50

_T = TypeVar("_T")


@dataclass
class Race:
    servers: list[Server]
    workload: Workload
    rounds: int
    failures: list[str] = field(default_factory=list)

    async def warm_up(self) -> None:
        """Keeps what a server does only for its first requests out of the figures."""
        await self._take_turns(
            lambda server: run_short_requests(server, _WARM_UP_REQUESTS), rounds=1
        )

    async def climb(self, ladder: Sequence[int], drop_out: bool) -> dict[str, list[Load]]:
        """With `drop_out`, a server tries no more streams once it has fallen behind."""
        loads: dict[str, list[Load]] = {server.name: [] for server in self.servers}
        climbing = list(self.servers)
        for streams in ladder:
            for server in list(climbing):
                load = await self._attempt(server, self._streams(server, streams))
                if load:
                    loads[server.name].append(load)
                if drop_out and not (load and load.is_kept_up):
                    climbing.remove(server)
        return loads

    async def stream_costs(self, streams: int) -> dict[str, Load]:
        runs = await self._take_turns(lambda server: self._streams(server, streams), self.rounds)
        return {
            name: Load(
                streams,
                median(load.slowest_rate for load in loads),
                median(load.median_gap for load in loads),
                median(load.p95_gap for load in loads),
                _median_run([load.cpu for load in loads]),
            )
            for name, loads in runs.items()
        }

    async def request_costs(self) -> dict[str, dict[str, float]]:
        runs = await self._take_turns(
            lambda server: run_short_requests(server, _SHORT_REQUESTS), self.rounds
        )
        return {name: _median_run(each) for name, each in runs.items()}

    async def _streams(self, server: Server, streams: int) -> Load:
        load = await run_streams(server, self.workload, streams)
        report.print_load(server.name, load)
        return load

    async def _take_turns(
        self, run: Callable[[Server], Awaitable[_T]], rounds: int
    ) -> dict[str, list[_T]]:
        """Each server's results. One that fails in any round gets none."""
        results: dict[str, list[_T]] = {server.name: [] for server in self.servers}
        for _ in range(rounds):
            for server in [each for each in self.servers if each.name in results]:
                if (result := await self._attempt(server, run(server))) is None:
                    del results[server.name]
                else:
                    results[server.name].append(result)
        return results

    async def _attempt(self, server: Server, run: Awaitable[_T]) -> _T | None:
        try:
            return await run
        except WrongReply as error:
            print(f"  {server.name} failed: {error}")
            self.failures.append(server.name)
            return None


def _median_run(runs: list[dict[str, float]]) -> dict[str, float]:
    """The roles of the run with the median total, or the mean of two, so that they add up to it."""
    runs = sorted(runs, key=lambda cpu: sum(cpu.values()))
    low, high = runs[(len(runs) - 1) // 2], runs[len(runs) // 2]
    return {role: (low[role] + high[role]) / 2 for role in low}
