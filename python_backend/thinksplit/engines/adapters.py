"""A LoRA adapter as PEFT saves it. Only the operator ever names its folder."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from thinksplit.errors import SetupError
from thinksplit.textfile import read_text

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_HARMLESS_INITIALIZATIONS = (True, False, "gaussian", "orthogonal", "eva")
"""PEFT repeats the others at each load, and they rewrite the weights that all requests share."""


class AdapterConfig(msgspec.Struct, frozen=True):
    """What is needed of `adapter_config.json`."""

    r: int
    peft_type: str = "LORA"
    rank_pattern: dict[str, int] | None = None
    target_modules: list[str] | str | None = None
    """Names, or one pattern."""
    bias: str = "none"
    use_dora: bool = False
    modules_to_save: list[str] | None = None
    init_lora_weights: bool | str = True
    layer_replication: list[list[int]] | None = None
    alora_invocation_tokens: list[int] | None = None

    @property
    def change_to_base(self) -> str | None:
        """The setting by which it would change the base model too."""
        if self.bias != "none":
            return f"bias {self.bias}"
        if self.init_lora_weights not in _HARMLESS_INITIALIZATIONS:
            return f"init_lora_weights {self.init_lora_weights}"
        return "layer_replication" if self.layer_replication else None

    @property
    def highest_rank(self) -> int:
        return max([self.r, *(self.rank_pattern or {}).values()])


@dataclass(frozen=True)
class Adapter:
    folder: Path
    config: AdapterConfig

    @classmethod
    def open(cls, given: str) -> "Adapter":
        folder = Path(given).expanduser().resolve()
        path = folder / "adapter_config.json"
        try:
            config = msgspec.json.decode(read_text(path), type=AdapterConfig)
        except msgspec.DecodeError as error:
            raise SetupError(f"{path} is not a LoRA adapter's config: {error}") from None
        if config.peft_type != "LORA":
            raise SetupError(f"{path}: peft_type is {config.peft_type}, and only LORA is served")
        if setting := config.change_to_base:
            raise SetupError(f"{path}: with {setting}, it would change the base model too")
        if config.alora_invocation_tokens:
            raise SetupError(f"{path}: alora_invocation_tokens is not supported")
        if not any((folder / name).is_file() for name in _WEIGHTS):
            raise SetupError(f"{folder} has no {_WEIGHTS[0]}")
        return cls(folder, config)
