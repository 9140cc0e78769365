"""The errors that thinksplit raises on purpose. Anything else is a bug."""


class SetupError(ValueError):
    """An operator's mistake: a model, file, flag or machine that cannot work. One clear line."""


class RequestError(ValueError):
    """A request that cannot be served as it stands. The message names the field at fault."""

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class ContextLengthError(RequestError):
    """The prompt leaves no room for an answer."""


class UnavailableError(RuntimeError):
    """The server cannot take or finish a request now, though a retry may work."""


class GenerationError(RuntimeError):
    """A generation failed or was stopped before its end."""


class StoppedError(GenerationError):
    """A generation was ended early because nobody wants the rest of it."""
