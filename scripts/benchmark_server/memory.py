"""Watches our server's memory while a great many messages pass from the engine step."""

import asyncio
import time

from load_tests.memory import MIB, MemoryLog
from load_tests.replay_server import ReplayServer
from scripts.benchmark_server.replies import WrongReply, read_reply
from scripts.benchmark_server.server import Server, describe_ours
from scripts.benchmark_server.wire import chat_request, send_alone

_STREAMS = 4
_STREAM_TOKENS = 20_000
_SAMPLES = 10
_POLL_SECONDS = 0.5
_WARM_UP_SECONDS = 3


async def watch_memory(replay: ReplayServer, messages: int, seconds: float) -> None:
    """Prints a row at each tenth of the way to `messages` or `seconds`, whichever comes first."""
    server, log = describe_ours(replay), MemoryLog(replay.process.pid)
    server.check_loopback()
    clients = [asyncio.create_task(_stream_forever(server)) for _ in range(_STREAMS)]
    try:
        await _keep_streaming(clients, _WARM_UP_SECONDS)
        started_at, before = time.monotonic(), await _count_messages(replay)
        while len(log.samples) <= _SAMPLES:
            elapsed, passed = time.monotonic() - started_at, await _count_messages(replay) - before
            if max(passed / messages, elapsed / seconds) >= len(log.samples) / _SAMPLES:
                log.sample()
                if len(log.samples) == 1:
                    _print_heading(log)
                _print_row(f"{passed:,}", f"{elapsed:.0f}", log.samples[-1], log)
            await _keep_streaming(clients, _POLL_SECONDS)
    finally:
        for client in clients:
            client.cancel()
    _print_row("growth", "", log.growth(), log)


async def _stream_forever(server: Server) -> None:
    request = chat_request(model=server.model_name, max_tokens=_STREAM_TOKENS, ignore_eos=True)
    while True:
        ending = read_reply(await send_alone(server.port, request)).answer.finish_reason
        if ending != "length":
            raise WrongReply(f"a stream with ignore_eos ended with {ending!r}")


async def _keep_streaming(clients: list[asyncio.Task[None]], seconds: float) -> None:
    """Waits, and raises the error of any client that has failed."""
    failed, _ = await asyncio.wait(clients, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for client in failed:
        client.result()


async def _count_messages(replay: ReplayServer) -> int:
    """Each message of the engine step is a request to the postprocessing step."""
    name, label = "nv_inference_request_success", 'model="postprocessing"'
    return int(await asyncio.to_thread(replay.metric, name, label))


def _print_heading(log: MemoryLog) -> None:
    print("\nMiB of private resident memory, and of Triton's regions in /dev/shm")
    roles = (name.partition(" (")[0] for name in log.samples[0])
    print(f"  {'messages':>10}{'seconds':>9}" + "".join(f"{role:>16}" for role in roles))


def _print_row(messages: str, seconds: str, sizes: dict[str, int], log: MemoryLog) -> None:
    columns = "".join(f"{sizes.get(name, 0) / MIB:16.2f}" for name in log.samples[0])
    print(f"  {messages:>10}{seconds:>9}{columns}")
