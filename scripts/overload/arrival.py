"""The case of long conversations that arrive at once beside live streams."""

import asyncio
import time
from collections.abc import Iterator

from scripts.benchmark_server.replies import WrongReply
from scripts.overload.arrival_verdicts import (
    CONVERSATIONS,
    PROMPT_TOKENS,
    Arrival,
    ArrivalRun,
    judge_arrival,
)
from scripts.overload.checks import Check
from scripts.overload.conversations import conversation_requests
from scripts.overload.live_streams import LEAD_SECONDS, LiveStreams
from scripts.overload.probes import Question, ask, page, poll, short_reply
from scripts.overload.recording import model_folder
from scripts.overload.short_replies import check_short_reply
from scripts.overload.stage import Options, Stage, judge_server, run_timed, start_stage
from thinksplit.checkpoint import Checkpoint

_ALONE_SECONDS = 5
_PATIENCE_SECONDS = 90
_TAIL_SECONDS = 1
_PROBE_INTERVAL = 0.5
_QUESTIONS = {
    "a tiny request": short_reply(),
    "a prompt of 20 kB": short_reply("Is it high tide now?" * 1000),
    "/metrics": page("/metrics"),
}


def arrival(options: Options) -> Iterator[Check]:
    tokenizer = Checkpoint.open(model_folder()).tokenizer
    requests = conversation_requests(tokenizer, CONVERSATIONS, PROMPT_TOKENS)
    alone_seconds = min(_ALONE_SECONDS, options.seconds)
    stream_seconds = LEAD_SECONDS + alone_seconds + _PATIENCE_SECONDS + 2 * _TAIL_SECONDS
    with start_stage(options, stream_seconds) as stage:
        yield from judge_arrival(run_timed(_measure, stage, requests, alone_seconds))
        yield from judge_server(stage.server.process.poll(), stage.server.log)


async def _measure(stage: Stage, requests: list[bytes], alone_seconds: float) -> ArrivalRun:
    streams = LiveStreams(stage.port)
    await asyncio.sleep(LEAD_SECONDS)
    alone_from = time.monotonic()
    await asyncio.sleep(alone_seconds)
    alone_until = time.monotonic()
    sending = stage.aside(_send_at_once, stage.port, requests)
    probes = await asyncio.gather(
        *(poll(stage.port, each, _PROBE_INTERVAL, until=sending) for each in _QUESTIONS.values())
    )
    return ArrivalRun(
        alone=(alone_from, alone_until),
        arrival=await sending,
        streams=await streams.end(stage.whole, _TAIL_SECONDS),
        probes=dict(zip(_QUESTIONS, probes, strict=True)),
    )


async def _send_at_once(port: int, requests: list[bytes]) -> Arrival:
    prompt_tokens = []

    def check(response: bytes) -> None:
        tokens = check_short_reply(response)
        if tokens is None:
            raise WrongReply("without usage")
        prompt_tokens.append(tokens)

    started_at = time.monotonic()
    asked = (ask(port, Question(request, check), _PATIENCE_SECONDS) for request in requests)
    answers = await asyncio.gather(*asked)
    return Arrival(started_at, time.monotonic(), answers, prompt_tokens)
