"""Hands each request either to our routes or to NVIDIA's, by the model that it names."""

import json
import re
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from thinksplit.frontend.access import check_access
from thinksplit.frontend.apis.routes import APIS
from thinksplit.frontend.app import Frontend, refuse
from thinksplit.frontend.body import read_body
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.run_response import json_response
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.traffic import Traffic

_SHARED_APIS = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings")
_ONLY_OURS = (*(path for path in APIS if path not in _SHARED_APIS), "/health", "/health/live")
_OPEN_PAGES = ("/docs", "/redoc", "/openapi.json")
_GROUPS = {"/v1/models": "model-repository", "/metrics": "metrics", "/health": "health"}
_MODEL_PATH = re.compile(r"/v1/models/(.+?)(/load|/unload)?")


class _Addressed(msgspec.Struct):
    model: str = ""


@dataclass
class Others:
    """What we know of the models that NVIDIA's code serves."""

    live_requests: int = 0


class Switch:
    """ASGI middleware. `app` is NVIDIA's router."""

    def __init__(
        self, app: ASGIApp, frontend: Frontend, settings: FrontendSettings, others: Others
    ) -> None:
        self._router = app
        self._others = others
        self._ours = frontend.router()
        self._counted = Traffic(self._serve, frontend.counts)
        self._frontend = frontend
        self._models = frontend.models
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._counted if scope["type"] == "http" else self._router
        await app(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._check_access(request)
            app = await self._choose(request)
        except HttpError as error:
            app = await refuse(request, error)
        await app(scope, receive, send)

    async def _theirs(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._others.live_requests += 1
        try:
            await self._router(scope, receive, send)
        finally:
            self._others.live_requests -= 1

    def _check_access(self, request: Request) -> None:
        """NVIDIA's check knows neither our paths nor our key. An unknown path is inference."""
        path = request.scope["path"]
        if path not in _OPEN_PAGES:
            groups = (group for start, group in _GROUPS.items() if path.startswith(start))
            check_access(self._settings, next(groups, "inference"), request.headers)

    async def _choose(self, request: Request) -> ASGIApp:
        method, path = request.method, request.scope["path"]
        if method == "POST" and path in (*_SHARED_APIS, *APIS):
            body = await read_body(request, self._settings.max_body_bytes, self._frontend.door)
            return _with_body(self._server_of(_model_named_in(body), path), body)
        if method == "GET" and path == "/v1/models":
            return await self._list_models(request)
        if method == "GET" and path == "/metrics":
            return await self._list_metrics(request)
        if found := _MODEL_PATH.fullmatch(path):
            if self._models.is_ours(found[1]):
                return self._ours
            if method == "POST" and found[2] == "/load":
                # Whose a model is shows only once it is loaded, and the next request may name it.
                response = await self._ask_theirs(request)
                await self._models.refresh()
                return response
        if path == "/health/ready" and (self._frontend.is_draining or self._models.failure):
            return self._ours
        return self._ours if path.rstrip("/") in _ONLY_OURS else self._theirs

    def _server_of(self, name: str, path: str) -> ASGIApp:
        if self._models.is_ours(name):
            return self._ours
        if path in _SHARED_APIS:
            return self._theirs
        # Our routes would take `ensemble` for our only model, though here it may be another's name.
        if name:
            message = f"Unknown model: {name[:200]}. {path} serves only thinksplit's models."
            raise HttpError(404, message, code="model_not_found")
        return self._ours

    async def _list_models(self, request: Request) -> Response:
        response = await self._ask_theirs(request)
        if response.status_code != 200:
            return response
        listing = msgspec.json.decode(response.body)
        theirs = [card for card in listing["data"] if not self._models.is_ours(card["id"])]
        return json_response(listing | {"data": self._models.cards() + theirs})

    async def _list_metrics(self, request: Request) -> Response:
        response = await self._ask_theirs(request)
        if response.status_code != 200:
            return response
        text = bytes(response.body) + self._frontend.counts.as_metric()
        return Response(text, media_type=response.headers["content-type"])

    async def _ask_theirs(self, request: Request) -> Response:
        """NVIDIA's whole answer, held back from the client."""
        messages: list[Message] = []

        async def keep(message: Message) -> None:
            messages.append(message)

        await self._theirs(request.scope, request.receive, keep)
        start, *parts = messages
        response = Response(b"".join(part.get("body", b"") for part in parts), start["status"])
        response.raw_headers = start["headers"]
        return response


def _model_named_in(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Addressed).model  # This builds no other field.
    except (ValueError, RecursionError):
        pass
    # NVIDIA's parser takes more, such as a byte order mark, and would serve ours without the split.
    try:
        fields: Any = json.loads(body)
        return str(fields["model"])
    except (ValueError, RecursionError, LookupError, TypeError):
        return ""


def _with_body(app: ASGIApp, body: bytes) -> ASGIApp:
    """The app, given once more the body that was read. A disconnect still reaches it."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def call(scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await app(scope, receive_again, send)

    return call
