"""Thinking budgets, guides that wait for the reasoning, and forced calls, for every engine.

A turn is generated in legs. The model runs freely until its reasoning closes or its budget is
spent; then text is forced or a guide binds, and it goes on from there, which the prefix cache
makes cheap. All legs share one `max_tokens`. Forced tokens are output like any other, and tokens
that are discarded were never output.
"""

import asyncio
import codecs
import json
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import Engine, Generation, Output
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Guide, TokenLogprobs
from thinksplit.split.events import CallStart, Content
from thinksplit.split.family import Family, JsonSyntax
from thinksplit.split.options import SplitOptions
from thinksplit.split.scanner import Ending
from thinksplit.split.stream import Phase
from thinksplit.splitter import Splitter

Outputs = AsyncGenerator[Output, None]

_CERTAIN = TokenLogprobs(0.0, [])


@dataclass(frozen=True)
class Steering:
    split: SplitOptions
    thinking_budget: int | None = None
    guide: Guide | None = None

    @property
    def binds(self) -> bool:
        return bool(self.guide or self.split.forced_tools)

    @property
    def may_call(self) -> bool:
        """Whether the model itself chooses between a call and an answer."""
        return bool(self.split.tools) and self.split.tool_choice == "auto"

    @property
    def is_needed(self) -> bool:
        return self.binds or self.thinking_budget is not None


