"""LoRA adapters in a network, through PEFT. One is active at a time, or none."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from thinksplit.engines.adapters import Adapter
from thinksplit.errors import SetupError

_UNKNOWN = ""
"""It names no adapter, so the layers are set anew after the load and after a failed switch."""


class LoadedAdapters:
    """PEFT changes the network's layers in place, so the network itself is still what is called."""

    def __init__(self, network: Any, adapters: Mapping[str, Adapter]) -> None:
        if adapters and not importlib.util.find_spec("peft"):
            raise SetupError('--lora needs peft: run pip install ".[transformers]" in the checkout')
        self._wrapper: Any = None
        # PyTorch takes no dot in a module's name, which an adapter's name becomes.
        self._module_names = {name: f"adapter_{index}_" for index, name in enumerate(adapters)}
        for name, adapter in adapters.items():
            try:
                self._load(network, str(adapter.folder), self._module_names[name])
            except Exception as error:
                cause = str(error).strip().partition("\n")[0]
                raise SetupError(f"the adapter {name} does not fit the model: {cause}") from error
        network.eval()  # New layers start in training mode, where dropout is on.
        self._active: str | None = _UNKNOWN if adapters else None

    def use(self, name: str | None) -> None:
        if name == self._active:
            return
        self._active = _UNKNOWN
        if name is None:
            self._wrapper.base_model.disable_adapter_layers()
        else:
            self._wrapper.base_model.enable_adapter_layers()
            self._wrapper.set_adapter(self._module_names[name])
        self._active = name

    def _load(self, network: Any, folder: str, name: str) -> None:
        import peft

        if self._wrapper is None:
            self._wrapper = peft.PeftModel(network, peft.LoraConfig.from_pretrained(folder), name)
        result = self._wrapper.load_adapter(folder, name, torch_device=str(network.device))
        if result.unexpected_keys:
            raise ValueError(f"the model has no place for {result.unexpected_keys[0]}")
        if result.missing_keys:
            raise ValueError(f"it has no weights for {result.missing_keys[0]}")
