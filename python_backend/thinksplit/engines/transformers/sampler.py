"""Choosing one sequence's next token from its logits."""

import math
import random

import torch

from thinksplit.engines.base import GREEDY_BELOW, Generation
from thinksplit.protocol.sampling import Sampling, TokenLogprobs


class Sampler:
    """Penalties and bias come first, then the mask, temperature, top-k, top-p and min-p."""

    def __init__(self, generation: Generation, vocabulary_size: int) -> None:
        def counts(token_ids: list[int]) -> torch.Tensor:
            ids = torch.tensor(token_ids, dtype=torch.long)
            return ids.bincount(minlength=vocabulary_size)[:vocabulary_size]

        self._sampling = generation.sampling
        self._is_in_prompt = counts(generation.prompt_ids) > 0
        self._times_written = counts(generation.continued_ids)
        self._position = len(generation.continued_ids)

    def choose(self, logits: torch.Tensor, allowed: torch.Tensor) -> int:
        # Extreme settings must not leave an allowed token level with the forbidden ones.
        scores = self._adjusted(logits).nan_to_num().masked_fill(~allowed, -math.inf)
        if self._sampling.temperature < GREEDY_BELOW:
            token = int(scores.argmax())
        else:
            token = self._draw(*_candidates(scores, self._sampling))
        self._times_written[token] += 1
        self._position += 1
        return token

    def _adjusted(self, logits: torch.Tensor) -> torch.Tensor:
        sampling = self._sampling
        scores = logits.clone()
        if (penalty := sampling.repetition_penalty) != 1:
            lowered = torch.where(scores > 0, scores / penalty, scores * penalty)
            scores = torch.where(self._is_in_prompt | (self._times_written > 0), lowered, scores)
        if sampling.presence_penalty or sampling.frequency_penalty:
            scores -= torch.where(self._times_written > 0, sampling.presence_penalty, 0.0)
            scores -= sampling.frequency_penalty * self._times_written
        if bias := sampling.logit_bias:
            scores[list(bias)] += torch.tensor(list(bias.values()))
        return scores

    def _draw(self, token_ids: torch.Tensor, weights: torch.Tensor) -> int:
        # Seeded by position, a generation that continues another does not repeat its draws.
        seed = self._sampling.seed
        chance = random.Random(None if seed is None else f"{seed} {self._position}").random()
        ends = weights.cumsum(0)
        return int(token_ids[torch.searchsorted(ends, (1 - chance) * ends[-1])])


def _candidates(scores: torch.Tensor, sampling: Sampling) -> tuple[torch.Tensor, torch.Tensor]:
    """The token ids that may be drawn, and their weights."""
    token_ids = torch.arange(len(scores))
    if sampling.top_k:
        scores, token_ids = scores.topk(min(sampling.top_k, len(scores)))
    elif sampling.top_p < 1:
        scores, token_ids = scores.sort(descending=True)
    weights = (scores.double() / sampling.temperature).softmax(0)
    is_kept = weights >= sampling.min_p * weights.max()
    if sampling.top_p < 1:
        is_kept &= weights.cumsum(0) - weights <= sampling.top_p
    return token_ids[is_kept], weights[is_kept]


def logprobs_of(token: int, logits: torch.Tensor, alternatives: int) -> TokenLogprobs:
    """The model's own probabilities, before any setting or guide changes them."""
    logprobs = logits.log_softmax(0)
    values, token_ids = logprobs.topk(min(alternatives, len(logprobs)))
    best = list(zip(token_ids.tolist(), values.tolist(), strict=True))
    return TokenLogprobs(float(logprobs[token]), best)
