"""The operator's settings for the `transformers` engine."""

from typing import Annotated, Literal

import msgspec

Positive = Annotated[int, msgspec.Meta(ge=1)]


class TransformersOptions(msgspec.Struct, frozen=True):
    """Whatever is `auto` or None is chosen for the model and the machine."""

    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    threads: Positive | None = None
    context_length: Positive | None = None
    max_running: Positive = 8
    """Generations that share the thread, each with a KV cache. Further ones wait."""
    kept_caches: Annotated[int, msgspec.Meta(ge=0)] = 4
    """KV caches of ended generations, kept for prompts that begin alike."""
    prefill_tokens: Positive | None = None
    """How much of a prompt is read in one slice."""
