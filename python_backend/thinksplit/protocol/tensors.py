"""The tensors of the ensemble and its steps.

Triton refuses inputs that a model does not declare, and repositories outlive releases. So a tensor
listed here is never renamed or removed, and new options go into the two JSON inputs.
"""

from typing import NamedTuple

STEPS = ("preprocessing", "tensorrt_llm", "postprocessing")
"""The steps' names in Triton end in these."""


class Tensor(NamedTuple):
    name: str
    data_type: str
    dims: tuple[int, ...] = (1,)
    """Without the batch dimension, which is always 1."""
    optional: bool = True


ENSEMBLE_INPUTS = (
    Tensor("text_input", "STRING", optional=False),
    Tensor("split_config", "STRING"),
    Tensor("sampling_config", "STRING"),
    Tensor("literal_spans", "INT32", (-1, 2)),
    Tensor("cancel_key", "STRING"),
    Tensor("return_events", "BOOL"),
    Tensor("describe", "BOOL"),
    # The rest are the stock ensemble's.
    Tensor("stream", "BOOL"),
    Tensor("max_tokens", "INT32"),
    Tensor("min_tokens", "INT32"),
    Tensor("stop_words", "STRING", (-1,)),
    Tensor("temperature", "FP32"),
    Tensor("top_p", "FP32"),
    Tensor("top_k", "INT32"),
    Tensor("repetition_penalty", "FP32"),
    Tensor("presence_penalty", "FP32"),
    Tensor("frequency_penalty", "FP32"),
    Tensor("seed", "UINT64"),
    Tensor("guided_decoding_guide_type", "STRING"),
    Tensor("guided_decoding_guide", "STRING"),
    Tensor("exclude_input_in_output", "BOOL"),
    Tensor("return_num_input_tokens", "BOOL"),
    Tensor("return_num_output_tokens", "BOOL"),
    Tensor("end_id", "INT32"),
    Tensor("pad_id", "INT32"),
    Tensor("bad_words", "STRING", (-1,)),
    Tensor("embedding_bias_words", "STRING", (-1,)),
    Tensor("embedding_bias_weights", "FP32", (-1,)),
    Tensor("length_penalty", "FP32"),
    Tensor("beam_width", "INT32"),
    Tensor("num_return_sequences", "INT32"),
    Tensor("return_log_probs", "BOOL"),
    Tensor("return_context_logits", "BOOL"),
    Tensor("return_generation_logits", "BOOL"),
    Tensor("return_perf_metrics", "BOOL"),
    Tensor("lora_task_id", "UINT64"),
    Tensor("lora_weights", "FP16", (-1, -1)),
    Tensor("lora_config", "INT32", (-1, 3)),
)

ENSEMBLE_OUTPUTS = (
    Tensor("text_output", "STRING", (-1,)),
    Tensor("reasoning_output", "STRING", (-1,)),
    Tensor("tool_calls", "STRING"),
    Tensor("logprobs", "STRING"),
    Tensor("finish_reason", "STRING"),
    Tensor("num_input_tokens", "INT32"),
    Tensor("num_output_tokens", "INT32"),
    Tensor("num_reasoning_tokens", "INT32"),
    Tensor("num_cached_tokens", "INT32"),
    Tensor("events", "UINT8", (-1,)),
    Tensor("description", "STRING"),
)

# Each message costs by the tensor, so the steps talk in single packed ones: see messages.py.
CONTEXT = Tensor("context", "UINT8", (-1,))
INPUT_IDS = Tensor("input_ids", "INT32", (-1,))
CHUNK = Tensor("chunk", "UINT8", (-1,), optional=False)

ENGINE_INPUTS = (
    CONTEXT,
    INPUT_IDS,
    Tensor("stop", "BOOL"),
    Tensor("cancel_key", "STRING"),
    Tensor("report", "UINT8", (-1,)),
)
ENGINE_OUTPUTS = (CHUNK, Tensor("context_length", "INT32"))
