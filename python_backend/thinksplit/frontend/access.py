"""Who may use which routes: API keys, and the stock frontend's restricted groups."""

from hmac import compare_digest

from starlette.datastructures import Headers

from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.settings import FrontendSettings


def check_access(settings: FrontendSettings, group: str, headers: Headers) -> None:
    # Probes and scrapers have no API key. `--openai-restricted-api` can close their routes too.
    if settings.api_keys and group not in ("health", "metrics"):
        scheme, _, key = headers.get("authorization", "").partition(" ")
        given = key.strip() if scheme.lower() == "bearer" else ""
        if not any(_is_same(given, each) for each in settings.api_keys):
            message = "Missing or wrong API key. Send it as 'Authorization: Bearer KEY'."
            raise HttpError(401, message, code="invalid_api_key")
    if group in settings.restricted:
        header, value = settings.restricted[group]
        if not _is_same(headers.get(header.lower(), ""), value):
            message = f"This API is restricted, expecting header '{header}' with valid value"
            raise HttpError(401, message, code="unauthorized_access")


def _is_same(given: str, expected: str) -> bool:
    return compare_digest(given.encode("latin-1"), expected.encode())
