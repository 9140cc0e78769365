"""One request in the workers."""

import numpy as np
from llguidance import LLMatcher

from .result import GenerationResult


class Job:
    def __init__(self, llm, prompt_ids, params):
        self.result = GenerationResult(params, self._abort)
        self.prompt_ids = prompt_ids
        self.params = params
        self.output_ids = []
        self.is_cancelled = False
        self._llm = llm
        self._args = args = llm.args
        # The workers cut both the context and max_tokens down in silence.
        context = min(args.max_seq_len or np.inf, args.kv_cache_config.max_tokens or np.inf)
        self._max_tokens = min(params.max_tokens, context - len(prompt_ids))
        self._recital = None
        self._cached_tokens = 0
        self._sent = 0
        self._logprobs = []

    def step(self):
        try:
            if self._recital is None:
                self._admit()
            reason = "cancelled" if self.is_cancelled else self._sample_some()
        except ValueError as error:
            self.result.deliver(str(error))
            return True
        unsent = self.output_ids[self._sent :]
        if reason or not self._sent or len(unsent) >= self._args.stream_interval:
            self.result.deliver((unsent, self._logprobs[self._sent :], reason, self._cached_tokens))
            self._sent = len(self.output_ids)
        if reason:
            self._llm.remember(self.prompt_ids + self.output_ids)
        return reason is not None

    def _abort(self):
        with self._llm.batcher.lock:
            self.is_cancelled = True
            if self in self._llm.batcher.waiting:
                self._llm.batcher.waiting.remove(self)  # With no response.

    def _admit(self):
        params = self.params
        if params.top_p == 0:
            raise ValueError("Assertion failed: topP.value() > 0.f")
        if not 0 <= (params.seed or 0) < 2**64:
            raise ValueError("incompatible function arguments")
        self._cached_tokens = self._llm.recall(self.prompt_ids)
        self._recital = self._llm.parrot.recite(self.prompt_ids, self._grammar())

    def _grammar(self):
        guide = self.params.guided_decoding
        if guide is None or self._args.guided_decoding_backend is None:
            return None  # With no backend, a guide is dropped.
        if guide.regex:
            grammar = LLMatcher.grammar_from_regex(guide.regex)
        elif guide.grammar:
            grammar = LLMatcher.grammar_from_lark(guide.grammar)  # Not EBNF, under llguidance.
        else:
            grammar = LLMatcher.grammar_from_json_schema(guide.json or '{"type": "object"}')
        if problem := LLMatcher.validate_grammar(grammar):
            raise ValueError(problem)
        return grammar

    def _sample_some(self):
        speculation = self._args.speculative_config
        for _ in range(1 + (speculation.max_draft_len if speculation else 0)):
            if reason := self._sample():
                return reason
        return None

    def _sample(self):
        params, sampler = self.params, self._llm.sampler
        end_id = -1 if params.ignore_eos else params.end_id
        logits = self._recital.logits()
        token = sampler.sample(logits, params, end_id, len(self.prompt_ids), len(self.output_ids))
        if token == end_id and not sampler.keeps_end_id:
            return "end_id"
        self._recital.accept(token)
        self.output_ids.append(token)
        if params.logprobs:
            self._logprobs.append(sampler.logprobs(logits, token, params))
        if token == end_id:
            return "end_id"
        if len(self.output_ids) >= self._max_tokens:
            return "max_tokens"
        return "stop_words" if token in (params.stop_token_ids or ()) else None
