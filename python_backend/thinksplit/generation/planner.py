"""Turns a request into a generation that the engine can run, or refuses it."""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, NamedTuple

import msgspec

from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import (
    Engine,
    EngineSetup,
    Generation,
    Output,
    PlaysRecordings,
    check_fields,
)
from thinksplit.errors import ContextLengthError, RequestError
from thinksplit.generation.call_ban import call_ban
from thinksplit.generation.enforcement import Enforcement
from thinksplit.generation.landmarks import Landmarks
from thinksplit.generation.steering import SteeredTurn
from thinksplit.protocol.messages import RequestContext, SplitContext
from thinksplit.protocol.options import Defaults, merge_sampling
from thinksplit.protocol.sampling import Given, Sampling, check_sampling
from thinksplit.splitter import Splitter

log = logging.getLogger("thinksplit")

_MODEL_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class Plan(NamedTuple):
    outputs: AsyncGenerator[Output, None]
    ignored_fields: list[str]
    unenforced: str
    split: SplitContext


class Planner:
    def __init__(
        self, engine: Engine, setup: EngineSetup, splitter: Splitter, default_max_tokens: int
    ) -> None:
        self._engine = engine
        self._player = engine if isinstance(engine, PlaysRecordings) else None
        self._splitter = splitter
        self._encoder = PromptEncoder(setup.checkpoint)
        self._vocabulary_size = setup.checkpoint.tokenizer.get_vocab_size()
        self._refuses_ignored_fields = setup.refuses_ignored_fields
        self._logged_fields: set[str] = set()
        self._adapters = setup.adapters
        self.model_defaults = _model_defaults(engine, setup.checkpoint.generation_config)
        self._defaults = Defaults(sampling=self.model_defaults | {"max_tokens": default_max_tokens})
        added = setup.checkpoint.tokenizer.get_added_tokens_decoder()
        added_ids = {token.content: token_id for token_id, token in added.items()}
        self._call_ban = call_ban(engine, splitter.family, added_ids)
        self._landmarks = Landmarks(splitter.family, added_ids)
        self._enforcement = Enforcement(engine, splitter, self._landmarks)

    @property
    def bans_calls(self) -> bool:
        return bool(self._call_ban)

    async def plan(
        self,
        context: RequestContext,
        prompt_ids: list[int],
        choice: int = 0,
        on_progress: Callable[[], None] = lambda: None,
    ) -> Plan:
        """`on_progress` hears of the engine's work that a plan's outputs do not show."""
        if self._player and (it := await self._player.reproduce(context.split, prompt_ids, choice)):
            # Its tokens were steered and cut when they were recorded.
            return Plan(it.outputs, [], "", it.context)
        context_length = self._engine.context_length
        room = context_length - len(prompt_ids)
        if room < 1:
            raise ContextLengthError(
                f"This model's maximum context length is {context_length} tokens, "
                f"and the prompt has {len(prompt_ids)}, which leaves no room for an answer."
            )
        config = merge_sampling(context.sampling, [*context.defaults, self._defaults])
        sampling = config.for_engine()
        if choice and sampling.seed is not None:  # Otherwise all choices would be alike.
            sampling = msgspec.structs.replace(sampling, seed=(sampling.seed + choice) % 2**64)
        if (token_id := max(sampling.logit_bias, default=0)) >= self._vocabulary_size:
            message = f"logit_bias names the token {token_id}, which does not exist"
            raise RequestError(message, param="logit_bias")
        if sampling.lora is not None and sampling.lora not in self._adapters:
            raise RequestError(f"Unknown LoRA: {sampling.lora[:200]}", param="model")
        if self._call_ban and context.split.options.tool_choice == "none":
            bias = sampling.logit_bias | self._call_ban
            sampling = msgspec.structs.replace(sampling, logit_bias=bias)
        generation = Generation(prompt_ids, min(config.max_tokens, room), sampling)
        if sampling.min_tokens > generation.max_tokens:
            message = f"min_tokens is more than the {generation.max_tokens} allowed"
            raise RequestError(message, param="min_tokens")
        ignored_fields = self._ignored_fields(sampling)

        self._engine.check(sampling, None)
        demands, unenforced = await self._enforcement.settle(context.split.options, config)
        if demands.thinking_budget is not None:
            self._splitter.warn_if_unsplit("a thinking budget")
        if not demands.need_steering:
            return Plan(
                self._engine.generate(generation), ignored_fields, unenforced, context.split
            )
        model = self._engine, self._splitter, self._encoder, self._landmarks
        turn = SteeredTurn(*model, generation, demands, on_progress)
        return Plan(turn.run(), ignored_fields, unenforced, context.split)

    def engine_failure(self) -> str | None:
        return self._engine.failure()

    async def try_engine(self) -> None:
        generation = Generation(self._encoder.encode("Hello"), max_tokens=1)
        async with aclosing(self._engine.generate(generation)) as outputs:
            async for _ in outputs:
                pass

    def _ignored_fields(self, sampling: Sampling) -> list[str]:
        """Many clients always send a seed or a penalty, so refusing one would lock them out."""
        ignored = check_fields(self._engine, sampling)
        for name, reason in ignored.items():
            if self._refuses_ignored_fields:
                raise RequestError(f"{name}: {reason}", param=name)
            if name not in self._logged_fields:
                self._logged_fields.add(name)
                log.warning("%s is accepted but not applied: %s", name, reason)
        return list(ignored)


def _model_defaults(engine: Engine, generation_config: dict[str, Any]) -> Given:
    """Those values of the model's own that the engine applies."""
    defaults: Given = {}
    for name in _MODEL_DEFAULTS:
        try:
            candidate = defaults | check_sampling({name: generation_config.get(name)})
            engine.check(Sampling(**candidate), None)
            reason = check_fields(engine, Sampling(**candidate)).get(name)
        except RequestError as error:
            reason = str(error)
        if reason:
            log.warning("%s of generation_config.json is not applied: %s", name, reason)
        else:
            defaults = candidate
    return defaults
