"""The options of `LLM` that a checkpoint needs on a release, so that its name is setting enough."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from packaging.version import Version

from thinksplit.engines.base import EngineSetup
from thinksplit.engines.tensorrt_llm.lora import lora_config
from thinksplit.engines.tensorrt_llm.release import gpu_generation, is_before_1_3

HYBRID_BATCH_SIZE = 128
"""A slot's recurrent state takes about 50 MB, so the usual 2,048 slots would fill any GPU."""

# The compute capabilities on which the workers prefill an MLA model in chunks.
_MLA_CHUNKING_BEFORE_1_3 = (90, 100, 103, 120)
_MLA_CHUNKING = (*_MLA_CHUNKING_BEFORE_1_3, 107)


class OptionChoice(NamedTuple):
    name: str
    """A nested option has a dot in it."""
    value: object
    reason: str
    is_loss: bool = False
    """Whether some requests will be refused or slower for it."""

    def __str__(self) -> str:
        spelled = "null" if self.value is None else str(self.value).lower()
        return f"{self.name}: {spelled}, {self.reason}"


def choose_options(
    setup: EngineSetup, release: Version
) -> tuple[dict[str, Any], list[OptionChoice]]:
    """The operator's options, completed, and the choices that were made for that."""
    options = copy.deepcopy(setup.options)
    config = setup.checkpoint.text_config
    wanted = [_guide_backend(setup, release)]
    if _is_hybrid(config):
        wanted += _for_hybrids(release)
    if setup.adapters:
        given = options.get("lora_config") or {}
        needed = lora_config(setup.adapters, given if isinstance(given, dict) else {})
        wanted += [
            OptionChoice(f"lora_config.{name}", value, "for the adapters of --lora")
            for name, value in needed.items()
        ]
    if _is_mla(config) and not _chunks_mla(release, generation := gpu_generation()):
        # The workers would turn it off in silence, and then stall on a longer prompt.
        options.pop("enable_chunked_prefill", None)
        reason = (
            f"as MLA cannot be prefilled in chunks on this GPU (SM {generation}); "
            "raise max_num_tokens to take longer prompts"
        )
        wanted.append(OptionChoice("enable_chunked_prefill", False, reason, is_loss=True))
    else:
        reason = "so that a prompt may be longer than max_num_tokens"
        wanted.append(OptionChoice("enable_chunked_prefill", True, reason))
    wanted.append(OptionChoice("enable_iter_perf_stats", True, "for the metric of the KV cache"))
    made = [choice for choice in wanted if _set_unless_given(options, choice)]
    return options, made


def _guide_backend(setup: EngineSetup, release: Version) -> OptionChoice:
    name, checkpoint = "guided_decoding_backend", setup.checkpoint
    loss = "JSON formats and forced calls will be refused"
    if setup.options.get("skip_tokenizer_init"):
        return OptionChoice(name, None, f"as none starts without a tokenizer; {loss}", is_loss=True)
    if "vision_config" in checkpoint.config and is_before_1_3(release):
        reason = f"as with one, a vision-language model does not start before 1.3; {loss}"
        return OptionChoice(name, None, reason, is_loss=True)
    if checkpoint.config.get("model_type") == "glm4_moe":
        return OptionChoice(
            name, "xgrammar", "as NVIDIA says that llguidance fails with this model"
        )
    logits = checkpoint.text_config.get("vocab_size")
    if logits and checkpoint.tokenizer.get_vocab_size() > logits:
        return OptionChoice(
            name, "xgrammar", "as llguidance does not start with more tokens than logits"
        )
    return OptionChoice(name, "llguidance", "as without one, guides are dropped in silence")


def _for_hybrids(release: Version) -> Iterator[OptionChoice]:
    yield OptionChoice(
        "max_batch_size", HYBRID_BATCH_SIZE, "as a hybrid model keeps state for each slot"
    )
    if is_before_1_3(release):  # Later releases turn it off by themselves.
        reason = "as a hybrid model does not start with it before 1.3; no prefix will be cached"
        yield OptionChoice("kv_cache_config.enable_block_reuse", False, reason, is_loss=True)


def _is_hybrid(config: Mapping[str, Any]) -> bool:
    """Whether some layers are Mamba or linear attention. Each vendor says so in another way."""
    layers = config.get("layer_types") or config.get("layers_block_type") or ()
    return bool(
        config.get("hybrid_override_pattern")
        or config.get("linear_attn_config")
        or config.get("model_type") in ("nemotron_h", "qwen3_next")
        or {"mamba", "linear_attention"}.intersection(layers)
    )


def _is_mla(config: Mapping[str, Any]) -> bool:
    return bool(config.get("kv_lora_rank"))


def _chunks_mla(release: Version, generation: int) -> bool:
    return generation in (_MLA_CHUNKING_BEFORE_1_3 if is_before_1_3(release) else _MLA_CHUNKING)


def _set_unless_given(options: dict[str, Any], choice: OptionChoice) -> bool:
    group, _, name = choice.name.rpartition(".")
    if group and options.get(group) is None:
        options[group] = {}
    holder = options[group] if group else options
    # TensorRT-LLM has its own message for a group that is not a mapping.
    if not isinstance(holder, dict) or name in holder:
        return False
    holder[name] = choice.value
    return True
