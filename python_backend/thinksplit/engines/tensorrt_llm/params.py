"""A generation as the arguments of the LLM API's `SamplingParams`, and what they cannot express."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec

from thinksplit.engines.base import Generation
from thinksplit.engines.guides import schema_of
from thinksplit.engines.llguidance import grammar_of, source_for_llguidance
from thinksplit.engines.tensorrt_llm.executor import MAX_CPP_TOP_K, Tokens, effective, seed_for
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import MAX_ALTERNATIVES, PENALTIES, Guide, Sampling

_PASSED_IF_SET = (*PENALTIES, "min_p", "min_tokens")
# Before 1.3 the default sampler drops these, and so may the samplers of speculative decoding.
_MAY_BE_IGNORED = (*PENALTIES, "min_p", "seed")
# Each kind of speculation has a sampler of its own. These fields are common to them all.
_SAFE_WITH_SPECULATION = ("temperature", "top_p", "top_k", "ignore_eos", "cache_salt", "lora")
_UNDER_SPECULATION = "TensorRT-LLM may ignore it under speculative decoding"
_IN_OLD_TORCH_SAMPLER = (
    "TensorRT-LLM's default sampler ignores it before release 1.3; "
    "the engine option sampler_type: TRTLLMSampler applies it, within the limits in docs/engines.md"
)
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
        sampling = self._applied(sampling)
        for name in sampling.in_use():
            if reason := self._objection(name, getattr(sampling, name)):
                raise RequestError(f"{name}: {reason}", param=name)
        self.tokens.check(sampling)
        if guide and not self.guide_backend:
            message = f"a {guide.kind} guide needs the option guided_decoding_backend"
            raise RequestError(message, param="guide")
        if guide:
            # For xgrammar too, which passes over the keywords that it cannot enforce.
            grammar_of(guide)

    def ignored(self, sampling: Sampling) -> dict[str, str]:
        if not (self.is_speculative or self._has_old_torch_sampler):
            return {}
        names = (name for name in effective(sampling).in_use() if name in _MAY_BE_IGNORED)
        return dict.fromkeys(
            names, _UNDER_SPECULATION if self.is_speculative else _IN_OLD_TORCH_SAMPLER
        )

    @property
    def _has_old_torch_sampler(self) -> bool:
        return self.is_before_1_3 and not self.has_cpp_sampler

    def _applied(self, sampling: Sampling) -> Sampling:
        """A field that is reported as ignored is not sent, so that the report is always true."""
        neutral = {name: getattr(Sampling(), name) for name in self.ignored(sampling)}
        return msgspec.structs.replace(effective(sampling), **neutral)

    def _objection(self, name: str, value: Any) -> str | None:
        if self.is_speculative and name not in _SAFE_WITH_SPECULATION:
            return _UNDER_SPECULATION
        if self.has_cpp_sampler:
            if name == "top_k" and value > MAX_CPP_TOP_K:
                return f"TRTLLMSampler takes at most {MAX_CPP_TOP_K}"
            if name == "logprobs" and value > 0:
                return "TRTLLMSampler reports no alternatives"
        elif self.is_before_1_3 and name == "min_tokens":  # It counts the prompt towards them.
            return _IN_OLD_TORCH_SAMPLER
        return None

    def build(self, generation: Generation) -> Any:
        """A new `SamplingParams` each time, since the LLM API changes it."""
        from tensorrt_llm.sampling_params import GuidedDecodingParams, SamplingParams

        arguments = self.sampling_arguments(generation)
        if guide := generation.guide:
            arguments["guided_decoding"] = GuidedDecodingParams(**self.guide_arguments(guide))
        elif generation.grammar:
            arguments["guided_decoding"] = GuidedDecodingParams(grammar=generation.grammar)
        return SamplingParams(**arguments)

    def sampling_arguments(self, generation: Generation) -> dict[str, Any]:
        sampling = self._applied(generation.sampling)
        in_use = sampling.in_use()
        ending = self.tokens.ending(generation)
        arguments = {
            "max_tokens": generation.max_tokens,
            # Left unset, these three would mean greedy.
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k,
            "end_id": self.tokens.end_ids[0],
            "ignore_eos": self.tokens.end_ids[0] not in ending,
            "stop_token_ids": [each for each in ending if each != self.tokens.end_ids[0]] or None,
            # A stop token can mean something to the splitter, as gpt-oss's <|call|> does.
            "include_stop_str_in_output": True,
            "detokenize": False,
            **{name: getattr(sampling, name) for name in _PASSED_IF_SET if name in in_use},
        }
        if sampling.presence_penalty or sampling.frequency_penalty:
            # These count output only, and continued tokens are output.
            arguments["prompt_ignore_length"] = len(generation.prompt_ids)
        if sampling.seed is not None or self.has_cpp_sampler:
            arguments["seed"] = seed_for(replace(generation, sampling=sampling))
        if sampling.logit_bias:
            arguments["embedding_bias"] = self.tokens.bias(sampling)
        if sampling.logprobs is not None:
            arguments["logprobs"] = self._logprobs_to_ask(sampling.logprobs)
        return arguments

    def _logprobs_to_ask(self, wanted: int) -> int:
        # Before 1.3, 0 means none, and the chosen token is listed only if it is among the best.
        if self._has_old_torch_sampler:
            return MAX_ALTERNATIVES
        return max(wanted, 1)

    def guide_arguments(self, guide: Guide) -> dict[str, Any]:
        """For `GuidedDecodingParams`."""
        source = source_for_llguidance if self.guide_backend == "llguidance" else schema_of
        return {_GUIDE_KEYWORDS.get(guide.kind, "json"): source(guide)}
