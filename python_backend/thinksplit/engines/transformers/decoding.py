"""The token loop, cut into short turns so that generations can share one thread."""

from collections.abc import Generator

import torch

from thinksplit.engines.base import EngineSetup, Generation, Output
from thinksplit.engines.transformers.caches import Context, KeptContexts
from thinksplit.engines.transformers.constraint import Constraint, Vocabulary
from thinksplit.engines.transformers.loading import load_model
from thinksplit.engines.transformers.options import LocalOptions
from thinksplit.engines.transformers.sampler import Sampler, logprobs_of
from thinksplit.errors import GenerationError, RequestError
from thinksplit.split.scanner import Ending

Turns = Generator[Output | None, None, None]
"""A turn reads a piece of the prompt and yields None, or writes a token."""


class Decoder:
    """Built and used on one thread."""

    def __init__(self, setup: EngineSetup, options: LocalOptions) -> None:
        self._model = model = load_model(setup, options)
        self._kept = KeptContexts(options.kept_caches if model.prefill_tokens else 0)
        self.vocabulary = Vocabulary(setup.checkpoint.tokenizer, model.logit_count, setup.end_ids)

    def turns(self, generation: Generation) -> Turns:
        token_ids = generation.prompt_ids + generation.continued_ids
        # On a GPU, an id out of range would take the whole process down.
        if not token_ids or not all(each in self._model.input_ids for each in token_ids):
            raise RequestError("the prompt is empty, or has a token that the model does not know")
        guide = generation.guide
        constraint = Constraint(guide, self.vocabulary) if guide else None
        # Logits round differently with how the tokens were grouped, which would change the draws.
        is_seeded = generation.sampling.seed is not None
        piece = self._model.prefill_tokens if is_seeded else None
        context = self._kept.take(token_ids, piece, generation.sampling.cache_salt)
        cached_tokens = min(len(context.token_ids), len(generation.prompt_ids))
        try:
            logits = yield from self._read(context, token_ids)
            for output in self._write(context, logits, generation, constraint):
                yield output._replace(cached_tokens=cached_tokens)
        except GeneratorExit:
            pass  # Stopped between turns, the cache is sound. After a failure it may not be.
        self._kept.keep(context)

    def _read(self, context: Context, token_ids: list[int]) -> Generator[None, None, torch.Tensor]:
        size = self._model.prefill_tokens or len(token_ids)
        while True:
            start = len(context.token_ids)
            piece = token_ids[start : start + size]
            logits = self._model.read(context, piece)
            if start == context.repeatable and start % size == 0 and len(piece) == size:
                context.repeatable += size
            if len(context.token_ids) == len(token_ids):
                return logits
            yield None

    def _write(
        self,
        context: Context,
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
            if constraint.advance(token) if constraint else has_ended:
                finish = "stop"
            elif written + 1 == generation.max_tokens:
                finish = "length"
            count = sampling.logprobs
            logprobs = [] if count is None else [logprobs_of(token, logits, count)]
            yield Output([token], finish, logprobs)
            if finish:
                return
            logits = self._model.read(context, [token])


def _without_if_possible(allowed: torch.Tensor, token_ids: list[int]) -> torch.Tensor:
    others = allowed.clone()
    others[token_ids] = False
    return others if others.any() else allowed
