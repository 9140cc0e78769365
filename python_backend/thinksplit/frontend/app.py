"""The routes."""

import asyncio
import json
import logging
import urllib.request
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive

from thinksplit.errors import GenerationError, RequestError, UnavailableError
from thinksplit.frontend.access import api_key_in, check_access
from thinksplit.frontend.apis.common import MAX_CHOICES, ApiRequest
from thinksplit.frontend.apis.responses.history import History
from thinksplit.frontend.apis.responses.request import ResponsesRequest, settings_for_client
from thinksplit.frontend.apis.responses.writer import ResponseWriter
from thinksplit.frontend.apis.routes import APIS
from thinksplit.frontend.body import discard_body, plain_json, read_address, read_body
from thinksplit.frontend.door import Door, Ticket
from thinksplit.frontend.errors import HttpError, Overloaded
from thinksplit.frontend.job import Job, TokenWriter, Writer
from thinksplit.frontend.models import Models, ServedModel
from thinksplit.frontend.openapi import openapi_document
from thinksplit.frontend.page import page_routes
from thinksplit.frontend.rendering import Rendered, Renderers, is_slow_to_render, render
from thinksplit.frontend.request_id import REQUEST_ID_HEADER, request_id_text
from thinksplit.frontend.run import Run, submissions_of
from thinksplit.frontend.run_response import (
    IGNORED_FIELDS_HEADER,
    UNENFORCED_HEADER,
    RunResponse,
    json_response,
    wait_for_disconnect,
)
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.starting import STILL_LOADING
from thinksplit.frontend.store import Store
from thinksplit.frontend.traffic import ResponseCounts, Traffic, route_of
from thinksplit.frontend.triton_client import Triton, TritonClient

log = logging.getLogger("thinksplit")

_API_PATHS = {path.encode() for path in APIS}
_MODEL_KEY = "thinksplit.model"
"""Where a request's scope has the name of its model, for the log line of a refusal."""
_LOGGED_CHARACTERS = 300

Handler = Callable[[Request], Awaitable[ASGIApp]]


