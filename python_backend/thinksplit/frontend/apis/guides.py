"""The many spellings of a format for the answer, each as the `guide` of the sampling config."""

import json
import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from thinksplit.errors import RequestError
from thinksplit.frontend.apis.fields import Fields, Json, Many, first_given

_SIGN_OF_REGEX = re.compile(r"[\\.+*?()|\[\]{}^$]")
"""`re.escape` also escapes spaces, which not every grammar backend reads."""

Schema = Json | str
"""Or its JSON text."""
Choices = Annotated[Many[str], Field(min_length=1)]


def guide_of(kind: str, source: Schema | None) -> Json | None:
    if kind == "text":
        return None
    if kind == "json_object":
        return {"kind": kind, "source": ""}
    if source is None:
        needed = {"json_schema": "a schema", "regex": "a regex"}.get(kind, "a grammar")
        raise RequestError(f"a format of type {kind} needs {needed}")
    text = source if isinstance(source, str) else json.dumps(source, ensure_ascii=False)
    return {"kind": kind, "source": text}


def _wrapped(given: object) -> object:
    """trtllm-serve also takes a schema in the place of OpenAI's wrapper around it."""
    if isinstance(given, dict) and given.keys().isdisjoint(("name", "schema", "strict")) and given:
        return {"schema": given}
    return given


class NamedSchema(Fields):
    definition: Json | None = Field(default=None, alias="schema")


class ResponseFormat(Fields):
    """OpenAI's, Anthropic's and trtllm-serve's."""

    type: Literal["text", "json_object", "json_schema", "json", "regex", "ebnf"] = "text"
    json_schema: Annotated[NamedSchema, BeforeValidator(_wrapped)] = NamedSchema()
    definition: Json | None = Field(default=None, alias="schema")
    regex: str | None = None
    ebnf: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_tags(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("type") == "structural_tag":
            raise ValueError("the type structural_tag is not supported: use strict tools")
        return given

    def guide(self) -> Json | None:
        if self.type in ("json", "json_schema"):
            schema = first_given(self.json_schema.definition, self.definition)
            return guide_of("json_schema", schema)
        if self.type == "ebnf":
            return guide_of("ebnf_grammar", self.ebnf)
        return guide_of(self.type, self.regex)


class StructuredOutputs(Fields):
    """vLLM's."""

    schema_: Schema | None = Field(default=None, alias="json")
    regex: str | None = None
    choice: Choices | None = None
    grammar: str | None = None
    json_object: bool = False

    @model_validator(mode="before")
    @classmethod
    def _refuse_others(cls, given: object) -> object:
        for name in ("structural_tag", "whitespace_pattern", "disable_additional_properties"):
            if isinstance(given, dict) and given.get(name):
                raise ValueError(f"{name} is not supported")
        if isinstance(given, dict) and given.get("json_schema"):
            raise ValueError("a schema is named json here, not json_schema")
        return given


class GuidedFields(Fields):
    """The fields in which clients of vLLM ask for a format, in any of the APIs."""

    guided_json: Schema | None = None
    guided_regex: str | None = None
    guided_choice: Choices | None = None
    guided_grammar: str | None = None
    structured_outputs: StructuredOutputs = StructuredOutputs()

    def only_guide(self, own_field: str, own_guide: Json | None) -> tuple[str, Json | None]:
        """The request's guide, and the field that has it. The API's own is one of several."""
        nested = self.structured_outputs
        spellings: list[tuple[str, str, Schema | None]] = [
            ("guided_json", "json_schema", self.guided_json),
            ("guided_regex", "regex", self.guided_regex),
            ("guided_choice", "regex", _any_of(self.guided_choice)),
            ("guided_grammar", "ebnf_grammar", self.guided_grammar),
            ("structured_outputs.json", "json_schema", nested.schema_),
            ("structured_outputs.regex", "regex", nested.regex),
            ("structured_outputs.choice", "regex", _any_of(nested.choice)),
            ("structured_outputs.grammar", "ebnf_grammar", nested.grammar),
            ("structured_outputs.json_object", "json_object", "{}" if nested.json_object else None),
        ]
        given = [
            (field, guide_of(kind, source))
            for field, kind, source in spellings
            if source not in (None, "")
        ]
        # Clients often ask for any JSON in the API's own field, and for the schema in vLLM's.
        if own_guide and not (given and own_guide["kind"] == "json_object"):
            given.append((own_field, own_guide))
        (field, guide), *others = given or [(own_field, None)]
        for other_field, other in others:
            if other != guide:
                message = f"{field} and {other_field} ask for different formats"
                raise RequestError(message, param=field)
        return field, guide


def _any_of(choices: list[str] | None) -> str | None:
    if not choices:
        return None
    return f"({'|'.join(_SIGN_OF_REGEX.sub(_escaped, choice) for choice in choices)})"


def _escaped(sign: re.Match[str]) -> str:
    return "\\" + sign[0]
