"""The id by which a request is found again: in its response, in the log and in a recording."""

import re
import uuid
from collections.abc import Iterable

from starlette.types import Scope

REQUEST_ID_HEADER = "x-request-id"
MAX_REQUEST_ID_BYTES = 256

_NAME = REQUEST_ID_HEADER.encode()
_IN_HEAD = re.compile(rb"\n%b:(.*)" % _NAME, re.IGNORECASE)
_CONTROL_BYTES = bytes([*range(0x20), 0x7F])
_SCOPE_KEY = "thinksplit.request_id"


def _callers_id(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    """The first `X-Request-Id` among ASGI's headers, fit to be sent back. Empty without one."""
    for name, value in headers:
        if name == _NAME:
            return _fit(value)
    return b""


def callers_id_in_head(head: bytes) -> bytes:
    """The caller's id, if any, for a request that has not been parsed."""
    found = _IN_HEAD.search(head)
    return _fit(found[1]) if found else b""


def _fit(value: bytes) -> bytes:
    return value.translate(None, _CONTROL_BYTES).strip()[:MAX_REQUEST_ID_BYTES].rstrip()


def request_id(scope: Scope, response_id: str = "") -> bytes:
    """The first call settles it: the caller's id, or else the response's, or else a new one."""
    if _SCOPE_KEY not in scope:
        own = response_id or f"req-{uuid.uuid4().hex}"
        scope[_SCOPE_KEY] = _callers_id(scope["headers"]) or own.encode()
    settled: bytes = scope[_SCOPE_KEY]
    return settled


def request_id_text(scope: Scope, response_id: str = "") -> str:
    return request_id(scope, response_id).decode(errors="replace")
