"""Each sampling field, on logits whose outcome can be worked out by hand."""

from collections import Counter

import pytest
import torch

from thinksplit.engines.base import Generation
from thinksplit.engines.transformers.sampler import Sampler
from thinksplit.protocol.sampling import Sampling

CHANCES = torch.tensor([0.15, 0.5, 0.05, 0.3])
ALL = torch.ones(4, dtype=torch.bool)


def choices(logits, count, prompt_ids=(), continued_ids=(), allowed=ALL, **fields):
    generation = Generation([*prompt_ids], count, Sampling(**fields), None, [*continued_ids])
    sampler = Sampler(generation, len(logits))
    return [sampler.choose(torch.as_tensor(logits), allowed) for _ in range(count)]


@pytest.mark.parametrize(
    ("fields", "weights"),
    [
        ({}, [15, 50, 5, 30]),
        ({"temperature": 0.5}, [15**2, 50**2, 5**2, 30**2]),
        ({"temperature": 1e-30}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 50, 0, 30]),
        ({"top_k": 99}, [15, 50, 5, 30]),
        ({"top_p": 0.9}, [15, 50, 0, 30]),
        ({"top_p": 0}, [0, 1, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"min_p": 0.5}, [0, 50, 0, 30]),
        ({"logit_bias": {1: -100.0}}, [15, 0, 5, 30]),
    ],
    ids=str,
)
def test_draws_follow_the_distribution(fields, weights):
    drawn = Counter(choices(CHANCES.log(), 2000, seed=1, **fields))
    assert set(drawn) == {token for token, weight in enumerate(weights) if weight}
    shares = [weight / sum(weights) for weight in weights]
    assert [drawn[token] / 2000 for token in range(4)] == pytest.approx(shares, abs=0.04)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"presence_penalty": 1.5}, [0, 1, 0, 0]),
        ({"frequency_penalty": 0.6}, [0, 0, 1, 0]),
        ({"repetition_penalty": 2.0}, [0, 1, 0, 0]),
        ({"presence_penalty": 1.5, "prompt_ids": [0]}, [0, 1, 0, 0]),
        ({"repetition_penalty": 2.0, "prompt_ids": [0]}, [1, 0, 0, 0]),
        ({"presence_penalty": 1.5, "continued_ids": [0]}, [1, 0, 0, 0]),
        ({"frequency_penalty": 0.6, "continued_ids": [0, 0]}, [1, 0, 1, 0]),
    ],
    ids=str,
)
def test_penalties_count_the_right_tokens(fields, expected):
    assert choices([4.0, 3.0, 0.0, -1.0], 4, temperature=0, **fields) == expected


def test_a_second_leg_draws_what_one_leg_would_have():
    whole = choices(CHANCES.log(), 30, seed=5)
    assert choices(CHANCES.log(), 20, continued_ids=whole[:10], seed=5) == whole[10:]


@pytest.mark.parametrize("temperature", [0, 1e-4, 1, 1e9])
def test_no_setting_chooses_a_forbidden_token(temperature):
    allowed = torch.tensor([False, False, True, False])
    extreme = {"logit_bias": {0: 1e39, 2: -1e39}, "temperature": temperature}
    assert choices(CHANCES.log(), 20, allowed=allowed, **extreme) == [2] * 20
