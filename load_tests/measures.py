"""Turns each reply into locust's rows, of requests and of their timings, and into the summary."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from locust.env import Environment

from load_tests.checks import check
from load_tests.reply import Reply
from load_tests.script import Script
from load_tests.summary import FIRST_ANSWER, FIRST_TOKEN, GAP, SPEED, Summary
from load_tests.traffic import Ask

summary = Summary()


@contextmanager
def measured(
    environment: Environment, way: str, ask: Ask, reply: Reply, script: Script | None
) -> Iterator[None]:
    """Around the exchange that fills `reply`. Any error in it, or a wrong split, is a failure."""
    failure = None
    try:
        yield
        seconds = time.perf_counter() - reply.sent_at
        check(ask, reply, script)
    except Exception as error:
        seconds, failure = time.perf_counter() - reply.sent_at, error
    texts = [reply.reasoning, reply.content, *(call.arguments for call in reply.calls)]
    environment.events.request.fire(
        request_type=way,
        name=ask.kind,
        response_time=seconds * 1000,
        response_length=len("".join(texts).encode(errors="replace")),
        exception=failure,
    )
    tokens = reply.output_tokens or 0
    if failure or not ask.stream:
        summary.add(way, tokens, repr(failure) if failure else None, [])
        return
    timings = list(_timings(reply))
    for name, milliseconds in timings:
        # Not as events, which would count as requests in the totals and the charts.
        environment.stats.get(name, f"{way} streams").log(milliseconds, 0)
    speed = [(SPEED, tokens / seconds)] if tokens else []
    summary.add(way, tokens, None, timings + speed)


def _timings(reply: Reply) -> Iterator[tuple[str, float]]:
    if reply.chunk_times:
        yield FIRST_TOKEN, reply.chunk_times[0] * 1000
    if reply.first_answer_seconds is not None and not reply.is_raw:
        yield FIRST_ANSWER, reply.first_answer_seconds * 1000
    for gap in reply.gaps:
        yield GAP, gap * 1000
