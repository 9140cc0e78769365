"""Writing a streamed response's body without waiting, so that one loop can serve every socket."""

import asyncio

from starlette.types import Scope, Send

TRANSPORT_EXTENSION = "thinksplit.transport"
_MAX_BUFFERED_BYTES = 2**16


class BodyStream:
    """For a response whose head has been sent, with no length, so that its body is chunked.

    Bytes go straight to the connection while that keeps up. Otherwise, and under a server that
    does not show its connections, they wait for ASGI's `send`.
    """

    def __init__(self, scope: Scope, send: Send) -> None:
        extension = scope.get("extensions", {}).get(TRANSPORT_EXTENSION, {})
        self._transport: asyncio.Transport | None = extension.get("transport")
        self._send = send
        self._backlog = bytearray()
        self._sending: asyncio.Task[None] | None = None

    def write(self, data: bytes) -> int:
        """Returns how many bytes wait for the client beyond the connection's own buffer."""
        transport = self._transport
        if transport and not self._sending:
            if not data or transport.is_closing():
                return 0
            if transport.get_write_buffer_size() < _MAX_BUFFERED_BYTES:
                transport.write(b"%x\r\n%b\r\n" % (len(data), data))
                return 0
        self._backlog += data
        self._sending = self._sending or asyncio.create_task(self._send_backlog())
        return len(self._backlog)

    async def close(self, last: bytes) -> None:
        if self._sending:
            await self._sending
        await self._send({"type": "http.response.body", "body": last})

    async def _send_backlog(self) -> None:
        while body := bytes(self._backlog):
            self._backlog.clear()
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
        self._sending = None
