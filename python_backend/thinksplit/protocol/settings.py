"""An operator's settings for one model, stored as the `parameters` of its steps' configs."""

import json
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from thinksplit.checkpoint import Checkpoint
from thinksplit.errors import SetupError
from thinksplit.splitter import Splitter

FORMAT_VERSION = 1
START_TIMEOUT_VARIABLE = "THINKSPLIT_START_TIMEOUT"

_Positive = Annotated[float, Meta(gt=0)]
_AtLeastOne = Annotated[int, Meta(ge=1)]
_JSON_FIELDS = ("split_defaults", "sampling_defaults", "lora")


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A path that starts with `./` is relative to the folder of the step that reads it."""

    format_version: int = FORMAT_VERSION
    tokenizer: str
    family: str = ""
    chat_template: str = ""
    engine_step: str = "tensorrt_llm"

    served_name: str = ""
    split_defaults: dict[str, Any] = {}
    sampling_defaults: dict[str, Any] = {}
    max_waiting_bytes: _AtLeastOne = 64 * 2**20

    model: str = ""
    engine: str = "auto"
    engine_options: str = ""
    """A YAML file."""
    replay: str = ""
    replay_rate: Annotated[float, Meta(ge=0)] = 0
    """Tokens a second for each stream, or 0 for no limit."""
    trust_remote_code: bool = False
    lora: dict[str, str] = {}
    """Each adapter's folder, by its name."""
    default_max_tokens: _AtLeastOne = 16384
    max_live_requests: _AtLeastOne = 2048
    max_message_rate: Annotated[float, Meta(ge=0)] = 0
    """With 0, the rate follows from the number of cores of the machine that serves."""
    stall_timeout: _Positive = 300
    record: str = ""
    """The replay file to which each generation is added."""
    record_bytes: _AtLeastOne = 256 * 2**20

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> "Settings":
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise SetupError(f"bad setting: {error}") from None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, str], folder: Path) -> "Settings":
        if (version := parameters.get("format_version", "1")) != str(FORMAT_VERSION):
            raise SetupError(f"{folder} has format {version}, which needs a newer thinksplit")
        values: dict[str, Any] = {}
        for name, text in parameters.items():
            if _belongs_to_triton(name):
                continue
            if name in _JSON_FIELDS:
                try:
                    values[name] = json.loads(text)
                except json.JSONDecodeError as error:
                    raise SetupError(f"{folder}: {name} is not JSON: {error}") from None
            elif text.startswith("./") and name != "served_name":
                values[name] = str(folder / text)
            else:
                values[name] = text
        return cls.checked(values)

    def parameters(self, step: str) -> dict[str, str]:
        values = {name: getattr(self, name) for name in _SHARED + _OF_STEP[step]}
        # An older release refuses these names, so they are stored only where they are used.
        unused = [] if self.lora else ["lora"]
        unused += [] if self.record else ["record_bytes"]
        return {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in values.items()
            if value != "" and name not in unused
        }

    def open_model(self, *, logs_family: bool = False) -> tuple[Checkpoint, Splitter]:
        """Several processes open each model, and one of them is enough to log its family."""
        checkpoint = Checkpoint.open(self.tokenizer, self.chat_template or None)
        return checkpoint, Splitter(checkpoint, self.family or None, logs_family=logs_family)


def _belongs_to_triton(parameter: str) -> bool:
    """The Python backend reads parameters of its own, such as `EXECUTION_ENV_PATH`.

    Its releases add new ones, so they are told by their capitals and not from a list.
    """
    return parameter.isupper()


def start_timeout() -> float:
    """The seconds that a load may take. It depends on the machine, so no repository stores it."""
    text = os.environ.get(START_TIMEOUT_VARIABLE) or "3600"
    with suppress(ValueError):
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    raise SetupError(f"{START_TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}")


_SHARED = ("format_version", "tokenizer", "family", "chat_template")
_OF_STEP = {
    "preprocessing": (
        "engine_step",
        "served_name",
        "split_defaults",
        "sampling_defaults",
        "max_waiting_bytes",
    ),
    "tensorrt_llm": (
        "model",
        "engine",
        "engine_options",
        "replay",
        "replay_rate",
        "trust_remote_code",
        "lora",
        "default_max_tokens",
        "max_live_requests",
        "max_message_rate",
        "stall_timeout",
        "record",
        "record_bytes",
    ),
    "postprocessing": ("engine_step",),
}