class SteeredTurn:
    def __init__(
        self,
        engine: Engine,
        splitter: Splitter,
        encoder: PromptEncoder,
        generation: Generation,
        steering: Steering,
    ) -> None:
        self._engine = engine
        self._splitter = splitter
        self._encode = encoder.encode_piece
        self._generation = generation
        self._steering = steering
        self._forcing = splitter.family.forcing

        tools = steering.split.tools if steering.may_call else None
        self._watcher = splitter.stream(
            generation.prompt_ids, start_state=steering.split.start_state, tools=tools
        )
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._output: list[int] = []
        self._ending: Output | None = None
        """How the last leg ended, if it ran to its end."""
        self._cached_tokens: int | None = None
        self._owed = ""
        """The framing that the model would write next, if an answer is forced now."""
        self._is_calling = False
        self._block_start: int | None = None

    async def run(self) -> Outputs:
        for part in self._parts():
            async with aclosing(part):
                async for output in part:
                    yield output
        token_ids, finish_reason, logprobs, _ = self._ending or Output((), "length")
        yield Output(token_ids, finish_reason, logprobs, self._cached_tokens or 0)

    async def check(self) -> None:
        """Raises a `RequestError` for what this engine or family cannot enforce."""
        sampling, steering = self._generation.sampling, self._steering
        self._engine.check(sampling, steering.guide)
        if steering.binds and (sampling.ignore_eos or sampling.min_tokens):
            raise RequestError(
                "ignore_eos and min_tokens cannot go with a response_format or a forced tool_choice"
            )
        if not steering.split.forced_tools:
            return
        if self._forcing.call is None:
            family = self._splitter.family.name
            raise RequestError(f"tool_choice cannot be enforced: {family} has no syntax for calls")
        if self._forcing.call.json_arguments:
            for tool in steering.split.forced_tools:
                self._engine.check(sampling, _arguments_guide(tool))
                await asyncio.sleep(0)  # Hundreds of schemas take seconds; other streams go on.

    def _parts(self) -> Iterator[Outputs]:
        """The plan. Each part has run by the time that the next is chosen."""
        steering, forcing = self._steering, self._forcing
        opening = "" if self._watcher.phase is Phase.ANSWER else forcing.before_answer
        if not self._is_time_to_steer():
            yield self._run_freely()
        is_reasoning = self._watcher.phase is Phase.REASONING
        if is_reasoning and (self._ending is None or (steering.binds and self._has_stopped())):
            # The budget is spent, or the model would leave without the answer that it owes.
            yield self._force(forcing.close_reasoning + forcing.after_reasoning)
            if not steering.binds and not steering.may_call:
                yield self._force(opening)
            if not self._is_time_to_steer():
                yield self._run_freely()

        if not steering.binds or self._is_calling or (self._ending and not self._has_stopped()):
            return
        if steering.split.forced_tools:
            yield self._force(self._owed)
            yield from self._call_parts(steering.split.forced_tools)
        else:
            yield self._force(self._owed + opening)
            yield self._run_leg(steering.guide)

    def _call_parts(self, tools: list[dict[str, Any]]) -> Iterator[Outputs]:
        frame = self._forcing.call
        assert frame is not None
        by_name = {tool["name"]: tool for tool in tools}
        chosen: list[str] = []
        yield self._begin_call(frame.before_name, list(by_name), frame.after_name, chosen)
        if frame.json_arguments:
            yield self._run_leg(_arguments_guide(by_name[chosen[0]]))
            if not self._has_stopped():
                return
            may_go_on = self._steering.split.parallel_tool_calls
            models_own = _after_last_call(self._splitter.family) if may_go_on else ""
            yield self._force(frame.after_arguments.removesuffix(models_own))
            if self._output[-1] in self._splitter.end_ids or not may_go_on or not self._room:
                self._ending = self._ending or Output((), "stop")
                return
        yield self._run_leg()

    @property
    def _room(self) -> int:
        return self._generation.max_tokens - len(self._output)

    def _has_stopped(self) -> bool:
        return self._ending is not None and self._ending.finish_reason == "stop"

    def _is_time_to_steer(self) -> bool:
        steering, watcher = self._steering, self._watcher
        if watcher.phase is Phase.REASONING:
            # The watcher's own count pauses inside what may yet prove to be a call.
            if self._block_start is None:
                self._block_start = watcher.output_tokens - watcher.reasoning_tokens
            budget, spent = steering.thinking_budget, watcher.output_tokens - self._block_start
            is_mid_character = bool(self._characters.getstate()[0])
            return budget is not None and spent >= budget + (3 if is_mid_character else 0)
        return watcher.phase is Phase.ANSWER and steering.binds and not steering.may_call

    async def _run_freely(self) -> Outputs:
        """Until it is time to steer. Under a guide, what begins an answer is discarded."""
        held: list[Output] = []
        async with aclosing(self._tokens()) as tokens:
            async for token in tokens:
                was_reasoning = self._watcher.phase is Phase.REASONING
                events = self._watcher.feed(token.token_ids)
                is_reasoning = self._watcher.phase is Phase.REASONING
                self._is_calling |= any(isinstance(event, CallStart) for event in events)
                held.append(token)
                if was_reasoning or is_reasoning or self._is_calling or not self._steering.binds:
                    self._owed = self._forcing.after_reasoning if was_reasoning else ""
                    for output in held:
                        yield self._emit(output)
                    held.clear()
                elif any(isinstance(event, Content) for event in events):
                    return
                if self._is_time_to_steer():
                    return

    async def _begin_call(
        self, before: str, names: list[str], after: str, chosen: list[str]
    ) -> Outputs:
        """Let the model start on a name, then force the offered one that agrees best with it."""
        written = ""
        if len(names) > 1:
            async with aclosing(self._tokens(prefix=self._encode(before))) as tokens:
                async for token in tokens:
                    written += self._splitter.token_bytes(*token.token_ids).decode(errors="replace")
                    if sum(name.startswith(written.lstrip()) for name in names) < 2:
                        break
        chosen.append(_closest(names, written.lstrip()))
        async for output in self._force(before + chosen[0] + after):
            yield output

    async def _force(self, text: str) -> Outputs:
        token_ids = self._encode(text)
        self._ending = Output((), "length") if len(token_ids) > self._room else None
        self._owed = ""
        if token_ids := token_ids[: self._room]:
            self._watcher.feed(token_ids)
            wants_logprobs = self._generation.sampling.logprobs is not None
            yield self._emit(Output(token_ids, None, [_CERTAIN] * len(token_ids) * wants_logprobs))

    async def _run_leg(self, guide: Guide | None = None) -> Outputs:
        async with aclosing(self._tokens(guide)) as tokens:
            async for token in tokens:
                yield self._emit(token)

    def _emit(self, output: Output) -> Output:
        self._output += output.token_ids
        for token_id in output.token_ids:
            self._characters.decode(self._splitter.token_bytes(token_id))
        return output

    async def _tokens(self, guide: Guide | None = None, prefix: Sequence[int] = ()) -> Outputs:
        """One leg, a token at a time. Its end token waits in `_ending`, as more may follow."""
        self._ending = None
        room = self._room - len(prefix)
        if room < 1:
            self._ending = Output((), "length")
            return
        sampling = self._generation.sampling
        min_tokens = max(0, sampling.min_tokens - len(self._output))
        leg = replace(
            self._generation,
            max_tokens=room,
            sampling=msgspec.structs.replace(sampling, min_tokens=min_tokens),
            guide=guide,
            continued_ids=[*self._output, *prefix],
        )
        finish_reason: Ending | None = None
        async with aclosing(self._engine.generate(leg)) as outputs:
            async for token_ids, finish_reason, logprobs, cached_tokens in outputs:
                if self._cached_tokens is None and (token_ids or cached_tokens):
                    self._cached_tokens = cached_tokens  # Later legs only find their own prefix.
                count = len(token_ids)
                if finish_reason == "stop" and count and token_ids[-1] in self._splitter.end_ids:
                    count -= 1
                for index in range(count):
                    yield Output(token_ids[index : index + 1], None, logprobs[index : index + 1])
                if finish_reason:
                    self._ending = Output(token_ids[count:], finish_reason, logprobs[count:])


def _after_last_call(family: Family) -> str:
    """What ends a group of calls. Forcing it would leave the model no place for another."""
    syntax = family.calls[0] if family.calls else None
    if isinstance(syntax, JsonSyntax) and syntax.in_list:
        return "]" + syntax.call_close + syntax.close
    return syntax.close if syntax and syntax.call_open else ""


def _closest(names: list[str], written: str) -> str:
    """The name that shares the longest start with what was written; on a tie, the shortest."""
    for length in range(len(written), 0, -1):
        if fitting := [name for name in names if name.startswith(written[:length])]:
            return min(fitting, key=len)
    return names[0]


def _arguments_guide(tool: dict[str, Any]) -> Guide:
    schema = tool.get("parameters") or {"properties": {}, "additionalProperties": False}
    return Guide("json_schema", json.dumps({"type": "object"} | schema))
