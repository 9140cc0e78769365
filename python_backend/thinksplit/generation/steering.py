"""Thinking budgets, guides that wait for the reasoning, and forced calls, for every engine.

A turn is generated in legs. A leg is one call of `Engine.generate`, which continues the turn's
output so far; the prefix cache makes that cheap. The model runs freely until its reasoning closes
or its budget is spent. Then text is forced or a guide binds, and the next leg goes on from there.
All legs share one `max_tokens`. Forced tokens are output like any other, and tokens that are
discarded were never output.

`SteeredTurn` is a state machine. In each state it forces text or runs a leg, which yields output
and then one `_Result`. `_next_state` holds every transition.
"""

import codecs
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import msgspec

from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import Engine, Generation, Output
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Guide, TokenLogprobs
from thinksplit.split.events import CallStart, Content
from thinksplit.split.family import CallFrame
from thinksplit.split.options import SplitOptions
from thinksplit.split.stream import Phase
from thinksplit.splitter import Splitter

_CERTAIN = TokenLogprobs(0.0, [])
_MAX_CONTINUATION_BYTES = 3
"""A budget waits this many tokens at most for the rest of a UTF-8 character."""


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


class _State(Enum):
    FREE = auto()
    """The model writes until it is time to steer."""
    CLOSING_REASONING = auto()
    """The budget is spent, or the model would leave without the answer that it owes."""
    RESUMED = auto()
    """The model writes freely again, after its reasoning was closed for it."""
    OPENING_ANSWER = auto()
    """The framing that precedes an answer is forced."""
    GUIDED_ANSWER = auto()
    """The model writes its answer under the request's guide."""
    BEFORE_CALL = auto()
    """The framing that precedes a call is forced."""
    CALLING = auto()
    """A call is forced up to its arguments, and the model writes those."""
    CLOSING_CALL = auto()
    """The text that follows guided arguments is forced."""
    AFTER_CALL = auto()
    """The model may add further calls."""
    DONE = auto()


class _Outcome(Enum):
    STOPPED = auto()
    """The model ended the leg, or completed its guide."""
    OUT_OF_ROOM = auto()
    """The turn has reached `max_tokens`, or the engine's own limit."""
    INTERRUPTED = auto()
    """The leg was left before its end, or never begun, because it is time to steer."""
    FORCED = auto()
    """All of the forced text was written."""


@dataclass(frozen=True)
class _Result:
    """How a leg or a forced text ended. Its end token is output only if the turn ends here too."""

    outcome: _Outcome
    end_ids: Sequence[int] = ()
    logprobs: Sequence[TokenLogprobs] = ()


_Writing = AsyncGenerator[Output | _Result, None]
"""Outputs without a finish reason, and then exactly one result."""


