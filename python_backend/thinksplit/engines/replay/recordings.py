"""Replay files: one recorded generation a line, as JSON."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from thinksplit.errors import SetupError
from thinksplit.textfile import read_text


class Recording(msgspec.Struct, frozen=True, kw_only=True):
    """Other fields are ignored, so that a line can carry notes."""

    match: str | None = None
    """Played for prompts that hold this text; None plays for all."""
    token_ids: list[Annotated[int, msgspec.Meta(ge=0, lt=2**31)]] | None = None
    text: str | None = None
    finish_reason: Literal["stop", "length", "error"] = "stop"
    """With `error`, the engine fails after the last token."""
    prompt: str | None = None
    """The prompt that was answered, for `thinksplit explain`."""

    def __post_init__(self) -> None:
        if self.token_ids is None and self.text is None:
            raise ValueError("a recording needs `token_ids` or `text`")


def read_recordings(path: str | Path) -> list[Recording]:
    recordings = []
    # Not splitlines(): JSON strings may hold the other line separators of Unicode.
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                recordings.append(msgspec.json.decode(line, type=Recording))
            except (msgspec.DecodeError, RecursionError) as error:
                raise SetupError(f"{path}, line {number}: {error}") from None
    if not recordings:
        raise SetupError(f"{path} holds no recording")
    return recordings
