"""Single requests, each on a new connection, that show what a newcomer meets."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from scripts.benchmark_server.replies import WrongReply
from scripts.benchmark_server.wire import chat_request, send_alone
from scripts.benchmark_server.workload import SHORT_TOKENS
from scripts.overload.checks import counted, milliseconds
from scripts.overload.short_replies import check_short_reply, whole_body

_PATIENCE_SECONDS = 10


class Question(NamedTuple):
    request: bytes
    check: Callable[[bytes], object]
    """Raises `WrongReply` for a response that is not the right one."""


class Probe(NamedTuple):
    started_at: float
    seconds: float
    fault: str | None = None


def page(path: str) -> Question:
    request = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    return Question(request.encode(), whole_body)


def short_reply(prompt: str = "Hello") -> Question:
    return Question(chat_request(prompt, max_tokens=SHORT_TOKENS), check_short_reply)


async def ask(port: int, question: Question, patience: float = _PATIENCE_SECONDS) -> Probe:
    started_at, fault = time.monotonic(), None
    try:
        trace = await asyncio.wait_for(send_alone(port, question.request), patience)
        question.check(b"".join(trace.reads))
    except asyncio.TimeoutError:
        fault = f"unanswered after {patience:g} s"
    except OSError:
        fault = "without a connection"
    except WrongReply as error:
        fault = str(error)
    return Probe(started_at, time.monotonic() - started_at, fault)


async def poll(
    port: int, question: Question, interval: float, until: "asyncio.Future[object]"
) -> list[Probe]:
    """Asks at once and then at each interval, without waiting for the answers before."""
    asked = []
    while not (asked and until.done()):
        asked.append(asyncio.create_task(ask(port, question)))
        await asyncio.wait([until], timeout=interval)
    return await asyncio.gather(*asked)


def faults_of(probes: Sequence[Probe]) -> Counter[str]:
    return Counter(each.fault for each in probes if each.fault)


def describe_worst(probes: Sequence[Probe]) -> str:
    worst = f"worst of {len(probes):,}: {milliseconds(max(each.seconds for each in probes))}"
    return "; ".join(filter(None, [worst, counted(faults_of(probes))]))
