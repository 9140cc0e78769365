"""Keep-alive connections that all send one request, one at a time each.

They share the cores with the server, so a request costs no task, future or timer.
"""

import asyncio
import re
import time
from collections import deque
from typing import cast

from scripts.benchmark_server.wire import LAST_CHUNK, chat_request
from scripts.benchmark_server.workload import SHORT_TOKENS
from scripts.overload.short_replies import QuickCheck
from scripts.overload.tally import Tally

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")
_RETRY_AFTER = re.compile(rb"\r\nretry-after: *\d")
_MOST_OPENING = 256
_SAMPLE_SECONDS = 0.25
_MOST_SAMPLES = 400


class Pool:
    def __init__(self, port: int, choices: int, most_connections: int) -> None:
        self.tally = Tally()
        self.request = chat_request(max_tokens=SHORT_TOKENS, n=choices)
        self.connections: set[_Connection] = set()
        self.idle: deque[_Connection] = deque()
        """They take turns, so that none rests until the server's keep-alive runs out."""
        self.known_refusal = b""
        """The latest proper 503. Most are the same to the byte, and need no parsing."""
        self.resends = False
        """Whether each response is followed by a request at once, as in a closed loop."""
        self.is_server_gone = False
        self._port = port
        self._most_connections = most_connections
        self._opening: set[asyncio.Task[None]] = set()
        self._quick_check = QuickCheck(choices)
        self._next_sample_at = 0.0

    @property
    def busy(self) -> int:
        return len(self.connections) - len(self.idle)

    def send(self, count: int) -> None:
        """Sends as many of these requests as there are idle connections."""
        for _ in range(min(count, len(self.idle))):
            self.idle.popleft().send()

    def open(self, count: int) -> None:
        """Sees to it that this many connections are on their way, as far as the bounds allow."""
        room = self._most_connections - len(self.connections)
        for _ in range(min(count, room, _MOST_OPENING) - len(self._opening)):
            task = asyncio.create_task(self._connect())
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    def close(self) -> None:
        if self.busy:
            self.tally.broken["never answered in full"] += self.busy
        for task in self._opening:
            task.cancel()
        for connection in list(self.connections):
            connection.close()

    def count(self, head: bytes, response: bytes, seconds: float) -> None:
        status = head[9:12].decode(errors="replace")
        if status == "200":
            self._count_reply(response)
        elif status != "503":
            self.tally.wrong[f"with status {status}"] += 1
        elif not _RETRY_AFTER.search(head):
            self.tally.wrong["503s without Retry-After"] += 1
        else:
            self.tally.refusals[int(seconds * 1000)] += 1
            if not _announces_close(head):
                self.known_refusal = response

    def _count_reply(self, response: bytes) -> None:
        if not self._quick_check.passes(response):
            self.tally.wrong["200s not whole and right"] += 1
            return
        self.tally.served += 1
        now = time.monotonic()
        if now >= self._next_sample_at and len(self.tally.samples) < _MOST_SAMPLES:
            self._next_sample_at = now + _SAMPLE_SECONDS
            self.tally.samples.append(response)

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.create_connection(lambda: _Connection(self), "127.0.0.1", self._port)
        except OSError as error:
            self.tally.broken[f"not opened ({type(error).__name__})"] += 1
            self.is_server_gone |= isinstance(error, ConnectionRefusedError)


class _Connection(asyncio.Protocol):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._sent_at = 0.0
        self._response = bytearray()
        self._head = b""
        self._size: int | None = None
        """Of the whole response, unless its body is chunked."""

    def send(self) -> None:
        self._pool.tally.sent += 1
        self._sent_at = time.monotonic()
        self._transport.write(self._pool.request)

    def close(self) -> None:
        self._pool.connections.discard(self)
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._pool.tally.connections += 1
        self._pool.connections.add(self)
        self._pool.idle.append(self)

    def data_received(self, data: bytes) -> None:
        pool = self._pool
        if not self._sent_at:
            pool.tally.wrong["sent without a request"] += 1
            pool.idle.remove(self)
            self.close()
        elif data == pool.known_refusal and not self._response:
            pool.tally.refusals[int((time.monotonic() - self._sent_at) * 1000)] += 1
            self._go_on()
        else:
            self._response += data
            if self._is_complete():
                self._end_response()

    def connection_lost(self, exc: Exception | None) -> None:
        pool = self._pool
        if self in pool.connections:
            pool.connections.remove(self)
            pool.tally.broken["lost in a request" if self._sent_at else "lost while idle"] += 1
            if not self._sent_at:
                pool.idle.remove(self)

    def _is_complete(self) -> bool:
        if not self._head:
            end = self._response.find(b"\r\n\r\n")
            if end < 0:
                return False
            self._head = bytes(self._response[:end]).lower()
            length = _LENGTH.search(self._head)
            self._size = end + 4 + int(length[1]) if length else None
        if self._size is None:
            return self._response.endswith(LAST_CHUNK)
        return len(self._response) >= self._size

    def _end_response(self) -> None:
        head, self._head = self._head, b""
        self._pool.count(head, bytes(self._response), time.monotonic() - self._sent_at)
        self._response.clear()
        if _announces_close(head):
            self.close()
        else:
            self._go_on()

    def _go_on(self) -> None:
        if self._pool.resends:
            self.send()
        else:
            self._sent_at = 0.0
            self._pool.idle.append(self)


def _announces_close(head: bytes) -> bool:
    return b"\r\nconnection: close" in head
