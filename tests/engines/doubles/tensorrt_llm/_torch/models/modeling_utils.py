"""The registry of architectures. From 1.3 on it is lazy, and has a function to ask."""

from ..._utils import is_1_3

_IN_1_2 = [
    "DeepseekV3ForCausalLM",
    "DeepseekV32ForCausalLM",
    "Gemma3ForCausalLM",
    "Gemma3ForConditionalGeneration",
    "Glm4MoeForCausalLM",
    "GptOssForCausalLM",
    "LlamaForCausalLM",
    "Mistral3ForConditionalGeneration",
    "MistralForCausalLM",
    "NemotronHForCausalLM",
    "Qwen2ForCausalLM",
    "Qwen2_5_VLForConditionalGeneration",
    "Qwen3ForCausalLM",
    "Qwen3MoeForCausalLM",
    "Qwen3NextForCausalLM",
    "Qwen3VLForConditionalGeneration",
]
_IN_1_3 = [
    *_IN_1_2,
    "DeepseekV4ForCausalLM",
    "Gemma4ForConditionalGeneration",
    "GlmMoeDsaForCausalLM",
    "KimiK25ForConditionalGeneration",
    "Qwen3_5ForConditionalGeneration",
    "Qwen3_5MoeForConditionalGeneration",
]


def has(architecture):
    return architecture in (_IN_1_3 if is_1_3() else _IN_1_2)


def __getattr__(name):
    if name == "MODEL_CLASS_MAPPING":
        return {} if is_1_3() else dict.fromkeys(_IN_1_2, object)
    if name == "get_registered_model_class" and is_1_3():
        return lambda architecture: object if has(architecture) else None
    raise AttributeError(name)
