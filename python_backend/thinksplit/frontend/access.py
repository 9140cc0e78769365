"""Who may use which routes: API keys, and the stock frontend's restricted groups."""

from hmac import compare_digest

from starlette.datastructures import Headers

from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.settings import FrontendSettings


def check_access(settings: FrontendSettings, group: str, headers: Headers) -> None:
    # Probes and scrapers have no API key. `--openai-restricted-api` can close their routes too.
    needs_key = settings.api_keys and group not in ("health", "metrics")
    if needs_key and not api_key_in(headers, settings):
        message = "Missing or wrong API key. Send it as 'Authorization: Bearer KEY' or 'x-api-key'."
        raise HttpError(401, message, code="invalid_api_key")
    if group in settings.restricted:
        header, value = settings.restricted[group]
        if not _is_same(headers.get(header.lower(), ""), value):
            message = f"This API is restricted, expecting header '{header}' with valid value"
            raise HttpError(401, message, code="unauthorized_access")


def api_key_in(headers: Headers, settings: FrontendSettings) -> str:
    """The request's valid key, or "". To a server that has no keys, any is valid."""
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    for key in (bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key")):
        if key and (not settings.api_keys or any(_is_same(key, it) for it in settings.api_keys)):
            return key
    return ""


def _is_same(given: str, expected: str) -> bool:
    return compare_digest(given.encode("latin-1"), expected.encode())
