"""The limits on load that a frontend's door and the steps behind it both hold."""

LARGE_REQUEST_SIZE = 8192
"""A request with more characters travels alone and is tokenized aside, to hold no other up."""


def has_room_to_wait(size: int, waiting: int, limit: int) -> bool:
    """A request that is over the limit by itself gets in when nothing else waits."""
    return not size or not waiting or waiting + size <= limit


def too_many_streams(limit: int) -> str:
    return f"the server is at its limit of {limit} live requests"


def too_much_waiting(limit: int) -> str:
    return f"the server is at its limit of {limit} bytes of prompts that wait to be tokenized"
