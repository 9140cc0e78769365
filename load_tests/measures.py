"""Turns each reply into locust's rows: the request itself, and its timings as rows of their own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from locust.env import Environment

from load_tests.checks import check
from load_tests.reply import Reply
from load_tests.script import Script
from load_tests.traffic import Ask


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
    tokens = reply.output_tokens or 0
    environment.events.request.fire(
        request_type=way,
        name=ask.kind,
        response_time=seconds * 1000,
        response_length=tokens,
        exception=failure,
    )
    if failure or not ask.stream:
        return
    for name, value in _timings(reply, seconds):
        # Not as events, which would count as requests in the totals and the charts.
        environment.stats.get(name, f"{way} streams").log(value, 0)


def _timings(reply: Reply, seconds: float) -> Iterator[tuple[str, float]]:
    if reply.chunk_times:
        yield "time to first token (ms)", reply.chunk_times[0] * 1000
    if reply.first_answer_seconds is not None and not reply.is_raw:
        yield "time to first answer token (ms)", reply.first_answer_seconds * 1000
    for gap in reply.gaps:
        yield "gap between chunks (ms)", gap * 1000
    if reply.output_tokens:
        yield "tokens a second, waiting included", reply.output_tokens / seconds
