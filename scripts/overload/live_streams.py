"""Long streams that run beside a load, and what became of them."""

import asyncio
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import httptools

from scripts.benchmark_server.replies import Answer, WrongReply, read_reply
from scripts.benchmark_server.wire import LAST_CHUNK, Connection, Trace, chat_request

STREAMS = 64
LEAD_SECONDS = 2
"""The time that the streams get to start."""

_REQUEST = chat_request(max_tokens=100_000)
_END = b"data: [DONE]\n\n" + LAST_CHUNK


class Stream(NamedTuple):
    times: list[float]
    """When each chunk came. There are none if the stream was refused, failed or said wrong text."""
    is_whole: bool

    def spans(self, start: float, end: float) -> bool:
        return bool(self.times) and self.times[0] < start and end < self.times[-1]


class LiveStreams:
    """They start at once, and only store what comes, so that reading it delays no measure."""

    def __init__(self, port: int) -> None:
        self._connections: list[Connection] = []
        self._tasks = [asyncio.create_task(self._stream(port)) for _ in range(STREAMS)]

    async def end(self, whole: Answer, patience: float) -> list[Stream]:
        """Leaves the streams that have not ended after this many seconds."""
        await asyncio.wait(self._tasks, timeout=patience)
        for connection in self._connections:
            connection.close()
        return [read_stream(trace, whole) for trace in await asyncio.gather(*self._tasks)]

    async def _stream(self, port: int) -> Trace:
        try:
            connection = await asyncio.wait_for(Connection.open(port), LEAD_SECONDS)
            self._connections.append(connection)
            return await connection.send(_REQUEST)
        except (OSError, asyncio.TimeoutError):
            return Trace(0)


def read_stream(trace: Trace, whole: Answer) -> Stream:
    try:
        answer, times, _ = read_reply(trace)
    except (WrongReply, httptools.HttpParserError):
        return Stream([], False)
    is_right = all(map(str.startswith, whole[:2], answer[:2]))
    has_ended = b"".join(trace.reads[-len(_END) :]).endswith(_END)
    return Stream(times if is_right else [], answer == whole and has_ended)


def gaps_between(streams: Sequence[Stream], start: float, end: float) -> list[float]:
    """A gap that only reaches into the period counts too, so that no stall at its edge is lost."""
    pairs = (pair for stream in streams for pair in pairwise(stream.times))
    return [later - earlier for earlier, later in pairs if later > start and earlier < end]
