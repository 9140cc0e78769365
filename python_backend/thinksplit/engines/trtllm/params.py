"""A generation as the arguments of the LLM API's `SamplingParams`, and what they cannot express.

Nothing here imports TensorRT-LLM, so `scripts/check_tensorrt_llm.py` can run it without a GPU.
"""

from dataclasses import dataclass
from typing import Any

from thinksplit.engines.base import Generation, Guide, Sampling
from thinksplit.engines.grammars import grammar_of, source_for_llguidance
from thinksplit.engines.guides import schema_of
from thinksplit.engines.trtllm.executor import MAX_CPP_TOP_K, Tokens, effective, seed_for
from thinksplit.errors import RequestError

MAX_ALTERNATIVES = 20

_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
_PASSED_IF_SET = (*_PENALTIES, "min_p", "min_tokens")
# Before 1.3 the default sampler accepts these and drops them, or counts the prompt as min_tokens.
_IGNORED_BY_OLD_TORCH_SAMPLER = (*_PASSED_IF_SET, "seed")
# Each kind of speculation has a sampler of its own. These fields are common to them all.
_SAFE_WITH_SPECULATION = ("temperature", "top_p", "top_k", "ignore_eos")
_GUIDE_KEYWORDS = {"regex": "regex", "ebnf_grammar": "grammar"}


@dataclass(frozen=True)
class Params:
    """For one loaded model."""

    tokens: Tokens
    is_before_1_3: bool
    has_cpp_sampler: bool
    is_speculative: bool
    guide_backend: str | None

    def check(self, sampling: Sampling, guide: Guide | None) -> None:
        sampling = effective(sampling)
        for name in sampling.in_use():
            if reason := self._objection(name, getattr(sampling, name)):
                raise RequestError(f"{name}: {reason}")
        self.tokens.check(sampling)
        if guide and not self.guide_backend:
            raise RequestError(f"a {guide.kind} guide needs the option guided_decoding_backend")
        if guide:
            # For xgrammar too, which passes over the keywords that it cannot enforce.
            grammar_of(guide)

    def _objection(self, name: str, value: Any) -> str | None:
        if self.is_speculative and name not in _SAFE_WITH_SPECULATION:
            return "TensorRT-LLM may ignore it under speculative decoding"
        if self.has_cpp_sampler:
            if name == "top_k" and value > MAX_CPP_TOP_K:
                return f"TRTLLMSampler takes at most {MAX_CPP_TOP_K}"
            if name == "logprobs" and value > 0:
                return "TRTLLMSampler reports no alternatives"
        elif self.is_before_1_3 and name in _IGNORED_BY_OLD_TORCH_SAMPLER:
            return (
                "TensorRT-LLM's default sampler ignores it before release 1.3; "
                "the engine option sampler_type: TRTLLMSampler applies it"
            )
        if name == "logprobs" and value > MAX_ALTERNATIVES:
            return f"at most {MAX_ALTERNATIVES} alternatives can be reported"
        return None

    def sampling_arguments(self, generation: Generation) -> dict[str, Any]:
        sampling = effective(generation.sampling)
        in_use = sampling.in_use()
        ending = self.tokens.ending(generation)
        arguments = {
            "max_tokens": generation.max_tokens,
            # Left unset, these three would mean greedy.
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k,
            "end_id": self.tokens.end_ids[0],
            "ignore_eos": not ending,
            "stop_token_ids": list(ending[1:]) or None,
            # A stop token can mean something to the splitter, as gpt-oss's <|call|> does.
            "include_stop_str_in_output": True,
            "detokenize": False,
            **{name: getattr(sampling, name) for name in _PASSED_IF_SET if name in in_use},
        }
        if sampling.presence_penalty or sampling.frequency_penalty:
            # These count output only, and continued tokens are output.
            arguments["prompt_ignore_length"] = len(generation.prompt_ids)
        if sampling.seed is not None or self.has_cpp_sampler:
            arguments["seed"] = seed_for(generation)
        if sampling.logit_bias:
            arguments["embedding_bias"] = self.tokens.bias(sampling)
        if sampling.logprobs is not None:
            arguments["logprobs"] = self._logprobs_to_ask(sampling.logprobs)
        return arguments

    def _logprobs_to_ask(self, wanted: int) -> int:
        # Before 1.3, 0 means none, and the chosen token is listed only if it is among the best.
        if self.is_before_1_3 and not self.has_cpp_sampler:
            return MAX_ALTERNATIVES
        return max(wanted, 1)

    def guide_arguments(self, guide: Guide) -> dict[str, Any]:
        """For `GuidedDecodingParams`."""
        source = source_for_llguidance if self.guide_backend == "llguidance" else schema_of
        return {_GUIDE_KEYWORDS.get(guide.kind, "json"): source(guide)}
