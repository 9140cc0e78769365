"""Experimental: relays to a model of the C++ `tensorrtllm` backend in the same Triton.

It has met only a stand-in for that backend. The backend reports no finish reason, so one is
derived: `stop` on the evidence of an end token, and otherwise `length`, since the backend may lower
the limit in silence.
"""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

import msgspec

from thinksplit.engines.base import EngineSetup, Generation, Output
from thinksplit.engines.guides import check_guide
from thinksplit.engines.options import read_options
from thinksplit.engines.relay import tensors
from thinksplit.engines.relay.bls import BlsClient
from thinksplit.engines.tensorrt_llm.executor import MAX_CPP_TOP_K, Tokens, effective, through_first
from thinksplit.errors import GenerationError, RequestError, SetupError
from thinksplit.protocol.sampling import Guide, Sampling, TokenLogprobs

log = logging.getLogger("thinksplit")


class RelayOptions(msgspec.Struct, frozen=True):
    model: str
    """The name of the backend's model in this Triton."""
    context_length: Annotated[int, msgspec.Meta(ge=2)]
    """The `max_seq_len` that its engine was built with."""
    guides: bool = False
    """Whether it has a `guided_decoding_backend`."""
    old_input_names: bool = False
    """Whether it takes `random_seed` and `min_length`."""
    max_starting: Annotated[int, msgspec.Meta(ge=1)] = 16
    """Requests that may wait there for their first token. Further ones wait here."""


class RelayEngine:
    applies = frozenset(
        {
            "temperature",
            "top_p",
            "top_k",
            "repetition_penalty",
            "presence_penalty",
            "frequency_penalty",
            "seed",
            "logit_bias",
            "min_tokens",
            "ignore_eos",
            "logprobs",
        }
    )

    takes_grammars = False

    def __init__(self, setup: EngineSetup) -> None:
        self._options = options = read_options("relay", RelayOptions, setup.options)
        if not setup.end_ids:
            raise SetupError(f"{setup.model} declares no end token")
        self.context_length = options.context_length
        self._tokens = Tokens.of(setup)
        self._client = BlsClient(options.model, options.max_starting)
        log.warning("the relay engine is experimental: it has not been run on the real backend")

    def check(self, sampling: Sampling, guide: Guide | None) -> None:
        sampling = effective(sampling)
        if sampling.cache_salt:
            message = "cache_salt: the tensorrtllm backend cannot divide its prefix cache"
            raise RequestError(message, param="cache_salt")
        if sampling.top_k > MAX_CPP_TOP_K:
            message = f"top_k: the tensorrtllm backend takes at most {MAX_CPP_TOP_K}"
            raise RequestError(message, param="top_k")
        if sampling.logprobs:
            message = "logprobs: the tensorrtllm backend reports no alternatives"
            raise RequestError(message, param="logprobs")
        self._tokens.check(sampling)
        if guide and not self._options.guides:
            raise RequestError(
                f"a {guide.kind} guide needs a guided_decoding_backend in the model "
                f"{self._options.model}, and the engine option guides: true",
                param="guide",
            )
        if guide:
            check_guide(guide)

    def ignored(self, sampling: Sampling) -> dict[str, str]:
        if effective(sampling).min_p:
            return {"min_p": "the tensorrtllm backend has no such input"}
        return {}

    def failure(self) -> None:
        return None

    async def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        inputs = tensors.request_tensors(generation, self._tokens)
        if self._options.old_input_names:
            inputs = {tensors.OLD_INPUT_NAMES.get(name, name): it for name, it in inputs.items()}
        ending = self._tokens.ending(generation)
        written = 0
        token_ids: list[int] = []
        calling = self._client.stream(inputs, tensors.output_names(generation))
        async with aclosing(calling) as responses:
            async for response in responses:
                length = response["sequence_length"].item()
                token_ids = response["output_ids"].ravel()[:length].tolist()
                token_ids, has_ended = through_first(ending, token_ids)
                output = Output(token_ids, None, _logprobs(response, written, len(token_ids)))
                written += len(token_ids)
                if has_ended or written >= generation.max_tokens:
                    yield output._replace(finish_reason="stop" if has_ended else "length")
                    return
                if token_ids:
                    yield output
        if token_ids:
            yield Output([], "length")
        elif tensors.hides_end_token(generation):
            yield Output([], "stop")  # A last step that wrote nothing wrote the hidden end token.
        else:
            raise GenerationError(f"the model {self._options.model} ended the request early")

    def close(self) -> None:
        self._client.close()


def _logprobs(response: tensors.Tensors, written: int, count: int) -> list[TokenLogprobs]:
    """Token ids come as they are made, but each response has all the logprobs so far."""
    if "output_log_probs" not in response:
        return []
    values = response["output_log_probs"].ravel()[written : written + count]
    return [TokenLogprobs(value, []) for value in values.tolist()]
