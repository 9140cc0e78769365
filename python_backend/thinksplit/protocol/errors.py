"""How an error crosses a process: as data inside a message, or as text in Triton's own error."""

import re
from typing import Literal

import msgspec

from thinksplit.errors import (
    ContextLengthError,
    GenerationError,
    RequestError,
    StoppedError,
    UnavailableError,
)

Kind = Literal[
    "context_length_exceeded", "invalid_request", "unavailable", "stopped", "generation_failed"
]

STOPPED = "the request was stopped by its cancel_key"

# A subclass stands before its base, since the first match decides.
_CLASSES: dict[Kind, type[Exception]] = {
    "context_length_exceeded": ContextLengthError,
    "invalid_request": RequestError,
    "unavailable": UnavailableError,
    "stopped": StoppedError,
    "generation_failed": GenerationError,
}
_KINDS = {f"[{kind}] ": kind for kind in _CLASSES}
_KIND_IN_TEXT = re.compile("|".join(map(re.escape, _KINDS)))

EXPECTED_ERRORS = tuple(_CLASSES.values())
"""Any other exception is a bug, and deserves a traceback in the log."""

UNPACKABLE_ERRORS = (TypeError, ValueError, OverflowError)
"""What msgspec raises for a foreign type, a lone surrogate and a huge integer."""


class Failure(msgspec.Struct, frozen=True, array_like=True):
    kind: Kind
    message: str
    param: str | None = None
    """The request's field at fault, if it is one field."""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        param = error.param if isinstance(error, RequestError) else None
        # A file's name can hold a lone surrogate, which no message could carry.
        message = str(error).encode(errors="backslashreplace").decode()
        for kind, error_class in _CLASSES.items():
            if isinstance(error, error_class):
                return cls(kind, message, param)
        return cls("generation_failed", f"{type(error).__name__}: {message}")

    @classmethod
    def from_text(cls, text: str) -> "Failure":
        """Reads what `text` wrote. Any other text is Triton's own: a model is not there."""
        if found := _KIND_IN_TEXT.search(text):
            return cls(_KINDS[found[0]], text[found.end() :])
        return cls("unavailable", f"Triton: {text}")

    def text(self) -> str:
        """For Triton's own clients, whose streamed responses carry no status code."""
        kind = "generation_failed" if self.kind == "stopped" else self.kind
        return f"[{kind}] {self.message}"

    def exception(self) -> Exception:
        error = _CLASSES[self.kind](self.message)
        if isinstance(error, RequestError):
            error.param = self.param
        return error
