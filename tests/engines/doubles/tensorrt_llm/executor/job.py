"""One request in the workers."""

import numpy as np
from llguidance import LLMatcher


class Job:
    def __init__(self, worker, prompt_ids, params, cache_salt, deliver):
        self.cache_salt = cache_salt
        self._deliver = deliver
        self.prompt_ids = prompt_ids
        self.params = params
        self.output_ids = []
        self.is_cancelled = False
        self._worker = worker
        self._args = args = worker.args
        # The workers cut both the context and max_tokens down in silence.
        self._context = min(args.max_seq_len or np.inf, args.kv_cache_config.max_tokens or np.inf)
        self._max_tokens = min(params.max_tokens, self._context - len(prompt_ids))
        self._recital = None
        self.cached_tokens = 0
        self._sent = 0
        self._logprobs = []

    def allocate(self):
        self.cached_tokens = self._worker.recall(self.prompt_ids, self.cache_salt)

    def step(self):
        if len(self.prompt_ids) > self._args.max_num_tokens and not self._worker.prefills_in_chunks:
            return self.is_cancelled  # It never fits in a step.
        try:
            if self._recital is None:
                self._admit()
                # The prompt's blocks are stored after prefill, and the others when it is freed.
                self._worker.remember(self.prompt_ids, self.cache_salt)
            reason = "cancelled" if self.is_cancelled else self._sample_some()
        except ValueError as error:
            self._deliver(str(error))
            return True
        unsent = self.output_ids[self._sent :]
        if reason or not self._sent or len(unsent) >= self._args.stream_interval:
            self._deliver((unsent, self._logprobs[self._sent :], reason, self.cached_tokens))
            self._sent = len(self.output_ids)
        if reason:
            self._worker.remember(self.prompt_ids + self.output_ids, self.cache_salt)
        return reason is not None

    def abort(self):
        with self._worker.batcher.lock:
            self.is_cancelled = True
            if self in self._worker.batcher.waiting:
                self._worker.batcher.waiting.remove(self)  # With no response.

    def _admit(self):
        params = self.params
        if (room := self._context - len(self.prompt_ids)) <= 0:
            raise ValueError(f"`default_max_tokens` ({room}) must be greater than 0")
        if params.top_p == 0:
            raise ValueError("Assertion failed: topP.value() > 0.f")
        if not 0 <= (params.seed or 0) < 2**64:
            raise ValueError("incompatible function arguments")
        self._recital = self._worker.parrot.recite(self.prompt_ids, self._grammar())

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
        params, sampler = self.params, self._worker.sampler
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