class Frontend:
    def __init__(
        self,
        settings: FrontendSettings,
        triton: Triton | None = None,
        store: Store | None = None,
        counts: ResponseCounts | None = None,
    ) -> None:
        self.triton = triton or TritonClient(settings.triton_url, settings.triton_key)
        self.models = Models(self.triton, settings.chat_template, settings.lora_separator)
        self.store = store or Store(settings.store_bytes, settings.store_seconds)
        self.counts = counts or ResponseCounts()
        self.door = Door(settings.max_body_bytes)
        self.is_draining = False
        self.runs: set[Run] = set()
        """Those whose choices have not all ended."""
        self._settings = settings
        self._renderers = Renderers()

    def app(self) -> ASGIApp:
        return Traffic(self.router(), self.counts)

    def router(self) -> ASGIApp:
        """The app without request ids and counts, for a server that has further routes."""
        route = self._route
        routes = [
            *(
                route("POST", path, "inference", partial(self._answer, shape))
                for path, shape in APIS.items()
            ),
            route("POST", "/v1/embeddings", "inference", self._embeddings),
            route("GET", "/v1/models", "model-repository", self._list_models),
            route("POST", "/v1/models/{name:path}/load", "model-repository", self._load),
            route("POST", "/v1/models/{name:path}/unload", "model-repository", self._unload),
            route("GET", "/v1/models/{name:path}", "model-repository", self._get_model),
            route("GET", "/health", "health", self._ready),
            route("GET", "/health/ready", "health", self._ready),
            route("GET", "/health/live", "health", self._live),
            route("GET", "/metrics", "metrics", self._metrics),
            route("GET", "/openapi.json", "health", self._openapi),
            *(page_routes() if self._settings.serves_page else ()),
        ]
        kinds = (HTTPException, HttpError, RequestError, UnavailableError, GenerationError)
        handlers: dict[Any, Any] = dict.fromkeys((*kinds, 500), refuse)
        app = Starlette(routes=routes, exception_handlers=handlers)
        return CORSMiddleware(
            app,
            self._settings.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[REQUEST_ID_HEADER, IGNORED_FIELDS_HEADER, UNENFORCED_HEADER],
        )

    def objection_to(self, path: bytes) -> str | None:
        """Why a POST to this path is refused before anything else is read of it, if it is."""
        return self.door.announce(self.models.loaded) if path in _API_PATHS else None

    def end_runs(self, failure: str | None = None) -> None:
        self.is_draining = True
        self._renderers.close()
        for run in list(self.runs):
            run.abort(UnavailableError(failure or "the server is shutting down"))

    async def wait_until_idle(self) -> None:
        """Triton cannot stop while a request is unread, so give the last ones time to end."""
        for channel in self.models.channels:
            channel.close()
        for _ in range(40):
            if not (self.models.channels or self.models.is_refreshing):
                return
            await asyncio.sleep(0.05)

    def _route(self, method: str, path: str, group: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> ASGIApp:
            check_access(self._settings, group, request.headers)
            return await handler(request)

        return Route(path, endpoint, methods=[method])

    async def _answer(self, shape: type[ApiRequest], request: Request) -> ASGIApp:
        settings, body = self._settings, await self._read(request)
        name, choices = read_address(body)
        model, adapter = self.models.find_with_adapter(name)
        request.scope[_MODEL_KEY] = model.description.name
        history = None
        if shape is ResponsesRequest:
            history = History(self.store, settings, api_key_in(request.headers, settings))
            body = await history.complete(body)
            settings = settings_for_client(settings, model.description, request.headers)
        has_choices = "n" in shape.model_fields and 1 <= choices <= MAX_CHOICES
        ticket = self.door.enter(model, len(body), choices if has_choices else 1)
        try:
            job, writer = await self._render(shape, body, model, settings, request.receive)
            self._refuse_if_draining()
            if isinstance(writer, TokenWriter):
                answer = await self._tokenize(model, job, writer)
                ticket.release()
                return answer
            if adapter:
                job = replace(job, sampling=job.sampling | {"lora": adapter})
            request_id = request_id_text(request.scope, writer.id)
            response = self._start(model, job, writer, ticket, request_id)
        except BaseException:
            ticket.release()
            raise
        if history and isinstance(writer, ResponseWriter) and writer.is_stored:
            history.keep_input()
            response.before_end = partial(history.keep_output, writer.id, writer.output)
        return response

    async def _read(self, request: Request) -> bytes:
        limit = self._settings.max_body_bytes
        if objection := self.door.objection_to_any(self.models.loaded):
            await discard_body(request, request.stream(), limit)
            raise self.door.refusal(objection)
        body = await read_body(request, limit, self.door)
        return plain_json(body, request.headers.get("content-encoding", ""))

    def _start(
        self, model: ServedModel, job: Job, writer: Writer, ticket: Ticket, request_id: str
    ) -> RunResponse:
        """The ticket is released when the run ends."""
        ticket.hold_choices(job.choices)
        run = Run(model.channel(self.triton), job, request_id, self._settings.defaults, writer.id)
        for kind in job.left_out_tools:
            _log_left_out(kind[:100])

        def end(run: Run) -> None:
            self.runs.discard(run)
            ticket.release()

        self.runs.add(run)
        run.start(on_end=end, on_admission=ticket.end_waiting)
        return RunResponse(run, writer, job.stream, self._settings.keep_alive_seconds)

    async def _tokenize(self, model: ServedModel, job: Job, writer: TokenWriter) -> Response:
        (prompt,) = submissions_of(job, "", self._settings.defaults)
        tokens = await self.triton.tokenize(model.steps[0], writer.command, prompt)
        return json_response(writer.whole(tokens, model.description.context_length))

    async def _render(
        self,
        shape: type[ApiRequest],
        body: bytes,
        model: ServedModel,
        settings: FrontendSettings,
        receive: Receive,
    ) -> Rendered:
        if not is_slow_to_render(body):
            await self.door.wait_for_turn()
            return render(shape, body, model.template, model.description.name, settings)
        rendering = self._renderers.render(shape, body, model, settings)
        leaving = asyncio.create_task(wait_for_disconnect(receive))
        try:
            either: list[asyncio.Future[Any]] = [rendering, leaving]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not rendering.done():
                raise HttpError(499, "the client has disconnected")
            return rendering.result()
        finally:
            rendering.cancel()
            leaving.cancel()

    async def _embeddings(self, _: Request) -> Response:
        raise RequestError("embeddings are not supported: thinksplit serves text generation only")

    async def _list_models(self, _: Request) -> Response:
        cards = self.models.cards()
        if not cards and self.models.failure:
            raise UnavailableError(self.models.failure)
        return json_response({"object": "list", "data": cards})

    async def _get_model(self, request: Request) -> Response:
        name = request.path_params["name"]
        model, _ = self.models.find_with_adapter(name)
        return json_response(model.card(name))

    async def _load(self, request: Request) -> Response:
        name = request.path_params["name"]
        return json_response((await self.models.load(name)).card(name))

    async def _unload(self, request: Request) -> Response:
        name = request.path_params["name"]
        await self.models.unload(name, self._settings.drain_seconds)
        return json_response({"status": "success", "model": name})

    async def _ready(self, _: Request) -> Response:
        self._refuse_if_draining()
        if self.models.failure:
            raise UnavailableError(self.models.failure)
        return json_response({"status": "ready"})

    async def _live(self, _: Request) -> Response:
        return json_response({"status": "live"})

    async def _metrics(self, _: Request) -> Response:
        if self.models.failure == STILL_LOADING:  # Until then, Triton's port may be another's.
            raise UnavailableError(STILL_LOADING)
        text = await asyncio.to_thread(_fetch, f"http://{self._settings.metrics_url}/metrics")
        return Response(text + self.counts.as_metric(), media_type="text/plain; version=0.0.4")

    async def _openapi(self, _: Request) -> Response:
        return json_response(_openapi_document())

    def _refuse_if_draining(self) -> None:
        if self.is_draining:
            raise UnavailableError("the server is shutting down")


async def refuse(request: Request, cause: Exception) -> Response:
    if isinstance(cause, HTTPException):
        message = f"{cause.detail}: {request.method} {request.url.path}"
        error, headers = HttpError(cause.status_code, message), dict(cause.headers or {})
    else:
        error, headers = HttpError.of(cause), {}
    if "expect" in request.headers:  # Nobody can tell whether its client will still send the body.
        headers["connection"] = "close"
    is_traffic = route_of(request.method, request.scope["path"])
    # Overload and a load in progress have log lines of their own.
    is_known = isinstance(error, Overloaded) or str(error) == STILL_LOADING
    if is_traffic and error.status != 499 and not is_known:
        _log_refusal(request, error)
    body = error.body_for(request.url.path)
    return json_response(body, error.status, **headers, **error.headers())


def _log_refusal(request: Request, error: HttpError) -> None:
    fields = {
        "id": request_id_text(request.scope),
        "model": request.scope.get(_MODEL_KEY),
        "path": request.scope["path"],
        "status": error.status,
        "code": error.code,
        "field": error.param,
        "message": str(error),
    }
    # As JSON strings, a client's words can neither break the line nor drive a terminal.
    words = (
        f"{name}={json.dumps(value[:_LOGGED_CHARACTERS] if isinstance(value, str) else value)}"
        for name, value in fields.items()
        if value
    )
    log.info("refused %s", " ".join(words))


@lru_cache(maxsize=256)
def _log_left_out(kind: str) -> None:
    log.warning("a request offers the hosted tool %r, which is left out of its prompt", kind)


@cache
def _openapi_document() -> dict[str, Any]:
    return openapi_document(APIS)


def _fetch(url: str) -> bytes:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, None, 5
        ) as page:
            return bytes(page.read())
    except OSError as error:
        raise UnavailableError(f"no metrics at {url} (see --metrics-url): {error}") from None
