"""Reasoning in `encrypted_content` or a `signature`, for clients that hand back nothing else of it.

It is only encoded: a client may ask for the text, and may send any reasoning that it likes.
"""

import base64

from thinksplit.errors import RequestError

_PREFIX = "thinksplit.1."


def pack(reasoning: str) -> str:
    return _PREFIX + base64.b64encode(reasoning.encode()).decode()


def unpack(packed: str, place: str) -> str:
    """Nothing, for another provider's."""
    if not packed.startswith(_PREFIX):
        return ""
    try:
        return base64.b64decode(packed.removeprefix(_PREFIX), validate=True).decode()
    except ValueError:
        raise RequestError(f"{place} is damaged") from None
