"""The building blocks of every API's request."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from thinksplit.protocol.sampling import INT32_MAX

Json = dict[str, Any]
Member = TypeVar("Member")
Many = Annotated[list[Member], Field(fail_fast=True)]
"""A list that is refused at its first bad member. Each error that is collected takes a kilobyte."""
TokenIds = Many[Annotated[int, Field(ge=0, le=INT32_MAX, strict=True)]]

IMAGE_NOTE = "[An image was left out here: this model sees only text.]"
FILE_NOTE = "[A file was left out here: this model sees only text.]"

_REASONING_PARTS = (
    *("thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoning_content"),
    *("reasoning.text", "reasoning.summary", "reasoning.encrypted", "redacted_reasoning"),
)
_NOTES = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), IMAGE_NOTE),
    **dict.fromkeys(("file", "input_file", "document"), FILE_NOTE),
}
_MEDIA_PARTS = ("image_url", "audio_url", "video_url", "input_audio", "file")
_REASONING_FIELDS = ("thinking", "reasoning", "reasoning_content", "text", "content", "summary")


class Fields(BaseModel):
    """Unknown fields are ignored, and null means the same as leaving a field out."""

    model_config = ConfigDict(allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        return without_nulls(given) if isinstance(given, dict) else given


def at_most(limit: int, what: str) -> BeforeValidator:
    """Refuses a list that is too long before any of its members is built."""

    def check(given: object) -> object:
        if isinstance(given, list) and len(given) > limit:
            raise ValueError(f"there are more than the limit of {limit} {what}")
        return given

    return BeforeValidator(check)


def first_given(*values: Member | None) -> Member | None:
    return next((value for value in values if value is not None), None)


def without_nulls(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def as_json_text(given: object) -> object:
    return json.dumps(given, ensure_ascii=False) if isinstance(given, dict | list) else given


def _reasoning_in(given: object) -> str:
    """Clients wrap reasoning in lists of parts and in objects, beside signatures and ids."""
    if isinstance(given, list):
        return "\n".join(filter(None, map(_reasoning_in, given)))
    if isinstance(given, dict):
        texts = (_reasoning_in(given.get(field)) for field in _REASONING_FIELDS)
        return next(filter(None, texts), "")
    return given if isinstance(given, str) else ""


Arguments = Annotated[str, BeforeValidator(as_json_text, json_schema_input_type=str | Json)]
ReasoningText = Annotated[str, BeforeValidator(_reasoning_in, json_schema_input_type=Any)]


class TextPart(Fields):
    """A part of a message's content, in any of the APIs."""

    type: str = "text"
    text: str = ""
    refusal: str = ""
    thinking: ReasoningText = ""

    @model_validator(mode="before")
    @classmethod
    def _read_any_shape(cls, given: object, info: ValidationInfo) -> object:
        """The context is the frontend's settings."""
        if isinstance(given, str):
            return {"text": given}
        if not isinstance(given, dict):
            return given
        if given.get("type") in _REASONING_PARTS:
            return {"type": "thinking", "thinking": given, "signature": given.get("signature")}
        if given and given.keys().isdisjoint(cls.model_fields):
            # Some clients pass on a tool's list of records as if these were parts.
            media = [kind for kind in _MEDIA_PARTS if isinstance(given.get(kind), dict)]
            given = {"type": media[0]} if media else {"text": as_json_text(given)}
        note = _NOTES.get(str(given.get("type")))
        if note and info.context and info.context.notes_images:
            return {"text": note}
        return given

    @classmethod
    def takes(cls, kind: str) -> bool:
        return kind in ("refusal", "thinking") or kind.endswith("text")

    @model_validator(mode="after")
    def _refuse_media(self) -> "TextPart":
        if not self.takes(self.type):
            way_out = ", unless the server has --images note" if self.type in _NOTES else ""
            raise ValueError(f"content of type {self.type} is not supported: only text is{way_out}")
        return self


def joined(content: str | Sequence[TextPart]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text or part.refusal for part in content if part.type != "thinking")


def thought(content: str | Sequence[TextPart]) -> str:
    """The reasoning among a message's parts."""
    parts = [] if isinstance(content, str) else content
    return "\n".join(part.thinking for part in parts if part.thinking)


def all_text(content: str | Sequence[TextPart]) -> str:
    """For where reasoning is not told apart from other text."""
    return "\n".join(filter(None, (thought(content), joined(content))))
