"""HTTP connections: a limit on their number, deadlines for their requests, and cheap refusals."""

import asyncio
import logging
import re
import resource
from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus
from typing import Any

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from thinksplit.frontend.body_stream import TRANSPORT_EXTENSION
from thinksplit.frontend.counted_log import CountedLog
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.request_id import REQUEST_ID_HEADER, callers_id_in_head, request_id
from thinksplit.frontend.traffic import DROPPED_WITH, ResponseCounts

log = logging.getLogger("thinksplit")

IDLE_SECONDS = 75
"""Longer than a proxy's, so that it never reuses a closing socket."""
REQUEST_SECONDS = 30
"""For a request's head, and then for each `_BODY_STRIDE_BYTES` of its body."""
MAX_HEAD_BYTES = 2**16
_BODY_STRIDE_BYTES = 2**15
_OWN_FILES = 192
"""The listeners, gRPC and the pipes, and connections that were just accepted or are closing."""
_SPARE_CONNECTIONS = 128
"""No generation may take these, so a health check or a refusal always finds a place."""

_PLAIN_HEADERS = (
    rb"(?:(?!content-length|transfer-encoding|expect|origin|connection:.*close)[\w-]+:.*\r\n)*"
)
_PLAIN_POST = re.compile(
    rb"POST (\S+) HTTP/1\.1\r\n%bcontent-length: (\d{1,9})\r\n%b\r\n" % ((_PLAIN_HEADERS,) * 2),
    re.IGNORECASE,
)
"""A head whose answer needs nothing of its headers. A browser's would need those of CORS."""

Objection = Callable[[bytes], str | None]
"""Takes the target of a POST, and says why it is refused unread, if it is."""


