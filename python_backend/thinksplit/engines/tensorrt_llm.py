"""The production engine: TensorRT-LLM's LLM API, token ids in and out."""

import logging
import math
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from thinksplit.engines.base import (
    EngineFinish,
    EngineSetup,
    Generation,
    Guide,
    Output,
    Sampling,
    TokenLogprobs,
)
from thinksplit.engines.trtllm.executor import Tokens, through_first
from thinksplit.engines.trtllm.loading import is_older_than, load_llm
from thinksplit.errors import ContextLengthError, GenerationError, SetupError

log = logging.getLogger("thinksplit")

UNLISTED_LOGPROB = -9999.0
"""What OpenAI reports for a token that is not among the likeliest twenty."""


class TensorRTLLMEngine:
    def __init__(self, setup: EngineSetup) -> None:
        context_length = setup.options.get("max_seq_len") or setup.checkpoint.context_length
        if not context_length:
            raise SetupError(
                f"found no config.json with a context length for {setup.model}; "
                "set the engine option max_seq_len"
            )
        if not setup.end_ids:
            raise SetupError(f"{setup.model} declares no end token")
        self._llm = load_llm(setup)
        # This needs llguidance, which comes with TensorRT-LLM.
        from thinksplit.engines.trtllm.params import Params

        args = self._llm.args
        self.context_length: int = args.max_seq_len or context_length
        self._has_warned_of_context = False
        self._params = Params(
            Tokens.of(setup),
            is_before_1_3=is_older_than("1.3.0"),
            has_cpp_sampler=getattr(args, "sampler_type", None) == "TRTLLMSampler",
            is_speculative=args.speculative_config is not None,
            guide_backend=args.guided_decoding_backend,
        )
        if self._params.is_before_1_3 and _speculates_greedily(args.speculative_config):
            log.warning(
                "one-model speculation (MTP, EAGLE 3) ignores temperature, top_p and top_k "
                "unless speculative_config has allow_advanced_sampling: true"
            )

    def check(self, sampling: Sampling, guide: Guide | None) -> None:
        self._params.check(sampling, guide)

    async def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        # The LLM API takes only Python's own integers.
        prompt_ids = [int(each) for each in (*generation.prompt_ids, *generation.continued_ids)]
        self._check_prompt_length(len(prompt_ids))
        result = None
        try:
            result = self._llm.generate_async(
                prompt_ids, sampling_params=self._sampling_params(generation), streaming=True
            )
            written = 0
            async for _ in result:  # Each step changes `result`, and yields that same object.
                output = self._news(result, written, generation)
                written += len(output.token_ids)
                if output.finish_reason == "length" and written < generation.max_tokens:
                    self._warn_of_context(len(prompt_ids) + written)
                if output.token_ids or output.finish_reason:
                    yield output
                if output.finish_reason:
                    return
        except Exception as error:
            raise GenerationError(f"TensorRT-LLM failed: {error}") from error
        finally:
            # Leaving the loop stops nothing. A request aborted in the queue never answers, so
            # nothing waits for it; and if the executor is gone, so is the request.
            if result is not None and not result.finished:
                with suppress(Exception):
                    result.abort()
        raise GenerationError(f"TensorRT-LLM ended early: {result.outputs[0].finish_reason}")

    def close(self) -> None:
        self._llm.shutdown()

    def _sampling_params(self, generation: Generation) -> Any:
        """A new one each time, since the LLM API changes it."""
        from tensorrt_llm.sampling_params import GuidedDecodingParams, SamplingParams

        arguments = self._params.sampling_arguments(generation)
        if generation.guide:
            guide_arguments = self._params.guide_arguments(generation.guide)
            arguments["guided_decoding"] = GuidedDecodingParams(**guide_arguments)
        return SamplingParams(**arguments)

    def _news(self, result: Any, written: int, generation: Generation) -> Output:
        """What the result holds beyond the tokens already written."""
        sequence = result.outputs[0]
        ending = self._params.tokens.ending(generation)
        token_ids, has_ended = through_first(ending, sequence.token_ids[written:])
        finish: EngineFinish | None = "stop" if has_ended else None
        if not finish and sequence.finish_reason in ("stop", "length"):
            finish = sequence.finish_reason
        logprobs = []
        if (count := generation.sampling.logprobs) is not None:
            entries = sequence.logprobs[written : written + len(token_ids)]
            logprobs = [_logprobs(*each, count) for each in zip(token_ids, entries, strict=True)]
        cached_tokens = min(result.cached_tokens, len(generation.prompt_ids))
        return Output(token_ids, finish, logprobs, cached_tokens)

    def _check_prompt_length(self, length: int) -> None:
        args = self._llm.args
        if not args.enable_chunked_prefill and length > (args.max_num_tokens or math.inf):
            raise ContextLengthError(
                f"the prompt has {length} tokens, and without enable_chunked_prefill "
                f"the engine takes at most max_num_tokens, {args.max_num_tokens}"
            )

    def _warn_of_context(self, length: int) -> None:
        """The workers lower the context to what their KV cache holds, and tell nobody."""
        if not self._has_warned_of_context:
            self._has_warned_of_context = True
            log.warning(
                "TensorRT-LLM ended a sequence at %d tokens, short of the context length of %d; "
                "set the engine option max_seq_len to what its KV cache holds",
                length,
                self.context_length,
            )


def _speculates_greedily(config: Any) -> bool:
    return config is not None and not getattr(config, "allow_advanced_sampling", False)


def _logprobs(token: int, entries: dict[int, Any], count: int) -> TokenLogprobs:
    # Tokens that a guide forbids are listed too, at minus infinity.
    listed = {each: it.logprob for each, it in entries.items() if math.isfinite(it.logprob)}
    best = sorted(listed.items(), key=lambda entry: -entry[1])
    return TokenLogprobs(listed.get(token, UNLISTED_LOGPROB), best[:count])
