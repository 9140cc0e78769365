"""Reading a request's body, within limits that bound its cost."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request

from thinksplit.errors import RequestError
from thinksplit.frontend.errors import HttpError
from thinksplit.protocol.json_input import parse_json_object

MAX_PUNCTUATION = 1_000_000
_PUNCTUATION = [sign.encode() for sign in ",{[<｜"] + [
    escape % ord(bracket) for bracket in "[<｜" for escape in (rb"\u%04x", rb"\u%04X")
]

Body = TypeVar("Body", bound=BaseModel)


async def read_body(request: Request, limit: int) -> bytes:
    message = f"Request content size exceeds the maximum allowed input size of {limit} bytes."
    too_large = HttpError(413, f"{message} See --http-max-input-size.", code="content_too_large")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            if len(body) > limit:
                raise too_large
    except ClientDisconnect:
        raise HttpError(499, "the client has disconnected") from None
    return bytes(body)


def parse_body(body: bytes, shape: type[Body]) -> Body:
    # Tiny values take up to fifty times their size once parsed, and so does each bracket in a
    # string that could begin a control token. Only a prompt of about a million tokens has so many.
    if len(body) > MAX_PUNCTUATION and sum(map(body.count, _PUNCTUATION)) > MAX_PUNCTUATION:
        raise RequestError(f"the body has more than {MAX_PUNCTUATION} commas and brackets")
    try:
        return shape.model_validate(parse_json_object(body, "the body"))
    except ValidationError as error:
        # Of a union's branches, the one that got furthest is the one that was meant.
        fault = max(error.errors(), key=lambda e: (e["type"] == "value_error", len(e["loc"])))
        if isinstance(cause := fault.get("ctx", {}).get("error"), RequestError):
            raise cause from None
        param = ".".join(str(part) for part in fault["loc"] if not _is_type_name(part))
        message = fault["msg"].removeprefix("Value error, ")
        raise HttpError(400, f"{param}: {message}".lstrip(": "), param=param or None) from None


def _is_type_name(part: int | str) -> bool:
    """pydantic writes the branch of a union into an error's location."""
    return isinstance(part, str) and ("[" in part or part[:1].isupper() or part in ("str", "bool"))
