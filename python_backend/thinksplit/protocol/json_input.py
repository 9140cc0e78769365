"""Reading JSON from a client, within limits that bound what it can cost later."""

from typing import Any, TypeVar

import msgspec

from thinksplit.encoding import without_lone_escapes
from thinksplit.errors import RequestError

MAX_CONFIG_BYTES = 8 * 2**20
MAX_NESTING = 128

Shape = TypeVar("Shape")


def check_nesting(value: object, what: str) -> None:
    """Refuse JSON so deep that a template or a grammar compiler would run out of stack."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return
    raise RequestError(f"{what} is nested more than {MAX_NESTING} levels deep")


def decode_json(data: bytes | str, what: str, shape: type[Shape]) -> Shape:
    """`shape` is a type that every JSON object fits."""
    try:
        try:
            return msgspec.json.decode(data, type=shape)
        except msgspec.DecodeError:
            mended = without_lone_escapes(data.encode() if isinstance(data, str) else data)
            return msgspec.json.decode(mended, type=shape)
    except RecursionError:
        raise RequestError(f"{what} is nested more than {MAX_NESTING} levels deep") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if str(error).startswith("Expected `object`"):
            raise RequestError(f"{what} must be a JSON object") from None
        raise RequestError(f"{what} is not valid JSON: {error}") from None


def parse_json_object(data: bytes | str, what: str) -> dict[str, Any]:
    value = decode_json(data, what, dict)
    check_nesting(value, what)
    return value
