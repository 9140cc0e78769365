"""LoRA adapters as the LLM API takes them: room for them at the start, and one for a request."""

from collections.abc import Iterator, Mapping
from typing import Any

from thinksplit.engines.adapters import Adapter
from thinksplit.errors import SetupError

MOST_ON_GPU = 8
"""Further adapters wait in the host's memory."""

_MODULES = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_dense",
    "gate_proj": "mlp_h_to_4h",
    "up_proj": "mlp_gate",
    "down_proj": "mlp_4h_to_h",
}
"""TensorRT-LLM's name for each of PEFT's targets. Its "gate" really is the up projection."""


def lora_config(adapters: Mapping[str, Adapter], given: Mapping[str, Any]) -> dict[str, Any]:
    """What the option `lora_config` must have, where `given` is the operator's own."""
    for name, adapter in adapters.items():
        if adapter.config.use_dora or adapter.config.modules_to_save:
            raise SetupError(
                f"the adapter {name} has use_dora or modules_to_save, "
                "which TensorRT-LLM does not apply to a request"
            )
    needed: dict[str, Any] = {
        "max_lora_rank": max(adapter.config.highest_rank for adapter in adapters.values()),
        "max_loras": min(len(adapters), MOST_ON_GPU),
        "max_cpu_loras": len(adapters),
    }
    if not (given.get("lora_dir") or given.get("lora_target_modules")):
        modules = {module for each in adapters.items() for module in _modules_of(*each)}
        needed["lora_target_modules"] = sorted(modules)
    return needed


def _modules_of(name: str, adapter: Adapter) -> Iterator[str]:
    targets = adapter.config.target_modules
    for target in targets if isinstance(targets, list) else [str(targets)]:
        if not (module := _MODULES.get(target.rpartition(".")[2])):
            raise SetupError(
                f"the adapter {name} targets {target}: "
                "list its modules in the engine option lora_config.lora_target_modules"
            )
        yield module


def lora_requests(adapters: Mapping[str, Adapter]) -> dict[str, Any]:
    """The workers cache weights and prefixes by the number, so each adapter has its own."""
    if not adapters:
        return {}
    from tensorrt_llm.executor.request import LoRARequest

    return {
        name: LoRARequest(name, number, str(adapter.folder))
        for number, (name, adapter) in enumerate(adapters.items(), start=1)
    }
