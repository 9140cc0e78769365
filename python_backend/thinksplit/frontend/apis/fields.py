"""The building blocks of every API's request."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from thinksplit.errors import RequestError

Json = dict[str, Any]
Member = TypeVar("Member")
Many = Annotated[list[Member], Field(fail_fast=True)]
"""A list that is refused at its first bad member. Each error that is collected takes a kilobyte."""

_REASONING_PARTS = (
    *("thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoning_content"),
    *("reasoning.text", "reasoning.summary", "reasoning.encrypted", "redacted_reasoning"),
)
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


def guide_of(kind: str, schema: Json | None) -> Json | None:
    """The `guide` of the sampling config, for one of OpenAI's formats."""
    if kind == "json_schema" and schema is None:
        raise RequestError("a format of type json_schema needs a schema")
    source = json.dumps(schema, ensure_ascii=False) if kind == "json_schema" else ""
    return None if kind == "text" else {"kind": kind, "source": source}


def _as_json_text(given: object) -> object:
    return json.dumps(given, ensure_ascii=False) if isinstance(given, dict | list) else given


def _reasoning_in(given: object) -> str:
    """Clients wrap reasoning in lists of parts and in objects, beside signatures and ids."""
    if isinstance(given, list):
        return "\n".join(filter(None, map(_reasoning_in, given)))
    if isinstance(given, dict):
        texts = (_reasoning_in(given.get(field)) for field in _REASONING_FIELDS)
        return next(filter(None, texts), "")
    return given if isinstance(given, str) else ""


Arguments = Annotated[str, BeforeValidator(_as_json_text, json_schema_input_type=str | Json)]
ReasoningText = Annotated[str, BeforeValidator(_reasoning_in, json_schema_input_type=Any)]


class TextPart(Fields):
    """A part of a message's content, in any of the APIs."""

    type: str = "text"
    text: str = ""
    refusal: str = ""
    thinking: ReasoningText = ""

    @model_validator(mode="before")
    @classmethod
    def _read_any_shape(cls, given: object) -> object:
        if isinstance(given, str):
            return {"text": given}
        if not isinstance(given, dict):
            return given
        if given.get("type") in _REASONING_PARTS:
            return {"type": "thinking", "thinking": given}
        if given and given.keys().isdisjoint(cls.model_fields):
            # Some clients pass on a tool's list of records as if these were parts.
            media = [kind for kind in _MEDIA_PARTS if isinstance(given.get(kind), dict)]
            return {"type": media[0]} if media else {"text": _as_json_text(given)}
        return given

    @model_validator(mode="after")
    def _refuse_media(self) -> "TextPart":
        if self.type not in ("refusal", "thinking") and not self.type.endswith("text"):
            raise ValueError(f"content of type {self.type} is not supported: only text is")
        return self


def joined(content: str | list[TextPart]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text or part.refusal for part in content if part.type != "thinking")


def thought(content: str | list[TextPart]) -> str:
    """The reasoning among a message's parts."""
    parts = [] if isinstance(content, str) else content
    return "\n".join(part.thinking for part in parts if part.thinking)


def all_text(content: str | list[TextPart]) -> str:
    """For where reasoning is not told apart from other text."""
    return "\n".join(filter(None, (thought(content), joined(content))))
