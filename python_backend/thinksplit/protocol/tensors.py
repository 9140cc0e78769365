"""The tensors of the ensemble and its steps, and how an error's kind crosses Triton.

Triton refuses inputs that a model does not declare, and repositories outlive releases. So a tensor
listed here is never renamed or removed, and new options go into the two JSON inputs.
"""

import re
from typing import NamedTuple

from thinksplit.errors import ContextLengthError, GenerationError, RequestError, UnavailableError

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

STOPPED = "the request was stopped by its cancel_key"

# A streamed response carries no status code, only the error's text.
_CODES: dict[str, type[Exception]] = {
    "context_length_exceeded": ContextLengthError,
    "invalid_request": RequestError,
    "unavailable": UnavailableError,
    "generation_failed": GenerationError,
}
_CODE = re.compile(rf"\[({'|'.join(_CODES)})\] ")


def error_text(error: BaseException) -> str:
    for code, kind in _CODES.items():
        if isinstance(error, kind):
            return f"[{code}] {error}"
    return f"[generation_failed] {type(error).__name__}: {error}"


def error_from_text(text: str) -> Exception:
    """The error that `error_text` wrote. Any other text is Triton's own: a model is not there."""
    if found := _CODE.search(text):
        return _CODES[found[1]](text[found.end() :])
    return UnavailableError(f"Triton: {text}")
