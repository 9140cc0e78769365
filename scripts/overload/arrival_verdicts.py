"""Holds what the long conversations' arrival showed against its targets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from scripts.overload.checks import Check, counted, milliseconds
from scripts.overload.live_streams import STREAMS, Stream, gaps_between
from scripts.overload.probes import Probe, describe_worst, faults_of

CONVERSATIONS = 24
PROMPT_TOKENS = 117_000

_TOLERANCE = 0.02
_MOST_SLOWDOWN = 3


class Arrival(NamedTuple):
    started_at: float
    ended_at: float
    answers: list[Probe]
    prompt_tokens: list[int]
    """By the usage of each right reply."""


class ArrivalRun(NamedTuple):
    alone: tuple[float, float]
    """The period in which the streams had the server to themselves."""
    arrival: Arrival
    streams: list[Stream]
    probes: dict[str, list[Probe]]


def judge_arrival(run: ArrivalRun) -> Iterator[Check]:
    yield from _judge_conversations(run.arrival)
    yield from _judge_streams(run)
    for name, probes in run.probes.items():
        yield Check(f"{name} meanwhile", describe_worst(probes))


def _judge_conversations(arrival: Arrival) -> Iterator[Check]:
    right = sum(not each.fault for each in arrival.answers)
    outcomes = counted({"right 200s": right, **faults_of(arrival.answers)})
    result = f"{outcomes} in {arrival.ended_at - arrival.started_at:.1f} s"
    yield Check("responses", result, f"{CONVERSATIONS} right 200s", right == CONVERSATIONS)
    tokens = arrival.prompt_tokens
    yield Check(
        "prompt tokens",
        f"{min(tokens):,} to {max(tokens):,}" if tokens else "unknown",
        f"{PROMPT_TOKENS:,} within {_TOLERANCE:.0%}",
        bool(tokens) and all(abs(each / PROMPT_TOKENS - 1) <= _TOLERANCE for each in tokens),
    )


def _judge_streams(run: ArrivalRun) -> Iterator[Check]:
    # A stream that stops has no more gaps, and would flatter the rest.
    live = sum(each.spans(run.alone[0], run.arrival.ended_at) for each in run.streams)
    yield Check(
        "streams live throughout, with right text", str(live), str(STREAMS), live == STREAMS
    )
    alone = gaps_between(run.streams, *run.alone)
    beside = gaps_between(run.streams, run.arrival.started_at, run.arrival.ended_at)
    name, target = "p95 gap between chunks", f"at most {_MOST_SLOWDOWN} times"
    if not (alone and beside):
        yield Check(name, "no chunks", target, False)
        return
    p95_alone, p95 = (float(np.percentile(gaps, 95)) for gaps in (alone, beside))
    result = f"{p95 / p95_alone:.2f} times the {milliseconds(p95_alone)} alone"
    yield Check(name, result, target, p95 <= _MOST_SLOWDOWN * p95_alone)
    yield Check("longest gap", f"{milliseconds(max(beside))} ({milliseconds(max(alone))} alone)")
