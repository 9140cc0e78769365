"""Reasoning in `encrypted_content`, for clients that hand back nothing else of it.

It is only encoded: the same item shows the text, and a client may send any reasoning it likes.
"""

import base64

from thinksplit.errors import RequestError

_PREFIX = "thinksplit.1."


def pack(reasoning: str) -> str:
    return _PREFIX + base64.b64encode(reasoning.encode()).decode()


def unpack(packed: str) -> str:
    """Nothing, for another provider's."""
    if not packed.startswith(_PREFIX):
        return ""
    try:
        return base64.b64decode(packed.removeprefix(_PREFIX), validate=True).decode()
    except ValueError:
        raise RequestError("input: the encrypted_content of a reasoning item is damaged") from None
