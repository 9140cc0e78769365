"""An HTTP client that only stores bytes and times, since it shares the cores with the server."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from functools import cache
from typing import cast

LAST_CHUNK = b"\r\n0\r\n\r\n"


@dataclass
class Trace:
    """One response as the socket gave it: each read, and when it came."""

    started_at: float
    times: list[float] = field(default_factory=list)
    reads: list[bytes] = field(default_factory=list)


class Connection(asyncio.Protocol):
    """Carries streamed requests one after another."""

    def __init__(self) -> None:
        self._trace = Trace(0)
        self._ended = asyncio.Event()

    @classmethod
    async def open(cls, port: int) -> "Connection":
        _, connection = await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port)
        return connection

    async def send(self, request: bytes) -> Trace:
        if self._transport.is_closing():
            raise ConnectionError("the server closed a connection that it should keep alive")
        self._trace = Trace(time.monotonic())
        self._ended.clear()
        self._transport.write(request)
        await self._ended.wait()
        return self._trace

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        trace = self._trace
        trace.times.append(time.monotonic())
        # A refusal has no last chunk to wait for.
        is_refused = not trace.reads and not data.startswith(b"HTTP/1.1 200")
        trace.reads.append(data)
        if len(data) < len(LAST_CHUNK):
            data = b"".join(trace.reads[-len(LAST_CHUNK) :])
        if is_refused or data.endswith(LAST_CHUNK):
            self._ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended.set()


async def send_alone(port: int, request: bytes) -> Trace:
    """On a connection of its own. The wait for that connection counts as the server's time."""
    started_at = time.monotonic()
    connection = await Connection.open(port)
    try:
        trace = await connection.send(request)
    finally:
        connection.close()
    trace.started_at = started_at
    return trace


def chat_body(question: str = "Hello", **fields: object) -> bytes:
    return json.dumps({"messages": [{"role": "user", "content": question}], **fields}).encode()


@cache
def chat_request(question: str = "Hello", **fields: object) -> bytes:
    """Cached, since encoding a long prompt would delay the other clients' reads."""
    return post_chat(chat_body(question, stream=True, **fields))


def post_chat(body: bytes) -> bytes:
    head = (
        "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body
