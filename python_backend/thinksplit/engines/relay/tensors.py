"""A generation as the tensors of the C++ `tensorrtllm` backend."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from thinksplit.engines.base import Generation
from thinksplit.engines.guides import schema_of
from thinksplit.engines.tensorrt_llm.executor import Tokens, effective, seed_for
from thinksplit.protocol.sampling import PENALTIES

Tensors = dict[str, NDArray[Any]]

OLD_INPUT_NAMES = {"seed": "random_seed", "min_tokens": "min_length"}
"""What older model configs call these inputs."""

_NO_END_ID = -1


def request_tensors(generation: Generation, tokens: Tokens) -> Tensors:
    sampling = effective(generation.sampling)
    prompt_ids = generation.prompt_ids + generation.continued_ids
    ending = tokens.ending(generation)
    tensors = _required(prompt_ids, generation.max_tokens) | {
        "streaming": _single(True, np.bool_),
        "temperature": _single(sampling.temperature, np.float32),
        # Left unset, these two would mean greedy.
        "runtime_top_k": _single(sampling.top_k, np.int32),
        "runtime_top_p": _single(sampling.top_p, np.float32),
        "seed": _single(seed_for(generation), np.uint64),
        "end_id": _single(ending[0] if hides_end_token(generation) else _NO_END_ID, np.int32),
    }
    if ending:
        word_ends = range(1, len(ending) + 1)
        tensors["stop_words_list"] = np.array([[ending, word_ends]], np.int32)
    for name in sampling.in_use():
        if name in PENALTIES:
            tensors[name] = _single(getattr(sampling, name), np.float32)
    if sampling.min_tokens:
        tensors["min_tokens"] = _single(min(sampling.min_tokens, generation.max_tokens), np.int32)
    if sampling.logit_bias:
        tensors["embedding_bias"] = tokens.bias(sampling)[np.newaxis]
    if sampling.logprobs is not None:
        tensors["return_log_probs"] = _single(True, np.bool_)
    if guide := generation.guide:
        kind = "json_schema" if guide.kind == "json_object" else guide.kind
        tensors["guided_decoding_guide_type"] = _single(kind.encode(), np.object_)
        tensors["guided_decoding_guide"] = _single(schema_of(guide).encode(), np.object_)
    return tensors


def hides_end_token(generation: Generation) -> bool:
    """The backend leaves `end_id` out of its output, but leaves stop words in.

    So end tokens go as stop words, except where `min_tokens` needs an `end_id` to hold back.
    """
    return effective(generation.sampling).min_tokens > 0


def stop_tensors() -> Tensors:
    return _required([0], 1) | {"stop": _single(True, np.bool_)}


def output_names(generation: Generation) -> list[str]:
    logprobs = [] if generation.sampling.logprobs is None else ["output_log_probs"]
    return ["output_ids", "sequence_length", *logprobs]


def _required(prompt_ids: list[int], max_tokens: int) -> Tensors:
    return {
        "input_ids": np.array([prompt_ids], np.int32),
        "input_lengths": _single(len(prompt_ids), np.int32),
        "request_output_len": _single(max_tokens, np.int32),
    }


def _single(value: object, dtype: type[np.generic]) -> NDArray[Any]:
    return np.array([[value]], dtype)
