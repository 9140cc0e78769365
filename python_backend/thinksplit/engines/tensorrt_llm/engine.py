"""The production engine: TensorRT-LLM's LLM API, token ids in and out."""

import asyncio
import logging
import math
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from thinksplit.engines.base import EngineSetup, Generation, Output
from thinksplit.engines.tensorrt_llm.executor import Tokens, through_first
from thinksplit.engines.tensorrt_llm.loading import Load
from thinksplit.engines.tensorrt_llm.lora import lora_requests
from thinksplit.engines.tensorrt_llm.mpi import Workers
from thinksplit.engines.tensorrt_llm.release import is_before_1_3
from thinksplit.errors import ContextLengthError, GenerationError
from thinksplit.protocol.sampling import Guide, Sampling, TokenLogprobs
from thinksplit.split.scanner import Ending

log = logging.getLogger("thinksplit")

UNLISTED_LOGPROB = -9999.0
"""What OpenAI reports for a token that is not among the likeliest twenty."""
_LONGEST_RELEASE_SECONDS = 1.0
_NO_ROOM = re.compile(r"\W?default_max_tokens\W? \(-?\d+\) must be greater than 0")
"""How the workers' error starts when a prompt fills their context."""


class TensorRTLLMEngine:
    applies = frozenset(
        {
            "temperature",
            "top_p",
            "top_k",
            "min_p",
            "repetition_penalty",
            "presence_penalty",
            "frequency_penalty",
            "seed",
            "logit_bias",
            "min_tokens",
            "ignore_eos",
            "logprobs",
            "cache_salt",
            "lora",
        }
    )

    def __init__(self, setup: EngineSetup) -> None:
        load = Load.plan(setup)
        self._llm = load.run()
        self._workers = Workers()
        self._lora_requests = lora_requests(setup.adapters)
        # This needs llguidance, which comes with TensorRT-LLM.
        from thinksplit.engines.tensorrt_llm.params import Params

        args = self._llm.args
        self.context_length: int = args.max_seq_len or load.context_length
        self._shortest_refused_prompt = math.inf
        self._has_warned_of_context = False
        self.reports_cache_use: bool = args.enable_iter_perf_stats
        self._live_generations = 0
        self._cache_use = 0.0
        self._params = Params(
            Tokens.of(load.setup),
            is_before_1_3=is_before_1_3(load.release),
            has_cpp_sampler=getattr(args, "sampler_type", None) == "TRTLLMSampler",
            is_speculative=args.speculative_config is not None,
            guide_backend=args.guided_decoding_backend,
        )
        self.takes_grammars: bool = args.guided_decoding_backend == "llguidance"
        if self._params.is_before_1_3 and _speculates_greedily(args.speculative_config):
            log.warning(
                "one-model speculation (MTP, EAGLE 3) ignores temperature, top_p and top_k "
                "unless speculative_config has allow_advanced_sampling: true"
            )

    def check(self, sampling: Sampling, guide: Guide | None) -> None:
        self._params.check(sampling, guide)

    def ignored(self, sampling: Sampling) -> dict[str, str]:
        return self._params.ignored(sampling)

    def failure(self) -> str | None:
        return self._workers.failure()

    def cache_use(self) -> float:
        """The workers report after each step, so an idle engine's last report may be stale."""
        if not self.failure():
            # A worker in this process would go on collecting for as long as steps come in time.
            for step in self._llm.get_stats(timeout=0):
                cache = step.get("kvCacheStats") or {}
                if blocks := cache.get("maxNumBlocks"):
                    self._cache_use = cache.get("usedNumBlocks", 0) / blocks
        if not self._live_generations:
            self._cache_use = 0.0
        return self._cache_use

    async def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        # The LLM API takes only Python's own integers.
        prompt_ids = [int(each) for each in (*generation.prompt_ids, *generation.continued_ids)]
        self._check_prompt_length(len(prompt_ids))
        # Whatever is sent to a dead worker blocks this loop for ever.
        if failure := self.failure():
            raise GenerationError(failure)
        result, is_aborted = None, False
        self._live_generations += 1
        try:
            result = self._submit(prompt_ids, generation)
            written = 0
            async for _ in result:  # Each turn changes `result`, and yields that same object.
                output = self._news(result, written, generation)
                written += len(output.token_ids)
                if output.finish_reason == "length" and written < generation.max_tokens:
                    self._warn_of_context(len(prompt_ids) + written)
                if output.token_ids or output.finish_reason:
                    yield output
                if output.finish_reason:
                    return
        except GeneratorExit:
            # It has written tokens, so it is not in the queue, where an abort is never answered.
            if is_aborted := self._abort(result):
                await _wait_for_release(result)
            raise
        except Exception as error:
            if not _NO_ROOM.match(str(error)):
                raise GenerationError(f"TensorRT-LLM failed: {error}") from error
            self._warn_of_context(len(prompt_ids))
            self._shortest_refused_prompt = min(self._shortest_refused_prompt, len(prompt_ids))
            raise _no_room(len(prompt_ids)) from error
        finally:
            self._live_generations -= 1
            if not is_aborted:
                self._abort(result)
        raise GenerationError(f"TensorRT-LLM ended early: {result.outputs[0].finish_reason}")

    def _abort(self, result: Any) -> bool:
        """Leaving the loop stops nothing. If the executor is gone, so is the request."""
        if result is None or result.finished or self.failure():
            return False
        try:
            result.abort()
        except Exception as error:
            log.warning("TensorRT-LLM could not stop a request: %r", error)
            return False
        return True

    def close(self) -> None:
        if not self.failure():
            self._llm.shutdown()

    def _submit(self, prompt_ids: list[int], generation: Generation) -> Any:
        salt, lora = generation.sampling.cache_salt, generation.sampling.lora
        return self._llm.generate_async(
            prompt_ids,
            sampling_params=self._params.build(generation),
            streaming=True,
            lora_request=None if lora is None else self._lora_requests[lora],
            **({"cache_salt": salt} if salt else {}),
        )

    def _news(self, result: Any, written: int, generation: Generation) -> Output:
        """What the result holds beyond the tokens already written."""
        sequence = result.outputs[0]
        ending = self._params.tokens.ending(generation)
        token_ids, has_ended = through_first(ending, sequence.token_ids[written:])
        finish: Ending | None = "stop" if has_ended else None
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
        # The workers' own refusal comes after a stream has opened, which is too late for a 400.
        if length >= self._shortest_refused_prompt:
            raise _no_room(length)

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


async def _wait_for_release(result: Any) -> None:
    """A request's own tokens enter the prefix cache only when it is freed.

    A step takes in new requests first and handles aborts last, so the next leg must come later.
    """

    async def read_to_end() -> None:
        async for _ in result:
            pass

    with suppress(Exception):  # At worst, the next leg reads those tokens again.
        await asyncio.wait_for(read_to_end(), _LONGEST_RELEASE_SECONDS)


def _no_room(length: int) -> ContextLengthError:
    return ContextLengthError(
        f"This model's maximum context length is what its KV cache holds, and the prompt has "
        f"{length} tokens, which leaves no room for an answer."
    )


def _speculates_greedily(config: Any) -> bool:
    return config is not None and not getattr(config, "allow_advanced_sampling", False)


def _logprobs(token: int, entries: dict[int, Any], count: int) -> TokenLogprobs:
    # Tokens that a guide forbids are listed too, at minus infinity.
    listed = {each: it.logprob for each, it in entries.items() if math.isfinite(it.logprob)}
    best = sorted(listed.items(), key=lambda entry: -entry[1])
    return TokenLogprobs(listed.get(token, UNLISTED_LOGPROB), best[:count])
