"""The routes."""

import asyncio
import logging
import urllib.request
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from thinksplit.errors import GenerationError, RequestError, UnavailableError
from thinksplit.frontend.access import check_access
from thinksplit.frontend.apis.chat import ChatRequest
from thinksplit.frontend.apis.common import ApiRequest
from thinksplit.frontend.apis.completions import CompletionRequest
from thinksplit.frontend.apis.responses.request import ResponsesRequest
from thinksplit.frontend.body import parse_body, read_body
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.models import Models
from thinksplit.frontend.openapi import openapi_document
from thinksplit.frontend.run import Run
from thinksplit.frontend.run_response import IGNORED_FIELDS_HEADER, RunResponse, json_response
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.triton_client import Triton, TritonClient

log = logging.getLogger("thinksplit")

APIS: dict[str, type[ApiRequest]] = {
    "/v1/chat/completions": ChatRequest,
    "/v1/completions": CompletionRequest,
    "/v1/responses": ResponsesRequest,
}
_LARGE_BODY_BYTES = 2**15
_MANY_OBJECTS = 64
"""Some templates take seconds for a thousand short messages."""

Handler = Callable[[Request], Awaitable[ASGIApp]]


class Frontend:
    def __init__(self, settings: FrontendSettings, triton: Triton | None = None) -> None:
        self.triton = triton or TritonClient(settings.triton_url, settings.triton_key)
        self.models = Models(self.triton, settings.chat_template)
        self.is_draining = False
        self.runs: set[Run] = set()
        """Those whose choices have not all ended."""
        self._settings = settings

    def app(self) -> ASGIApp:
        route = self._route
        routes = [
            *(
                route("POST", path, "inference", partial(self._generate, shape))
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
        ]
        kinds = (HTTPException, HttpError, RequestError, UnavailableError, GenerationError)
        handlers: dict[Any, Any] = dict.fromkeys((*kinds, 500), refuse)
        app = Starlette(routes=routes, exception_handlers=handlers)
        return CORSMiddleware(
            app,
            self._settings.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[IGNORED_FIELDS_HEADER],
        )

    def end_runs(self, failure: str | None = None) -> None:
        self.is_draining = True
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

    async def _generate(self, shape: type[ApiRequest], request: Request) -> ASGIApp:
        settings = self._settings
        body = await read_body(request, settings.max_body_bytes)
        is_large = len(body) > _LARGE_BODY_BYTES or body.count(b"{") > _MANY_OBJECTS

        async def work(function: Callable[..., Any], *args: object) -> Any:
            """A large body is parsed and rendered aside, so that live streams keep flowing."""
            if is_large:
                return await asyncio.to_thread(function, *args)
            return function(*args)

        asked: ApiRequest = await work(parse_body, body, shape)
        model = self.models.find(asked.model)
        job = await work(asked.job, model.template, settings)
        self._refuse_if_draining()
        writer = asked.writer(asked.model or model.description.name, settings)
        run = Run(model.channel(self.triton), job, writer.id, settings.defaults)
        self.runs.add(run)
        run.start(on_end=self.runs.discard)
        return RunResponse(run, writer, job.stream, settings.keep_alive_seconds)

    async def _embeddings(self, _: Request) -> Response:
        raise RequestError("embeddings are not supported: thinksplit serves text generation only")

    async def _list_models(self, _: Request) -> Response:
        named = self.models.by_name()
        if not named and self.models.failure:
            raise UnavailableError(self.models.failure)
        cards = [model.card(name) for name, model in named.items()]
        return json_response({"object": "list", "data": cards})

    async def _get_model(self, request: Request) -> Response:
        name = request.path_params["name"]
        return json_response(self.models.find(name).card(name))

    async def _load(self, request: Request) -> Response:
        name = request.path_params["name"]
        return json_response((await self.models.load(name)).card(name))

    async def _unload(self, request: Request) -> Response:
        name = request.path_params["name"]
        await self.models.unload(name)
        return json_response({"status": "success", "model": name})

    async def _ready(self, _: Request) -> Response:
        self._refuse_if_draining()
        if self.models.failure:
            raise UnavailableError(self.models.failure)
        return json_response({"status": "ready"})

    async def _live(self, _: Request) -> Response:
        return json_response({"status": "live"})

    async def _metrics(self, _: Request) -> Response:
        text = await asyncio.to_thread(_fetch, f"http://{self._settings.metrics_url}/metrics")
        return Response(text, media_type="text/plain; version=0.0.4")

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
    if error.status == 503:
        headers["retry-after"] = "1"
    if request.method == "POST" and error.status != 499:
        # Without the message, which may quote the request.
        log.info("request path=%r status=%d code=%s", request.url.path, error.status, error.code)
    return json_response(error.body(), error.status, **headers)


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