class Connections:
    """A worker's open connections. When there are too many, the one that idled longest goes."""

    def __init__(self, limit: int | None = None, counts: ResponseCounts | None = None) -> None:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.limit = limit or max(files - _OWN_FILES, files // 2)
        self.max_requests = max(self.limit - _SPARE_CONNECTIONS, self.limit // 2)
        self.waiting: dict[Connection, None] = {}
        """Those on which it is the client's turn, with the longest silent first."""
        self.log = CountedLog()
        self.counts = counts or ResponseCounts()
        self._open: set[Connection] = set()
        self._is_ticking = False

    def add(self, connection: "Connection") -> None:
        if len(self._open) >= self.limit and self.waiting:
            message = f"the server has open files for only {self.limit} connections"
            next(iter(self.waiting)).drop(503, "unavailable", message)
        self._open.add(connection)
        self.waiting[connection] = None
        if not self._is_ticking:
            self._tick()

    def remove(self, connection: "Connection") -> None:
        self._open.discard(connection)
        self.waiting.pop(connection, None)

    def wait_for(self, connection: "Connection") -> None:
        self.waiting.pop(connection, None)
        if connection in self._open:
            self.waiting[connection] = None

    def _tick(self) -> None:
        """Time is counted in ticks, so that a pause of this process is held against nobody."""
        self._is_ticking = bool(self._open)
        if self._open:
            asyncio.get_running_loop().call_later(1, self._tick)
        for connection in list(self.waiting):
            connection.count_second()


class Connection(HttpToolsProtocol):
    """uvicorn's protocol waits for a request for ever, and loses a body after `Upgrade`."""

    def __init__(self, connections: Connections, **of_uvicorn: Any) -> None:
        super().__init__(**of_uvicorn)
        self._all = connections
        self._is_new = True
        self._is_mid_request = False
        self._offers_upgrade = False
        self._waited_seconds = 0
        self._stride_bytes = 0
        self._bytes_without_body = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._all.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._bytes_without_body += len(data)
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError as error:
            log.debug("a request could not be read", exc_info=error)
            self.drop(400, "invalid_http", "the request is not valid HTTP/1.1")
        if self._bytes_without_body > MAX_HEAD_BYTES and self._is_mid_request:
            self._drop_for_long_head()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_new = self._offers_upgrade = False
        self._is_mid_request, self._waited_seconds = True, 0

    def on_headers_complete(self) -> None:
        may_be_long = self._bytes_without_body > MAX_HEAD_BYTES  # The read may hold a body too.
        if may_be_long and sum(len(b"".join(each)) for each in self.headers) > MAX_HEAD_BYTES:
            self._drop_for_long_head()
            raise httptools.HttpParserError("the connection is closed")
        self._waited_seconds = self._stride_bytes = self._bytes_without_body = 0
        if self.parser.should_upgrade() and self.parser.get_method() != b"CONNECT":
            self._offers_upgrade = True
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_without_body = 0
        self._stride_bytes += len(body)
        if self._stride_bytes >= _BODY_STRIDE_BYTES:
            self._waited_seconds = self._stride_bytes = 0
            if self in self._all.waiting:
                self._all.wait_for(self)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._offers_upgrade:
            return
        self._is_mid_request = False
        self._waited_seconds = self._bytes_without_body = 0
        if self._owes_response:
            self._all.waiting.pop(self, None)
            super().on_message_complete()
        else:
            self._all.wait_for(self)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if not self.pipeline and (self.cycle.response_complete or self.cycle.more_body):
            self._all.wait_for(self)

    def count_second(self) -> None:
        self._waited_seconds += 1
        if self._is_mid_request and self._waited_seconds > REQUEST_SECONDS:
            message = f"the request has stalled for {REQUEST_SECONDS} seconds before its end"
            self.drop(408, "request_timeout", message)
        elif self._waited_seconds > IDLE_SECONDS:
            self._close()

    def drop(self, status: int, code: str, message: str) -> None:
        """Closes the connection, after saying why if that cannot be taken for another response."""
        if self.transport.is_closing():
            return self._close()
        self._all.log.note(f"closed a connection: {message}")
        cycle = self.cycle
        has_no_response = cycle is None or cycle.scope is not self.scope
        is_unanswered = has_no_response or not cycle.response_started
        is_next = not self.pipeline and not (has_no_response and self._owes_response)
        if self._is_new or (self._is_mid_request and is_unanswered and is_next):
            scope: Any = self.scope if self._is_mid_request else {"headers": []}
            scope[DROPPED_WITH] = status
            refusal = error_bytes(status, code, message, is_last=True)
            self.transport.write(_with_request_id(refusal, request_id(scope)))
        return self._close()

    @property
    def _owes_response(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _drop_for_long_head(self) -> None:
        self.drop(431, "headers_too_large", f"the headers are over {MAX_HEAD_BYTES} bytes")

    def _close(self) -> None:
        self._all.remove(self)
        if self._owes_response:  # The application must not write before it has heard of the end.
            self.cycle.disconnected = True
        self.transport.close()

    def _parse(self, data: bytes) -> bytes:
        """Returns what has to be parsed next.

        Java's client and `curl --http2` offer HTTP/2 with each request, and the parser then stops
        at the end of the head. So the request is read once more without that offer.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if not self._offers_upgrade:
                raise httptools.HttpParserError("the server is no proxy") from None
            method, version = self.parser.get_method(), self.parser.get_http_version().encode()
            lines = [b"%b %b HTTP/%b" % (method, self.url, version)]
            lines += [b"%b: %b" % each for each in self.headers if each[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            return b"\r\n".join([*lines, b"", data[upgrade.args[0] :]])
        return b""


class FrontendConnection(Connection):
    """For a server that has only our routes, and no middleware that would hold a response back."""

    def __init__(self, connections: Connections, objection: Objection, **of_uvicorn: Any) -> None:
        super().__init__(connections, **of_uvicorn)
        self._objection = objection

    def on_message_begin(self) -> None:
        super().on_message_begin()
        # ASGI's `send` alone takes a task for each stream, so a stream gets to see its connection.
        self.scope["extensions"] = {TRANSPORT_EXTENSION: {"transport": self.transport}}

    def data_received(self, data: bytes) -> None:
        """A refusal through the application costs a fifth of a served request, and this far less.

        At ten times the load that can be served, that decides whether anything is served.
        """
        head = self._whole_request(data)
        if head and (objection := self._objection(path := head[1].partition(b"?")[0])):
            self._unset_keepalive_if_required()
            self._is_new, self._waited_seconds = False, 0
            self._all.wait_for(self)
            refusal = error_bytes(503, "unavailable", objection, path.decode(), is_last=False)
            self.transport.write(_with_request_id(refusal, callers_id_in_head(head[0])))
            self._all.counts.add("POST", path.decode(), 503)
        else:
            super().data_received(data)

    def _whole_request(self, data: bytes) -> re.Match[bytes] | None:
        """Only a read that is exactly one request can be answered without the parser."""
        if self._is_mid_request or self._owes_response or self.flow.write_paused:
            return None
        head = _PLAIN_POST.match(data)
        return head if head and head.end() + int(head[2]) == len(data) else None


def _with_request_id(response: bytes, value: bytes) -> bytes:
    if not value:
        return response
    line = b"\r\n%b: %b\r\n" % (REQUEST_ID_HEADER.encode(), value)
    return response.replace(b"\r\n", line, 1)


@lru_cache(maxsize=16)
def error_bytes(status: int, code: str, message: str, path: str = "", *, is_last: bool) -> bytes:
    error = HttpError(status, message, code=code)
    body = msgspec.json.encode(error.body_for(path))
    headers = {"content-type": "application/json", "content-length": len(body)} | error.headers()
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    if is_last:
        lines.append("connection: close")
    return "\r\n".join([*lines, "", ""]).encode() + body
