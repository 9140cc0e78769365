"""An operator's settings for the frontend."""

from dataclasses import dataclass, field
from typing import Any, Literal

from thinksplit.chat import Thinking
from thinksplit.protocol.options import Defaults

API_GROUPS = ("inference", "model-repository", "metrics", "health")
"""The stock frontend's names for the routes that can be restricted."""

ReasoningSummary = Literal["request", "always", "only"]
"""When the Responses API has reasoning as a summary: beside its text, or in place of that."""


@dataclass(frozen=True)
class FrontendSettings:
    triton_url: str = "127.0.0.1:8001"
    triton_key: str | None = None
    metrics_url: str = "127.0.0.1:8002"

    host: str = "127.0.0.1"
    port: int = 9000
    workers: int = 1
    log_level: str = "info"
    drain_seconds: float = 60
    keep_alive_seconds: float = 15
    max_body_bytes: int = 64 * 2**20
    store_bytes: int = 256 * 2**20
    """With 0, no response is stored."""
    store_seconds: float = 3600

    origins: tuple[str, ...] = ("http://localhost",)
    api_keys: tuple[str, ...] = ()
    restricted: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For an API group, the header that it demands and its value."""

    reasoning_field: str = "reasoning_content"
    reasoning_summary: ReasoningSummary = "request"
    notes_images: bool = False
    lora_separator: str = ""
    thinking: Thinking = field(default_factory=Thinking)
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    protect_text: bool = True
    split_defaults: dict[str, Any] = field(default_factory=dict)
    sampling_defaults: dict[str, Any] = field(default_factory=dict)
    chat_template: str | None = None
    """The text of a template that replaces the models' own."""
    serves_page: bool = True

    @property
    def defaults(self) -> Defaults:
        return Defaults(self.split_defaults, self.sampling_defaults)
