"""The sampling fields, with their ranges and neutral values. This is their only declaration.

The APIs, the ensemble's inputs and the OpenAPI document all derive from these structs. A new field
is refused for every engine until that engine lists it in `applies`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from thinksplit.errors import RequestError

MAX_CACHE_SALT_BYTES = 256
"""TensorRT-LLM 1.3 takes no more."""
MAX_ALTERNATIVES = 20
INT32_MAX = 2**31 - 1
PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")

GuideKind = Literal["json_object", "json_schema", "regex", "ebnf_grammar"]
StrictTools = Literal["request", "always"]
Given = dict[str, Any]
"""Only the fields that a request or an operator has set, so that defaults can fill in the rest."""

_Count = Annotated[int, Meta(ge=0, le=INT32_MAX)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]


class Sampling(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How an engine chooses tokens. Each default is the neutral value, which all of them honour."""

    temperature: Annotated[float, Meta(ge=0, le=2)] = 1.0
    """0 is greedy."""
    top_p: _Share = 1.0
    top_k: Annotated[int, Meta(ge=-1, le=INT32_MAX)] = 0
    """0 keeps all tokens. Clients may write that as -1, which an engine never sees."""
    min_p: _Share = 0.0
    repetition_penalty: Annotated[float, Meta(gt=0, le=100)] = 1.0
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    seed: int | None = None
    logit_bias: dict[_Count, Annotated[float, Meta(ge=-100, le=100)]] = {}
    min_tokens: _Count = 0
    ignore_eos: bool = False
    logprobs: Annotated[int, Meta(ge=0, le=MAX_ALTERNATIVES)] | None = None
    """How many alternatives to report beside each chosen token; None reports nothing."""
    cache_salt: str | None = None
    """A cached prefix is shared only among generations with the same salt."""
    lora: str | None = None
    """The name of one of the operator's adapters."""

    def in_use(self) -> list[str]:
        """The names of the fields that are not neutral."""
        names = Sampling.__struct_fields__
        return [name for name in names if getattr(self, name) != getattr(NEUTRAL, name)]


NEUTRAL = Sampling()


class Guide(msgspec.Struct, frozen=True):
    """A grammar that binds from the first token. Once it is complete, the generation stops."""

    kind: GuideKind
    source: str = ""
    """The schema as JSON text, the pattern or the grammar."""


class SamplingConfig(Sampling, frozen=True, kw_only=True):
    """The `sampling_config` input: an engine's fields, and those that are applied above it."""

    max_tokens: Annotated[int, Meta(ge=1)] = INT32_MAX
    thinking_token_budget: Annotated[int, Meta(ge=-1, le=INT32_MAX)] = -1
    """-1 is no budget."""
    guide: Guide | None = None
    strict_tools: StrictTools = "request"
    """Whether calls follow their schemas only where a tool says `strict`, or always."""

    def for_engine(self) -> Sampling:
        return Sampling(**{name: getattr(self, name) for name in Sampling.__struct_fields__})


class TokenLogprobs(NamedTuple):
    logprob: float
    alternatives: list[tuple[int, float]]
    """The likeliest token ids with their log-probabilities, best first."""


def check_sampling(values: Mapping[str, Any]) -> Given:
    """The values that are not null, each in its declared type and its one spelling."""
    values = {name: value for name, value in values.items() if value is not None}
    try:
        # Clients that are not strict about JSON's types send 40.0 or "40" for an integer.
        config = msgspec.convert(values, SamplingConfig, strict=False, str_keys=True)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        name = place.rpartition("$.")[2].strip("`").removesuffix("[...]") or "sampling_config"
        raise RequestError(f"{name}: {problem}", param=name) from None
    # An empty salt is most likely a tenant's name that went missing, and would isolate nobody.
    salt = config.cache_salt
    if salt is not None and not 0 < len(salt.encode()) <= MAX_CACHE_SALT_BYTES:
        message = f"cache_salt must have from 1 to {MAX_CACHE_SALT_BYTES} bytes"
        raise RequestError(message, param="cache_salt")
    given = {name: getattr(config, name) for name in values}
    # Clients write "all" as -1, a negative seed, and "no limit" as any huge number.
    if config.top_k == -1:
        given["top_k"] = 0
    if config.seed is not None:
        given["seed"] = config.seed % 2**64
    if config.max_tokens > INT32_MAX:
        given["max_tokens"] = INT32_MAX
    return given
