"""LoRA adapters in a network, through PEFT. One is active at a time, or none."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from thinksplit.engines.adapters import Adapter
from thinksplit.errors import SetupError


class LoadedAdapters:
    def __init__(self, network: Any, adapters: Mapping[str, Adapter]) -> None:
        if adapters and not importlib.util.find_spec("peft"):
            raise SetupError('--lora needs peft: run pip install ".[transformers]" in the checkout')
        self._network = network
        # PyTorch takes no dot in a module's name, which an adapter's name becomes.
        self._module_names = {name: f"adapter_{index}" for index, name in enumerate(adapters)}
        for name, adapter in adapters.items():
            try:
                network.load_adapter(str(adapter.folder), self._module_names[name])
            except Exception as error:
                cause = str(error).strip().partition("\n")[0]
                raise SetupError(f"the adapter {name} does not fit the model: {cause}") from error
        if adapters:
            network.eval()  # New layers start in training mode, where dropout is on.
            network.disable_adapters()
        self._active: str | None = None

    def use(self, name: str | None) -> None:
        if name == self._active:
            return
        if name is None:
            self._network.disable_adapters()
        else:
            self._network.enable_adapters()
            self._network.set_adapter(self._module_names[name])
        self._active = name
