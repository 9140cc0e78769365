"""The page at `/`. It is static files, which call the API as any other client does."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # Even if a model's text ever became markup, it could neither run nor reach another host.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def page_routes() -> list[Route]:
    """They need no key, since the page has to load before it can ask for one."""
    return [_route_for(file) for file in sorted(_FOLDER.iterdir()) if file.suffix in _TYPES]


def _route_for(file: Path) -> Route:
    content = file.read_bytes()

    async def endpoint(_: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=_TYPES[file.suffix])

    return Route("/" if file.name == "index.html" else f"/page/{file.name}", endpoint)
