"""The token loop, cut into short slices so that generations can share one thread."""

from collections.abc import Generator

import torch

from thinksplit.engines.base import EngineSetup, Generation, Output
from thinksplit.engines.transformers.caches import CachedPrefix, KeptPrefixes
from thinksplit.engines.transformers.constraint import Constraint, LogitVocabulary
from thinksplit.engines.transformers.loading import load_model
from thinksplit.engines.transformers.options import TransformersOptions
from thinksplit.engines.transformers.sampler import Sampler, logprobs_of
from thinksplit.errors import GenerationError, RequestError
from thinksplit.split.scanner import Ending

Slices = Generator[Output, None, None]
"""A slice of time reads a piece of the prompt and yields no token, or writes one."""


class Decoder:
    """Built and used on one thread."""

    def __init__(self, setup: EngineSetup, options: TransformersOptions) -> None:
        self._model = model = load_model(setup, options)
        self._kept = KeptPrefixes(options.kept_caches if model.prefill_tokens else 0)
        self.vocabulary = LogitVocabulary(
            setup.checkpoint.tokenizer, model.logit_count, setup.end_ids
        )

    def slices(self, generation: Generation) -> Slices:
        token_ids = generation.prompt_ids + generation.continued_ids
        # On a GPU, an id out of range would take the whole process down.
        if not token_ids or not all(each in self._model.input_ids for each in token_ids):
            raise RequestError("the prompt is empty, or has a token that the model does not know")
        is_bound = generation.guide or generation.grammar
        constraint = Constraint(generation, self.vocabulary) if is_bound else None
        # Logits round differently with how the tokens were grouped, which would change the draws.
        sampling = generation.sampling
        piece = None if sampling.seed is None else self._model.prefill_tokens
        prefix = self._kept.take(token_ids, piece, sampling.cache_salt, sampling.lora)
        cached_tokens = min(len(prefix.token_ids), len(generation.prompt_ids))
        try:
            logits = yield from self._read(prefix, token_ids)
            for output in self._write(prefix, logits, generation, constraint):
                yield output._replace(cached_tokens=cached_tokens)
        except GeneratorExit:
            pass  # Stopped between slices, the cache is sound. After a failure it may not be.
        self._kept.keep(prefix)

    def _read(
        self, prefix: CachedPrefix, token_ids: list[int]
    ) -> Generator[Output, None, torch.Tensor]:
        size = self._model.prefill_tokens or len(token_ids)
        while True:
            start = len(prefix.token_ids)
            piece = token_ids[start : start + size]
            logits = self._model.read(prefix, piece)
            if start == prefix.repeatable and start % size == 0 and len(piece) == size:
                prefix.repeatable += size
            if len(prefix.token_ids) == len(token_ids):
                return logits
            yield Output([])

    def _write(
        self,
        prefix: CachedPrefix,
        logits: torch.Tensor,
        generation: Generation,
        constraint: Constraint | None,
    ) -> Generator[Output, None, None]:
        sampling = generation.sampling
        size, end_ids = self.vocabulary.size, self.vocabulary.end_ids
        sampler = Sampler(generation, size)
        for written in range(generation.max_tokens):
            logits = logits[:size]
            if logits.isnan().any():
                raise GenerationError("the model's logits are not numbers; try a wider dtype")
            allowed = constraint.allowed() if constraint else torch.ones(size, dtype=torch.bool)
            if written < sampling.min_tokens:
                allowed = _without_if_possible(allowed, end_ids)
            token = sampler.choose(logits, allowed)

            finish: Ending | None = None
            has_ended = token in end_ids and not sampling.ignore_eos
            is_over = constraint.advance(token) if constraint else has_ended
            if is_over or token in generation.stop_ids:
                finish = "stop"
            elif written + 1 == generation.max_tokens:
                finish = "length"
            count = sampling.logprobs
            logprobs = [] if count is None else [logprobs_of(token, logits, count)]
            yield Output([token], finish, logprobs)
            if finish:
                return
            logits = self._model.read(prefix, [token])


def _without_if_possible(allowed: torch.Tensor, token_ids: list[int]) -> torch.Tensor:
    others = allowed.clone()
    others[token_ids] = False
    return others if others.any() else allowed
