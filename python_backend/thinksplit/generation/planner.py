"""Turns a request into a generation that the engine can run, or refuses it."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec

from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import Engine, EngineSetup, Generation, Output
from thinksplit.errors import ContextLengthError, RequestError
from thinksplit.generation.steering import SteeredTurn, Steering
from thinksplit.protocol.messages import Context, SamplingConfig
from thinksplit.protocol.sampling import Sampling, check_sampling
from thinksplit.splitter import Splitter

log = logging.getLogger("thinksplit")

_MODEL_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class Planner:
    def __init__(
        self, engine: Engine, setup: EngineSetup, splitter: Splitter, default_max_tokens: int
    ) -> None:
        self.context_length = engine.context_length
        self._engine = engine
        self._splitter = splitter
        self._encoder = PromptEncoder(setup.checkpoint)
        self._vocabulary_size = setup.checkpoint.tokenizer.get_vocab_size()
        self._default_max_tokens = default_max_tokens
        self._refuses_ignored_fields = setup.refuses_ignored_fields
        self._logged_fields: set[str] = set()
        self._defaults = _model_defaults(engine, setup.checkpoint.generation_config)

    async def plan(self, context: Context, prompt_ids: list[int]) -> AsyncGenerator[Output, None]:
        config = context.sampling
        room = self.context_length - len(prompt_ids)
        if room < 1:
            raise ContextLengthError(
                f"This model's maximum context length is {self.context_length} tokens, "
                f"and the prompt has {len(prompt_ids)}, which leaves no room for an answer."
            )
        sampling = _overlay(self._defaults, config)
        if (token_id := max(sampling.logit_bias, default=0)) >= self._vocabulary_size:
            raise RequestError(f"logit_bias names the token {token_id}, which does not exist")
        default = max(self._default_max_tokens, sampling.min_tokens)
        generation = Generation(prompt_ids, min(config.max_tokens or default, room), sampling)
        if sampling.min_tokens > generation.max_tokens:
            raise RequestError(f"min_tokens is more than the {generation.max_tokens} allowed")

        context.ignored_fields = self._ignored_fields(sampling)

        budget = None if config.thinking_token_budget == -1 else config.thinking_token_budget
        steering = Steering(context.split, budget, config.guide)
        if not steering.is_needed:
            self._engine.check(sampling, None)
            return self._engine.generate(generation)
        turn = SteeredTurn(self._engine, self._splitter, self._encoder, generation, steering)
        await turn.check()
        return turn.run()

    def engine_failure(self) -> str | None:
        return self._engine.failure()

    async def try_engine(self) -> None:
        generation = Generation(self._encoder.encode("Hello"), max_tokens=1)
        async with aclosing(self._engine.generate(generation)) as outputs:
            async for _ in outputs:
                pass

    def _ignored_fields(self, sampling: Sampling) -> list[str]:
        """Many clients always send a seed or a penalty, so refusing one would lock them out."""
        ignored = self._engine.ignored(sampling)
        for name, reason in ignored.items():
            if self._refuses_ignored_fields:
                raise RequestError(f"{name}: {reason}")
            if name not in self._logged_fields:
                self._logged_fields.add(name)
                log.warning("%s is accepted but not applied: %s", name, reason)
        return list(ignored)


def _overlay(sampling: Sampling, config: SamplingConfig) -> Sampling:
    given = {name: getattr(config, name) for name in Sampling.__struct_fields__}
    return msgspec.structs.replace(sampling, **{k: v for k, v in given.items() if v is not None})


def _model_defaults(engine: Engine, generation_config: dict[str, Any]) -> Sampling:
    defaults = Sampling()
    for name in _MODEL_DEFAULTS:
        try:
            candidate = _overlay(
                defaults, SamplingConfig(**check_sampling({name: generation_config.get(name)}))
            )
            engine.check(candidate, None)
            reason = engine.ignored(candidate).get(name)
        except RequestError as error:
            reason = str(error)
        if reason:
            log.warning("%s of generation_config.json is not applied: %s", name, reason)
        else:
            defaults = candidate
    return defaults
