"""What every HTTP response gets: its request's id, and a count by route and status."""

import mmap
import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thinksplit.frontend.apis.routes import APIS
from thinksplit.frontend.request_id import REQUEST_ID_HEADER, request_id

DROPPED_WITH = "thinksplit.dropped_with"
"""In the scope of a request whose connection has answered it and closed: the status it sent."""
METRIC = "thinksplit_http_responses_total"

_ROUTES = (*APIS, "/v1/models", "other")
_STATUSES = 600
_USUAL_STATUSES = (200, 400, 500, 503)
"""These are listed from the start, since Prometheus sees no increase in a series' first value."""


def route_of(method: str, path: str) -> str | None:
    """The label of a request's route, or None for health checks, scrapes and the page's files."""
    if path in APIS:
        return None if method == "OPTIONS" else path
    if method == "POST" or path.startswith("/v1/"):
        return "/v1/models" if path.startswith("/v1/models") else "other"
    return None


class CountsFile(NamedTuple):
    """A file in memory, which a frontend's worker processes inherit."""

    descriptor: int
    workers: int

    @classmethod
    def create(cls, workers: int) -> "CountsFile":
        descriptor = os.memfd_create("thinksplit-counts")
        os.ftruncate(descriptor, _table_bytes(workers))
        return cls(descriptor, workers)


class ResponseCounts:
    """Each worker adds to a table of its own, so none needs a lock. A scrape sums all tables."""

    def __init__(self, file: CountsFile | None = None, worker: int = 0) -> None:
        workers = file.workers if file else 1
        memory = mmap.mmap(file.descriptor if file else -1, _table_bytes(workers))
        self._tables = np.frombuffer(memory, np.int64).reshape(workers, len(_ROUTES), _STATUSES)
        self._own = dict(zip(_ROUTES, self._tables[worker], strict=True))

    def add(self, method: str, path: str, status: int) -> None:
        if route := route_of(method, path):
            self._own[route][status] += 1

    def as_metric(self) -> bytes:
        """In Prometheus's text format."""
        lines = [f"# HELP {METRIC} HTTP responses, by route and status", f"# TYPE {METRIC} counter"]
        for route, counts in zip(_ROUTES, self._tables.sum(axis=0), strict=True):
            for status in sorted({*_USUAL_STATUSES, *np.flatnonzero(counts).tolist()}):
                lines.append(f'{METRIC}{{route="{route}",status="{status}"}} {counts[status]}')
        return "\n".join([*lines, ""]).encode()


def _table_bytes(workers: int) -> int:
    return workers * len(_ROUTES) * _STATUSES * np.dtype(np.int64).itemsize


@dataclass
class Traffic:
    """ASGI middleware."""

    app: ASGIApp
    counts: ResponseCounts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                mark = (REQUEST_ID_HEADER.encode(), request_id(scope))
                message = {**message, "headers": [*message.get("headers", ()), mark]}
                status = scope.get(DROPPED_WITH, message["status"])
                self.counts.add(scope["method"], scope["path"], status)
            await send(message)

        await self.app(scope, receive, send_marked)
