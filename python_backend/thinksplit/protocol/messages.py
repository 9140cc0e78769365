"""What travels inside the packed tensors, as MessagePack."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from thinksplit.chat import ChatFormat
from thinksplit.protocol.sampling import Guide, TokenLogprobs
from thinksplit.split.events import Event
from thinksplit.split.options import SplitOptions
from thinksplit.split.scanner import Ending

HEARTBEAT_SECONDS = 1.0
"""The engine step sends a chunk for each live stream at least this often."""
LEASE_SECONDS = 10.0
"""A stream whose chunks have not reached postprocessing for this long has lost its client."""

MAX_CACHE_SALT_BYTES = 256
"""TensorRT-LLM 1.3 takes no more."""

_INT32 = 2**31 - 1
_Count = Annotated[int, Meta(ge=0, le=_INT32)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]


class SamplingConfig(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """The `sampling_config` input. What a request leaves out takes the model's default."""

    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    thinking_token_budget: Annotated[int, Meta(ge=-1, le=_INT32)] | None = None
    """-1 lifts the operator's default."""
    guide: Guide | None = None

    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: _Share | None = None
    top_k: Annotated[int, Meta(ge=-1, le=_INT32)] | None = None
    min_p: _Share | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=100)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    seed: int | None = None
    logit_bias: dict[_Count, Annotated[float, Meta(ge=-100, le=100)]] | None = None
    min_tokens: _Count | None = None
    ignore_eos: bool | None = None
    logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    cache_salt: str | None = None

    def __post_init__(self) -> None:
        # An empty salt is most likely a tenant's name that went missing, and would isolate nobody.
        salt = self.cache_salt
        if salt is not None and not 0 < len(salt.encode()) <= MAX_CACHE_SALT_BYTES:
            raise ValueError(f"cache_salt must have from 1 to {MAX_CACHE_SALT_BYTES} bytes")
        # Clients write "all" as -1, a negative seed, and "no limit" as any huge number.
        if self.top_k == -1:
            self.top_k = 0
        if self.seed is not None:
            self.seed %= 2**64
        if self.max_tokens is not None:
            self.max_tokens = min(self.max_tokens, _INT32)


class Description(msgspec.Struct, kw_only=True):
    """All that a frontend needs to know of a model. Getting it exercises each of the steps."""

    name: str
    family: str
    chat: ChatFormat
    engine_step: str
    context_length: int = 0


class Context(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What preprocessing tells the later steps. It reaches postprocessing on the first chunk."""

    version: Literal[1]
    key: str
    """Request ids may be empty or repeated; this never is."""
    received_at: float
    """On the monotonic clock, which the steps share with their machine."""
    cancel_key: str = ""
    stream: bool = False
    return_events: bool = False
    input_tokens: int = 0
    prompt_tail: list[int] = []
    echo: str = ""
    split: SplitOptions = msgspec.field(default_factory=SplitOptions)
    sampling: SamplingConfig = msgspec.field(default_factory=SamplingConfig)
    description: Description | None = None
    """Set when the request only asks for this."""
    ignored_fields: list[str] = []
    """The engine step lists here the sampling fields that its engine does not apply."""


class Chunk(msgspec.Struct, array_like=True, omit_defaults=True):
    key: str
    index: int
    sent_at: float
    token_ids: list[int]
    logprobs: list[TokenLogprobs] = []
    context: Context | None = None
    finish_reason: Ending | None = None
    cached_tokens: int = 0
    error: str | None = None

    @property
    def is_last(self) -> bool:
        return self.finish_reason is not None or self.error is not None


class Report(msgspec.Struct, omit_defaults=True):
    """Postprocessing's word to the engine step."""

    heard: list[str] = []
    """Renews the leases of these streams."""
    unwanted: list[str] = []
    lag: float | None = None
    """How long chunks have lately waited for postprocessing, in seconds."""


class Update(msgspec.Struct, array_like=True, omit_defaults=True):
    """The `events` output. A streamed request gets one as soon as it is admitted."""

    events: list[Event]
    logprobs: list[dict[str, Any]] = []
    """Of content tokens, in OpenAI's shape."""
    input_tokens: int = 0
    """Like `cached_tokens`, on the update that holds `Finish`."""
    cached_tokens: int = 0
    ignored_fields: list[str] = []
    """The sampling fields that the engine does not apply, on a request's first update."""
