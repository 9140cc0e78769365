"""What TensorRT-LLM's executor expects of a request, through the LLM API or the C++ backend."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from thinksplit.engines.base import EngineSetup, Generation, is_greedy, moot_fields
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import NEUTRAL, Sampling

# The C++ sampler lowers a larger value in silence.
MAX_CPP_TOP_K = 1024


def effective(sampling: Sampling) -> Sampling:
    """Without the settings that cannot change the output, so that none is refused in vain."""
    changes = {name: getattr(NEUTRAL, name) for name in moot_fields(sampling)}
    if is_greedy(sampling):
        # This is the one spelling of greedy that every sampler takes.
        changes |= {"top_k": 1, "temperature": NEUTRAL.temperature, "top_p": NEUTRAL.top_p}
    return msgspec.structs.replace(sampling, **changes)


def seed_for(generation: Generation) -> int:
    """The C++ sampler takes no seed as 0, and would give every equal prompt the same answer."""
    seed = generation.sampling.seed
    if seed is None:
        return random.getrandbits(63)
    return (seed + len(generation.continued_ids)) % 2**63


@dataclass(frozen=True)
class Tokens:
    """What must be known of a model's tokens."""

    end_ids: tuple[int, ...]
    count: int | None
    """The width of the logits, which is often more than the tokenizer has."""

    @classmethod
    def of(cls, setup: EngineSetup) -> "Tokens":
        return cls(setup.end_ids, setup.checkpoint.text_config.get("vocab_size"))

    def check(self, sampling: Sampling) -> None:
        if sampling.min_tokens and len(self.end_ids) > 1:
            raise RequestError(
                "min_tokens: the model has several end tokens, "
                "and TensorRT-LLM holds back only one",
                param="min_tokens",
            )
        for token in sampling.logit_bias:
            if self.count is None:
                message = "logit_bias needs the vocab_size of the model's config.json"
                raise RequestError(message, param="logit_bias")
            if not 0 <= token < self.count:
                raise RequestError(
                    f"logit_bias: the model has no token {token}", param="logit_bias"
                )

    def ending(self, generation: Generation) -> tuple[int, ...]:
        """The tokens that end this generation. Only an end token can end a guided one."""
        is_endless = generation.sampling.ignore_eos and not generation.guide
        return (*(() if is_endless else self.end_ids), *generation.stop_ids)

    def bias(self, sampling: Sampling) -> NDArray[np.float32]:
        """One value for each logit. A wrong length would fail the whole batch."""
        values = np.zeros(self.count or 0, np.float32)
        values[list(sampling.logit_bias)] = list(sampling.logit_bias.values())
        return values


def through_first(end_ids: Sequence[int], token_ids: list[int]) -> tuple[list[int], bool]:
    """The tokens up to and with the first end token, and whether there was one.

    Speculation can run past one, and one that is the last allowed token is reported as `length`.
    """
    for position, token in enumerate(token_ids):
        if token in end_ids:
            return token_ids[: position + 1], True
    return token_ids, False
