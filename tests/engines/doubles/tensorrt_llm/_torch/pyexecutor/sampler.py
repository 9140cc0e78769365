"""Both samplers draw only among the tokens that tie for first place."""

import numpy as np

from ...executor.result import Logprob


class TorchSampler:
    keeps_end_id = True

    def __init__(self):
        self._generator = np.random.default_rng(42)

    def sample(self, logits, params, end_id, prompt_length, written):
        # The prompt counts towards the minimum.
        return _sample(logits, params, end_id, prompt_length + written, self._generator)

    def logprobs(self, logits, token, params):
        """Only the best, even if the chosen token is not among them."""
        return _listed(logits, np.argsort(-logits, kind="stable")[: params.logprobs].tolist())


class TRTLLMSampler:
    keeps_end_id = False

    def sample(self, logits, params, end_id, prompt_length, written):
        generator = np.random.default_rng([params.seed or 0, written])
        return _sample(logits, params, end_id, written, generator)

    def logprobs(self, logits, token, params):
        return _listed(logits, [token])


def _sample(logits, params, end_id, length, generator):
    if params.embedding_bias is not None:
        logits += params.embedding_bias
    if length < (params.min_tokens or 0):
        logits[end_id] = -np.inf
    is_unset = params.temperature is None and params.top_p is None and params.top_k is None
    if is_unset or params.temperature == 0 or params.top_k == 1:
        return int(logits.argmax())
    return int(generator.choice(np.flatnonzero(logits == logits.max())))


def _listed(logits, tokens):
    logprobs = logits - np.logaddexp.reduce(logits)
    return {token: Logprob(float(logprobs[token]), rank) for rank, token in enumerate(tokens, 1)}
