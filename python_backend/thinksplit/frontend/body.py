"""Reading a request's body, within limits that bound its cost."""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

import msgspec
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request

from thinksplit.errors import RequestError
from thinksplit.frontend.door import Door
from thinksplit.frontend.errors import HttpError, Overloaded
from thinksplit.protocol.json_input import decode_json, parse_json_object

MAX_PUNCTUATION = 1_000_000
_PUNCTUATION = [sign.encode() for sign in ",{[<｜"] + [
    escape % ord(bracket) for bracket in "[<｜" for escape in (rb"\u%04x", rb"\u%04X")
]

Body = TypeVar("Body", bound=BaseModel)


class Address(NamedTuple):
    """What the door needs to know of a body."""

    model: str
    choices: int


class _AddressFields(msgspec.Struct):
    model: msgspec.Raw = msgspec.Raw(b"null")
    n: msgspec.Raw = msgspec.Raw(b"1")


async def read_body(request: Request, limit: int, door: Door) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large(limit)
    parts, size, stream = [], 0, request.stream()
    try:
        with door.upload() as grow_to:
            async for part in stream:
                parts.append(part)
                size += len(part)
                if size > limit:
                    raise too_large(limit)
                grow_to(size)
    except ClientDisconnect:
        raise HttpError(499, "the client has disconnected") from None
    except Overloaded:
        parts.clear()
        await discard_body(request, stream, limit - size)
        raise
    return b"".join(parts)


async def discard_body(request: Request, rest: AsyncIterator[bytes], limit: int) -> None:
    """Closing a connection with unread bytes resets it, and its client never sees the refusal."""
    closes = "close" in request.headers.get("connection", "").lower()
    if (closes or request.scope.get("http_version") == "1.0") and "expect" not in request.headers:
        with suppress(ClientDisconnect):
            async for part in rest:
                if (limit := limit - len(part)) < 0:
                    return


def plain_json(body: bytes, content_encoding: str) -> bytes:
    """Editors on Windows put a byte order mark before a file, and `curl -d @FILE` sends it."""
    if content_encoding.lower() in ("gzip", "deflate", "br", "zstd", "compress", "x-gzip"):
        message = f"Content-Encoding {content_encoding} is not supported: send the body as it is"
        raise HttpError(415, message, code="unsupported_content_encoding")
    if body.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise RequestError("the body is UTF-16, and JSON must be sent as UTF-8")
    return body.removeprefix(BOM_UTF8)


def read_address(body: bytes) -> Address:
    """It skips all else, a hundred times as fast as parsing. A bad `n` is the parser's to name."""
    fields = decode_json(body, "the body", _AddressFields)
    try:
        model = msgspec.json.decode(fields.model, type=str | None)
    except msgspec.ValidationError:
        raise RequestError("model: Input should be a valid string", param="model") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError(f"the body is not valid JSON: {error}") from None
    choices = 1
    with suppress(msgspec.DecodeError):
        choices = msgspec.json.decode(fields.n, type=int)
    return Address(model or "", choices)


def check_punctuation(body: bytes) -> None:
    # Tiny values take up to fifty times their size once parsed, and so does each bracket in a
    # string that could begin a control token. Only a prompt of about a million tokens has so many.
    if len(body) > MAX_PUNCTUATION and sum(map(body.count, _PUNCTUATION)) > MAX_PUNCTUATION:
        raise RequestError(f"the body has more than {MAX_PUNCTUATION} commas and brackets")


def parse_body(body: bytes, shape: type[Body], context: object = None) -> Body:
    check_punctuation(body)
    try:
        return shape.model_validate(parse_json_object(body, "the body"), context=context)
    except ValidationError as error:
        # Of a union's branches, the one that got furthest is the one that was meant.
        fault = max(error.errors(), key=lambda e: (e["type"] == "value_error", len(e["loc"])))
        if isinstance(cause := fault.get("ctx", {}).get("error"), RequestError):
            raise cause from None
        param = ".".join(str(part) for part in fault["loc"] if not _is_type_name(part))
        message = fault["msg"].removeprefix("Value error, ")
        raise RequestError(f"{param}: {message}".lstrip(": "), param=param or None) from None


def too_large(limit: int) -> HttpError:
    message = f"Request content size exceeds the maximum allowed input size of {limit} bytes."
    return HttpError(413, f"{message} See --http-max-input-size.", code="content_too_large")


def _is_type_name(part: int | str) -> bool:
    """pydantic writes the branch of a union into an error's location."""
    return isinstance(part, str) and ("[" in part or part[:1].isupper() or part in ("str", "bool"))
