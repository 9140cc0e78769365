"""What every writer needs to end a stream that has failed, even by the writer's own fault."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from thinksplit.frontend.errors import HttpError

log = logging.getLogger("thinksplit")


def take_lines(lines: list[bytes]) -> bytes:
    """A writer keeps such a list, so that `fail` delivers the start of a `write` that raised."""
    taken = b"".join(lines)
    lines.clear()
    return taken


def writable_error(error: Exception) -> HttpError:
    """A message may quote half of a surrogate pair, which UTF-8 cannot hold."""
    cause = HttpError.of(error)
    message = str(cause).encode(errors="backslashreplace").decode()
    return HttpError(cause.status, message, code=cause.code, param=cause.param)


@contextmanager
def if_possible(what: str) -> Iterator[None]:
    """What a writer holds may be the very thing that broke it, and the error must still go out."""
    try:
        yield
    except Exception:
        log.exception("%s of a failed stream could not be written", what)
