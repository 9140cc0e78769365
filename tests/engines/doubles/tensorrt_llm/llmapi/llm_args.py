from dataclasses import field
from enum import Enum
from functools import partial
from typing import Literal

import pydantic.dataclasses

dataclass = partial(pydantic.dataclasses.dataclass, config={"extra": "forbid"})


class SamplerType(str, Enum):
    TRTLLMSampler = "TRTLLMSampler"
    TorchSampler = "TorchSampler"
    auto = "auto"


@dataclass
class KvCacheConfig:
    free_gpu_memory_fraction: float = 0.9
    enable_block_reuse: bool = True
    tokens_per_block: int = 32
    max_tokens: int | None = None


@dataclass
class DecodingBaseConfig:
    decoding_type: str
    max_draft_len: int
    allow_advanced_sampling: bool = False


@dataclass
class LoraConfig:
    lora_dir: list[str] = field(default_factory=list)
    max_lora_rank: int = 64
    lora_target_modules: list[str] = field(default_factory=list)
    max_loras: int | None = None
    max_cpu_loras: int | None = None


@dataclass
class TorchLlmArgs:
    model: str
    tokenizer: str | None = None
    backend: str = "pytorch"
    trust_remote_code: bool = False
    skip_tokenizer_init: bool = False
    tensor_parallel_size: int = 1
    max_batch_size: int | None = 2048
    max_seq_len: int | None = None
    max_beam_width: int | None = None
    max_num_tokens: int | None = 8192
    enable_chunked_prefill: bool = False
    enable_iter_perf_stats: bool = False
    guided_decoding_backend: Literal["xgrammar", "llguidance"] | None = None
    num_postprocess_workers: int = 0
    stream_interval: int = 1
    sampler_type: SamplerType = SamplerType.auto
    kv_cache_config: KvCacheConfig = field(default_factory=KvCacheConfig)
    speculative_config: DecodingBaseConfig | None = None
    lora_config: LoraConfig | None = None


def update_llm_args_with_extra_dict(llm_args, llm_args_dict, extra_llm_api_options=None):
    nested = {"kv_cache_config": KvCacheConfig, "speculative_config": DecodingBaseConfig}
    nested["lora_config"] = LoraConfig
    for name in nested.keys() & llm_args_dict.keys():
        llm_args_dict[name] = nested[name](**llm_args_dict[name])
    return llm_args | llm_args_dict
