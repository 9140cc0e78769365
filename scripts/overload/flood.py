"""The case of ten times the load that can be served."""

import asyncio
import statistics
import time
from collections.abc import Iterator

from scripts.overload.checks import Check, counted
from scripts.overload.flood_verdicts import OVERLOAD, RECOVERY_SECONDS, FloodRun, judge_flood
from scripts.overload.generator import PATIENCE_SECONDS, Load, Target, closed_loop, open_loop
from scripts.overload.live_streams import LEAD_SECONDS, LiveStreams
from scripts.overload.probes import Probe, faults_of, page, poll, short_reply
from scripts.overload.stage import Options, Stage, judge_server, run_timed, start_stage

_LIVE_CHOICES = (256, 512, 1024, 1920)
"""The steps of the search for the peak. The last is one large request below the default limit."""
_STEP_SECONDS = 5
_PROBE_INTERVAL = 0.1
_IDLE_SECONDS = 2
_WATCHED_SECONDS = RECOVERY_SECONDS + 3
_STREAM_TAIL_SECONDS = 1


def flood(options: Options, choices: int) -> Iterator[Check]:
    with start_stage(options, LEAD_SECONDS + options.seconds + _STREAM_TAIL_SECONDS) as stage:
        yield from run_timed(_measure, stage, options, choices)
        yield from judge_server(stage.server.process.poll(), stage.server.log)


async def _measure(stage: Stage, options: Options, choices: int) -> list[Check]:
    idle = await _probe_for(stage.port, _IDLE_SECONDS)
    if faults := faults_of(idle):
        return [Check("requests to the idle server", counted(faults), "all served", False)]
    idle_median = statistics.median(each.seconds for each in idle)

    target = Target(stage.port, stage.server.process.pid, choices)
    steps: dict[int, Load] = {}
    for clients in (live // choices for live in _LIVE_CHOICES):
        step = await stage.aside(closed_loop, target, clients, min(_STEP_SECONDS, options.seconds))
        faults = step.tally.wrong + step.tally.broken
        if faults or not step.served_rate:
            result = counted(faults) or "none served"
            return [Check(f"closed loop of {clients:,} clients", result, "served", False)]
        steps[clients] = step
    rate = OVERLOAD * max(step.served_rate for step in steps.values())

    streams = LiveStreams(stage.port)
    starts_at = time.monotonic() + LEAD_SECONDS
    ends_at = starts_at + options.seconds
    flooding = stage.aside(open_loop, target, rate, starts_at, ends_at, options.most_connections)
    recovering = asyncio.create_task(_probe_for(stage.port, _WATCHED_SECONDS, ends_at))
    both = asyncio.gather(flooding, recovering)
    health = await poll(stage.port, page("/health/ready"), _PROBE_INTERVAL, until=both)
    load, recovery = await both
    run = FloodRun(
        choices=choices,
        steps=steps,
        load=load,
        most_connections=options.most_connections,
        starts_at=starts_at,
        ends_at=ends_at,
        streams=await streams.end(stage.whole, PATIENCE_SECONDS),
        health=health,
        idle_median=idle_median,
        recovery=recovery,
    )
    return list(judge_flood(run))


async def _probe_for(port: int, seconds: float, starts_at: float = 0) -> list[Probe]:
    await asyncio.sleep(max(0, starts_at - time.monotonic()))
    timer = asyncio.create_task(asyncio.sleep(seconds))
    return await poll(port, short_reply(), _PROBE_INTERVAL, until=timer)
