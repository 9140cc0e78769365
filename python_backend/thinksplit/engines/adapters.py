"""A LoRA adapter as PEFT saves it. Only the operator ever names its folder."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from thinksplit.errors import SetupError
from thinksplit.textfile import read_text

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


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
        if config.bias != "none":
            raise SetupError(f"{path}: with bias {config.bias}, it would change the base model too")
        if not any((folder / name).is_file() for name in _WEIGHTS):
            raise SetupError(f"{folder} has no {_WEIGHTS[0]}")
        return cls(folder, config)
