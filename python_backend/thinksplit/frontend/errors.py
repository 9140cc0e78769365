"""Errors in OpenAI's shape, and in Anthropic's."""

from typing import Any

from thinksplit.errors import ContextLengthError, GenerationError, RequestError, UnavailableError

ANTHROPIC_PATH = "/v1/messages"

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    500: "api_error",
    503: "overloaded_error",
}


class HttpError(Exception):
    def __init__(
        self, status: int, message: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    @classmethod
    def of(cls, error: Exception) -> "HttpError":
        match error:
            case HttpError():
                return error
            case ContextLengthError():
                return cls(400, str(error), code="context_length_exceeded")
            case RequestError():
                return cls(400, str(error), param=error.param)
            case UnavailableError():
                return cls(503, str(error), code="unavailable")
            case GenerationError():
                return cls(500, str(error), code="generation_failed")
            case _:
                return cls(500, f"internal error: {type(error).__name__}")

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    def anthropic_body(self) -> dict[str, Any]:
        kind = _ANTHROPIC_TYPES.get(self.status, "invalid_request_error")
        # On these words, Claude Code compacts its conversation and tries again.
        start = "prompt is too long: " if self.code == "context_length_exceeded" else ""
        return {"type": "error", "error": {"type": kind, "message": f"{start}{self}"}}

    def body_for(self, path: str) -> dict[str, Any]:
        return self.anthropic_body() if path.startswith(ANTHROPIC_PATH) else self.body()

    def headers(self) -> dict[str, str]:
        return {"retry-after": "1"} if self.status == 503 else {}


class Overloaded(HttpError):
    """A refusal at the door, which logs these by their number and not one by one."""

    def __init__(self, message: str) -> None:
        super().__init__(503, message, code="unavailable")