class SteeredTurn:
    def __init__(
        self,
        engine: Engine,
        splitter: Splitter,
        encoder: PromptEncoder,
        generation: Generation,
        steering: Steering,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_progress` hears of each output of the engine, even one that is empty or discarded."""
        self._on_progress = on_progress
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
        starts_in_answer = self._watcher.phase is Phase.ANSWER
        self._before_answer = "" if starts_in_answer else self._forcing.before_answer
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._output: list[int] = []
        self._cached_tokens: int | None = None
        self._owed = ""
        """The framing that the model would write next, if an answer is forced now."""
        self._is_calling = False
        """Whether the model has begun a call of its own accord."""
        self._block_start: int | None = None

    async def check(self, check_guide: Callable[[Guide], Awaitable[None]]) -> None:
        """Raises a `RequestError` for what this engine or family cannot enforce."""
        sampling, steering = self._generation.sampling, self._steering
        if steering.guide:
            await check_guide(steering.guide)
        if steering.binds and (sampling.ignore_eos or sampling.min_tokens):
            raise RequestError(
                "ignore_eos and min_tokens cannot go with a response_format "
                "or a forced tool_choice",
                param="ignore_eos" if sampling.ignore_eos else "min_tokens",
            )
        if not steering.split.forced_tools:
            return
        if self._forcing.call is None:
            family = self._splitter.family.name
            message = f"tool_choice cannot be enforced: {family} has no syntax for calls"
            raise RequestError(message, param="tool_choice")
        if self._forcing.call.json_arguments:
            for tool in steering.split.forced_tools:
                with _blaming_tools():
                    await check_guide(_arguments_guide(tool))

    async def run(self) -> AsyncGenerator[Output, None]:
        state = _State.FREE
        while state is not _State.DONE:
            async with aclosing(self._write(state)) as items:
                async for item in items:
                    if isinstance(item, _Result):
                        result = item
                    else:
                        self._record(item)
                        yield item
            state = self._next_state(state, result.outcome)
        is_complete = result.outcome in (_Outcome.STOPPED, _Outcome.FORCED)
        cached_tokens = self._cached_tokens or 0
        yield Output(
            result.end_ids, "stop" if is_complete else "length", result.logprobs, cached_tokens
        )

    def _write(self, state: _State) -> _Writing:
        match state:
            case _State.FREE | _State.RESUMED:
                return self._run_freely()
            case _State.CLOSING_REASONING:
                return self._force(self._forcing.close_reasoning + self._forcing.after_reasoning)
            case _State.OPENING_ANSWER:
                return self._force(self._owed + self._before_answer)
            case _State.GUIDED_ANSWER:
                return self._run_leg(self._steering.guide)
            case _State.BEFORE_CALL:
                return self._force(self._owed)
            case _State.CALLING:
                return self._call()
            case _State.CLOSING_CALL:
                return self._force(self._call_closing())
            case _State.AFTER_CALL:
                return self._run_leg()
        raise AssertionError(f"nothing is written in {state}")

    def _next_state(self, state: _State, outcome: _Outcome) -> _State:
        steering = self._steering
        if outcome is _Outcome.OUT_OF_ROOM:
            return _State.DONE
        is_reasoning = self._watcher.phase is Phase.REASONING
        match state:
            case _State.FREE if is_reasoning and (
                outcome is _Outcome.INTERRUPTED or steering.binds
            ):
                return _State.CLOSING_REASONING
            case _State.FREE | _State.RESUMED if steering.binds and not self._is_calling:
                return _State.BEFORE_CALL if steering.split.forced_tools else _State.OPENING_ANSWER
            case _State.CLOSING_REASONING:
                is_plain_answer = not steering.binds and not steering.may_call
                return _State.OPENING_ANSWER if is_plain_answer else _State.RESUMED
            case _State.OPENING_ANSWER:
                return _State.GUIDED_ANSWER if steering.binds else _State.RESUMED
            case _State.BEFORE_CALL:
                return _State.CALLING
            case _State.CALLING if self._frame.json_arguments and outcome is _Outcome.STOPPED:
                return _State.CLOSING_CALL
            case _State.CLOSING_CALL if self._may_call_again():
                return _State.AFTER_CALL
        return _State.DONE

    @property
    def _room(self) -> int:
        return self._generation.max_tokens - len(self._output)

    @property
    def _frame(self) -> CallFrame:
        assert self._forcing.call is not None, "`check` refuses a family without calls"
        return self._forcing.call

    def _record(self, output: Output) -> None:
        self._output += output.token_ids
        for token_id in output.token_ids:
            self._characters.decode(self._splitter.token_bytes(token_id))

    def _is_time_to_steer(self) -> bool:
        steering, watcher = self._steering, self._watcher
        if watcher.phase is not Phase.REASONING:
            return watcher.phase is Phase.ANSWER and steering.binds and not steering.may_call
        if steering.thinking_budget is None:
            return False
        # The watcher's own count pauses inside what may yet prove to be a call.
        if self._block_start is None:
            self._block_start = watcher.output_tokens - watcher.reasoning_tokens
        unfinished_character, _ = self._characters.getstate()
        grace = _MAX_CONTINUATION_BYTES if unfinished_character else 0
        return watcher.output_tokens - self._block_start >= steering.thinking_budget + grace

    async def _run_freely(self) -> _Writing:
        """Run a leg until it is time to steer. If the turn is bound, a free answer is discarded."""
        if self._is_time_to_steer():
            yield _Result(_Outcome.INTERRUPTED)
            return
        held: list[Output] = []
        async with aclosing(self._run_leg()) as items:
            async for item in items:
                if isinstance(item, _Result):
                    yield item
                    return
                was_reasoning = self._watcher.phase is Phase.REASONING
                events = self._watcher.feed(item.token_ids)
                is_reasoning = self._watcher.phase is Phase.REASONING
                self._is_calling |= any(isinstance(event, CallStart) for event in events)
                held.append(item)
                if was_reasoning or is_reasoning or self._is_calling or not self._steering.binds:
                    self._owed = self._forcing.after_reasoning if was_reasoning else ""
                    for output in held:
                        yield output
                    held.clear()
                elif any(isinstance(event, Content) for event in events):
                    break
                if self._is_time_to_steer():
                    break
        yield _Result(_Outcome.INTERRUPTED)

    async def _call(self) -> _Writing:
        frame = self._frame
        tools = {tool["name"]: tool for tool in self._steering.split.forced_tools}
        name = await self._choose_name(list(tools))
        async for item in self._force(self._unwritten(frame.head(name))):
            # The result is left to the leg, which finds no room if this text was cut.
            if isinstance(item, Output):
                yield item
        guide = _arguments_guide(tools[name]) if frame.json_arguments else None
        with _blaming_tools():
            async with aclosing(self._run_leg(guide)) as items:
                async for item in items:
                    yield item

    async def _choose_name(self, names: list[str]) -> str:
        """Let the model start on a name, and take the offered one that agrees best with it."""
        if len(names) == 1:
            return names[0]
        written, prefix = "", self._encode(self._unwritten(self._frame.before_name))
        async with aclosing(self._run_leg(prefix=prefix)) as items:
            async for item in items:
                if isinstance(item, _Result):
                    break
                written += self._splitter.token_bytes(*item.token_ids).decode(errors="replace")
                if sum(name.startswith(written.lstrip()) for name in names) < 2:
                    break
        return _closest(names, written.lstrip())

    def _unwritten(self, text: str) -> str:
        """The text, less a start that the prompt ends with, as Functionary's does with `>>>`."""
        if self._output:
            return text
        last_ids = self._generation.prompt_ids[-len(text) :]
        end = b"".join(map(self._splitter.token_bytes, last_ids)).decode(errors="replace")
        return next(text[at:] for at in range(len(text), -1, -1) if end.endswith(text[:at]))

    def _call_closing(self) -> str:
        if not self._steering.split.parallel_tool_calls:
            return self._frame.after_arguments
        return self._frame.after_arguments.removesuffix(self._frame.after_last_call)

    def _may_call_again(self) -> bool:
        has_ended_turn = self._output[-1] in self._splitter.end_ids
        return self._steering.split.parallel_tool_calls and self._room > 0 and not has_ended_turn

    async def _force(self, text: str) -> _Writing:
        """Write as much of the text as there is room for."""
        token_ids = self._encode(text)
        fits = len(token_ids) <= self._room
        self._owed = ""
        if token_ids := token_ids[: self._room]:
            self._watcher.feed(token_ids)
            wants_logprobs = self._generation.sampling.logprobs is not None
            yield Output(token_ids, None, [_CERTAIN] * len(token_ids) if wants_logprobs else [])
        yield _Result(_Outcome.FORCED if fits else _Outcome.OUT_OF_ROOM)

    async def _run_leg(self, guide: Guide | None = None, prefix: Sequence[int] = ()) -> _Writing:
        """Yield the engine's tokens one at a time. The model reads `prefix`, which is no output."""
        room = self._room - len(prefix)
        if room < 1:
            yield _Result(_Outcome.OUT_OF_ROOM)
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
        result = _Result(_Outcome.INTERRUPTED)
        async with aclosing(self._engine.generate(leg)) as outputs:
            async for token_ids, finish_reason, logprobs, cached_tokens in outputs:
                self._on_progress()
                if self._cached_tokens is None and (token_ids or cached_tokens):
                    self._cached_tokens = cached_tokens  # Later legs only find their own prefix.
                count = len(token_ids)
                if finish_reason == "stop" and count and token_ids[-1] in self._splitter.end_ids:
                    count -= 1
                for index in range(count):
                    yield Output(token_ids[index : index + 1], None, logprobs[index : index + 1])
                if finish_reason:
                    outcome = _Outcome.STOPPED if finish_reason == "stop" else _Outcome.OUT_OF_ROOM
                    result = _Result(outcome, token_ids[count:], logprobs[count:])
        yield result


@contextmanager
def _blaming_tools() -> Iterator[None]:
    """An engine cannot tell that the guide which it refuses is made of a tool's schema."""
    try:
        yield
    except RequestError as error:
        if error.param == "guide":
            error.param = "tools"
        raise


def _closest(names: list[str], written: str) -> str:
    """The name that shares the longest start with what was written; on a tie, the shortest."""
    for length in range(len(written), 0, -1):
        if fitting := [name for name in names if name.startswith(written[:length])]:
            return min(fitting, key=len)
    return names[0]


def _arguments_guide(tool: dict[str, Any]) -> Guide:
    schema = tool.get("parameters") or {"properties": {}, "additionalProperties": False}
    return Guide("json_schema", json.dumps({"type": "object"} | schema))
