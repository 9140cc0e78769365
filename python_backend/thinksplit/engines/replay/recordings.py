"""Replay files: one recorded generation a line, as JSON."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from thinksplit.encoding import PromptEncoder
from thinksplit.errors import SetupError
from thinksplit.protocol.messages import SplitContext, TokenOptions
from thinksplit.split.options import SplitOptions
from thinksplit.textfile import read_text

log = logging.getLogger("thinksplit")

_TokenIds = list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]]
_RECORDED_START = '{"recorded_request":'


class RecordedRequest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What `--record` keeps of a request: all that its split depends on, and how to find it."""

    id: str
    response_id: str = ""
    choice: int = 0
    time: str = ""
    model: str = ""
    prompt_tail: _TokenIds
    """As ids, since text cannot tell a control token from the same characters, typed."""
    prompt_tokens: int = 0
    options: dict[str, Any] = {}
    token_options: TokenOptions | None = None
    sampling: dict[str, Any] = {}
    """The request's own fields. They have shaped the tokens already, and are only shown."""
    failure: str = ""
    """Why the generation ended before the engine had finished it."""

    def __post_init__(self) -> None:
        SplitOptions.parse(self.options)

    def applied_to(self, context: SplitContext) -> SplitContext:
        """Its tail and options replace the context's. What is to be returned besides stays."""
        asked = context.token_options or TokenOptions()
        token_options = msgspec.structs.replace(
            self.token_options or TokenOptions(),
            returns_ids=asked.returns_ids,
            returns_explanation=asked.returns_explanation,
        )
        return msgspec.structs.replace(
            context,
            prompt_tail=self.prompt_tail,
            options=SplitOptions.parse(self.options),
            token_options=token_options,
        )


class Recording(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Other fields are ignored, so that a line can carry notes."""

    recorded_request: RecordedRequest | None = None
    match: str | None = None
    """Played for prompts that hold this text; None plays for all."""
    token_ids: _TokenIds | None = None
    text: str | None = None
    finish_reason: Literal["stop", "length", "error"] = "stop"
    """With `error`, the engine fails after the last token."""
    prompt: str | None = None
    """The prompt that was answered."""

    def __post_init__(self) -> None:
        if self.token_ids is None and self.text is None:
            raise ValueError("a recording needs `token_ids` or `text`")

    def answers(self, prompt: str) -> bool:
        """A line of `--record` answers only its own prompt, unless somebody gives it a `match`."""
        if self.recorded_request and self.match is None:
            return prompt == self.prompt
        return (self.match or "") in prompt

    def ids_for(self, encoder: PromptEncoder) -> list[int]:
        if self.token_ids is None:
            return encoder.encode_piece(self.text or "")
        request = self.recorded_request
        if request and self.text is not None and encoder.decode(self.token_ids) != self.text:
            raise SetupError(
                f"the token_ids recorded for {request.id!r} do not spell its text. Give the model "
                f"that was served as {request.model!r}, or remove token_ids from an edited line"
            )
        return self.token_ids

    def as_line(self) -> bytes:
        """In ASCII, so that a line that is cut off cannot leave half a character in the file."""
        fields = msgspec.to_builtins(self, str_keys=True)
        return json.dumps(fields, separators=(",", ":")).encode() + b"\n"

    @property
    def request_ids(self) -> Iterable[str]:
        request = self.recorded_request
        return filter(None, {request.id, request.response_id}) if request else ()


def read_recordings(path: str | Path) -> list[Recording]:
    return list(read_numbered_recordings(path).values())


def read_numbered_recordings(path: str | Path) -> dict[int, Recording]:
    """By the number of its line."""
    recordings = {}
    # Not splitlines(): JSON strings may hold the other line separators of Unicode.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                recordings[number] = msgspec.json.decode(line, type=Recording)
            except (msgspec.DecodeError, RecursionError) as error:
                if not _is_torn(line, error):
                    raise SetupError(f"{path}, line {number}: {error}") from None
                log.warning("%s, line %d is passed over: it is cut off or damaged", path, number)
    if not recordings:
        raise SetupError(f"{path} holds no recording")
    return recordings


def _is_torn(line: str, error: Exception) -> bool:
    """The server was killed while it recorded this line, or is still writing it."""
    is_recorded = line.startswith(_RECORDED_START[: len(line)])
    return is_recorded and not isinstance(error, msgspec.ValidationError)
