"""Sends a run to its HTTP client, and stops it when the client leaves."""

import asyncio
from dataclasses import dataclass

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from thinksplit.errors import GenerationError
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.job import Writer
from thinksplit.frontend.run import Run

IGNORED_FIELDS_HEADER = "x-thinksplit-ignored-fields"

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx would hold the chunks back.
]


def json_response(value: object, status: int = 200, **headers: str) -> Response:
    named = {name.replace("_", "-"): text for name, text in headers.items()}
    return Response(msgspec.json.encode(value), status, named, "application/json")


@dataclass
class Answer:
    """An ASGI response. Nothing is sent before Triton admits the run, so a refusal has a status."""

    run: Run
    writer: Writer
    is_streamed: bool
    keep_alive_seconds: float

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._watch_client(receive))
        try:
            await self.run.answered()
            if self.is_streamed:
                await self._stream(send)
            else:
                by_choice = dict(await self.run.updates())
                whole = self.writer.whole([by_choice[choice] for choice in sorted(by_choice)])
                await json_response(whole, 200, **self._headers())(scope, receive, send)
        finally:
            watcher.cancel()
            self.run.abort(GenerationError("the response has ended"))

    def _headers(self) -> dict[str, str]:
        headers = {"x-request-id": self.writer.id}
        if self.run.ignored_fields:
            headers[IGNORED_FIELDS_HEADER] = ", ".join(sorted(self.run.ignored_fields))
        return headers

    async def _watch_client(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        self.run.abort(HttpError(499, "the client has disconnected"))

    async def _stream(self, send: Send) -> None:
        own = [(name.encode(), text.encode()) for name, text in self._headers().items()]
        headers = [*_STREAM_HEADERS, *own]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        run, write = self.run, self.writer.write
        ticker = asyncio.create_task(self._keep_alive())
        body = self.writer.begin()
        try:
            while not run.is_over:
                if body:
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                body = b""
                updates = await run.updates()
                body = b"".join([write(*each) for each in updates]) if updates else b": alive\n\n"
            body += self.writer.end()
        except Exception as error:
            body += self.writer.fail(error)
        finally:
            ticker.cancel()
        await send({"type": "http.response.body", "body": body})

    async def _keep_alive(self) -> None:
        """Proxies drop silent connections, and hidden or queued work can be silent for minutes."""
        while True:
            await asyncio.sleep(self.keep_alive_seconds)
            self.run.nudge()
