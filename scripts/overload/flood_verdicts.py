"""Holds what a flood showed against its targets."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from scripts.benchmark_server.replies import WrongReply
from scripts.overload.checks import Check, counted, milliseconds
from scripts.overload.generator import Load
from scripts.overload.live_streams import STREAMS, Stream
from scripts.overload.probes import Probe, describe_worst
from scripts.overload.short_replies import check_short_reply
from scripts.overload.tally import Tally

OVERLOAD = 10
RECOVERY_SECONDS = 2

_LEAST_OVERLOAD = 9.5
_LEAST_SERVED = 0.7
_HEALTH_SECONDS = 1
_NORMAL_SLOWDOWN = 3


class FloodRun(NamedTuple):
    choices: int
    steps: dict[int, Load]
    """The closed loops, by their number of clients."""
    load: Load
    most_connections: int
    starts_at: float
    ends_at: float
    streams: list[Stream]
    health: list[Probe]
    idle_median: float
    recovery: list[Probe]
    """Short requests from the flood's end on, in the order of their sending."""


def judge_flood(run: FloodRun) -> Iterator[Check]:
    yield from _judge_rates(run)
    yield from _judge_responses(run.load.tally, run.choices)
    whole = sum(each.is_whole and each.spans(run.starts_at, run.ends_at) for each in run.streams)
    yield Check(
        "streams live throughout that ended whole", str(whole), str(STREAMS), whole == STREAMS
    )
    yield Check(
        "/health/ready",
        describe_worst(run.health),
        f"always 200 within {_HEALTH_SECONDS} s",
        all(not each.fault and each.seconds <= _HEALTH_SECONDS for each in run.health),
    )
    yield _judge_recovery(run)


def _judge_rates(run: FloodRun) -> Iterator[Check]:
    peak, load = max(run.steps.values(), key=lambda step: step.served_rate), run.load
    rates = (f"{step.served_rate:,.0f}/s at {clients:,}" for clients, step in run.steps.items())
    yield Check("200s in a closed loop, by clients", ", ".join(rates))
    yield Check("CPU at the peak", str(peak.cpu))
    yield Check("CPU in the flood", str(load.cpu))
    bound = f"at most {run.most_connections:,} at once"
    yield Check("connections opened", f"{load.tally.connections:,} ({bound})")
    offered, served = load.offered_rate / peak.served_rate, load.served_rate / peak.served_rate
    yield Check(
        "rate offered",
        f"{offered:.2f} times the peak ({load.offered_rate:,.0f}/s)",
        f"at least {_LEAST_OVERLOAD} times",
        offered >= _LEAST_OVERLOAD,
    )
    yield Check(
        "rate served",
        f"{served:.1%} of the peak ({load.served_rate:,.1f}/s)",
        f"at least {_LEAST_SERVED:.0%}",
        served >= _LEAST_SERVED,
    )


def _judge_responses(tally: Tally, choices: int) -> Iterator[Check]:
    yield Check(
        "responses",
        counted({"200s": tally.served, "503s": tally.refusals.total(), **tally.wrong}),
        "only right 200s, and 503s with Retry-After",
        not tally.wrong,
    )
    yield Check("broken connections", counted(tally.broken) or "0", "0", not tally.broken)
    verdicts: Counter[str] = Counter()
    for response in tally.samples:
        try:
            check_short_reply(response, choices)
            verdicts["right"] += 1
        except WrongReply as error:
            verdicts[str(error)] += 1
    yield Check(
        "200s read in full", counted(verdicts) or "none", "all right", set(verdicts) == {"right"}
    )
    p95 = tally.refusal_p95()
    yield Check("p95 time of a 503", "no 503" if p95 is None else milliseconds(p95))


def _judge_recovery(run: FloodRun) -> Check:
    """Service is normal from the first probe after which none fails or is slow."""
    limit = _NORMAL_SLOWDOWN * run.idle_median
    name = (
        f"each request served in {_NORMAL_SLOWDOWN} times the idle {milliseconds(run.idle_median)}"
    )
    target = f"within {RECOVERY_SECONDS} s of the end"
    normal = list(
        takewhile(lambda each: not each.fault and each.seconds <= limit, reversed(run.recovery))
    )
    if not normal:
        watched = run.recovery[-1].started_at - run.ends_at
        return Check(name, f"not after {watched:.1f} s", target, False)
    delay = max(0, normal[-1].started_at - run.ends_at)
    return Check(name, f"after {delay:.2f} s", target, delay <= RECOVERY_SECONDS)
