"""Sends a run to its HTTP client, and stops it when the client leaves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from thinksplit.errors import GenerationError
from thinksplit.frontend.body_stream import BodyStream
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.job import Writer
from thinksplit.frontend.run import Run
from thinksplit.protocol.errors import EXPECTED_ERRORS
from thinksplit.protocol.messages import Update

log = logging.getLogger("thinksplit")

IGNORED_FIELDS_HEADER = "x-thinksplit-ignored-fields"
UNENFORCED_HEADER = "x-thinksplit-unenforced"
MAX_BACKLOG_BYTES = 4 * 2**20
"""How far a streaming client may fall behind."""

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx would hold the chunks back.
]


def json_response(value: object, status: int = 200, **headers: str) -> Response:
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    return Response(msgspec.json.encode(value), status, named, "application/json")


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


@dataclass
class RunResponse:
    """An ASGI response. Nothing is sent before Triton admits the run, so a refusal has a status."""

    run: Run
    writer: Writer
    is_streamed: bool
    keep_alive_seconds: float
    before_end: Callable[[], Awaitable[None]] | None = None
    """Runs once the writer has all, and before the client has the last of it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._watch_client(receive))
        try:
            if self.is_streamed:
                await self._stream(scope, send)
            else:
                await self.run.ended()
                by_choice = dict(self.run.backlog)
                whole = self.writer.whole([by_choice[choice] for choice in sorted(by_choice)])
                if self.before_end:
                    await self.before_end()
                await json_response(whole, 200, **self._headers())(scope, receive, send)
        finally:
            watcher.cancel()
            self.run.abort(GenerationError("the response has ended"))

    def _headers(self) -> dict[str, str]:
        headers = {}
        if self.run.ignored_fields:
            headers[IGNORED_FIELDS_HEADER] = ", ".join(sorted(self.run.ignored_fields))
        if self.run.unenforced:
            headers[UNENFORCED_HEADER] = self.run.unenforced
        return headers

    async def _watch_client(self, receive: Receive) -> None:
        await wait_for_disconnect(receive)
        self.run.abort(HttpError(499, "the client has disconnected"))

    async def _stream(self, scope: Scope, send: Send) -> None:
        await self.run.admitted()
        own = [(name.encode(), text.encode()) for name, text in self._headers().items()]
        headers = [*_STREAM_HEADERS, *own]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        body, writer = BodyStream(scope, send), self.writer

        def write(choice: int, update: Update) -> None:
            if body.write(writer.write(choice, update)) > MAX_BACKLOG_BYTES:
                self.run.abort(GenerationError("the client reads the stream too slowly"))

        ticker = asyncio.create_task(self._keep_alive(body))
        try:
            body.write(writer.begin(self.run.input_tokens))
            self.run.pass_to(write)
            await self.run.ended()
            last = writer.end()
        except Exception as error:
            if not isinstance(error, (HttpError, *EXPECTED_ERRORS)):
                log.exception("a stream could not be written")
            self.run.abort(error)
            last = writer.fail(error)
        finally:
            ticker.cancel()
        if self.before_end:
            await self.before_end()
        await body.close(last)

    async def _keep_alive(self, body: BodyStream) -> None:
        """Proxies drop silent connections, and hidden or queued work can be silent for minutes."""
        try:
            while True:
                await asyncio.sleep(self.keep_alive_seconds)
                body.write(self.writer.keep_alive)
        except Exception as error:
            self.run.abort(error)
