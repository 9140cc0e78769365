"""Thinking budgets, guides that wait for the reasoning, and calls that are forced, held or barred.

`SteeredTurn` is a state machine above any engine. The model writes freely until `FreeWriting` has a
cue. Then text is forced or a mask binds. `_next_state` holds every transition.
"""

import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from enum import Enum, auto

from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import Engine, Generation, Output
from thinksplit.errors import GenerationError, RequestError
from thinksplit.generation.demands import Demands
from thinksplit.generation.framed_call import FramedCall
from thinksplit.generation.free_writing import Cue, FreeWriting
from thinksplit.generation.landmarks import Landmarks
from thinksplit.generation.legs import Legs, Outcome, Writing
from thinksplit.generation.transcript import Transcript
from thinksplit.split.options import SplitOptions
from thinksplit.split.scanner import Ending
from thinksplit.split.stream import Phase
from thinksplit.split.syntax import Call
from thinksplit.splitter import Splitter

log = logging.getLogger("thinksplit")


class _State(Enum):
    FREE = auto()
    """The model writes without a mask."""
    CLOSING_REASONING = auto()
    """The close marker is forced. The model then chooses between a call and an answer."""
    OPENING_ANSWER = auto()
    """All that is missing before an answer is forced, and the model answers freely."""
    DIVERTING = auto()
    """The same for a model that has gone astray, whose first token must then be plain text."""
    GUIDED_ANSWER = auto()
    """The model answers under the request's guide."""
    HELD_CALLS = auto()
    """One grammar holds the rest of the turn."""
    FRAMED_CALL = auto()
    """A call is forced without a grammar."""
    DONE = auto()


class SteeredTurn:
    def __init__(
        self,
        engine: Engine,
        splitter: Splitter,
        encoder: PromptEncoder,
        landmarks: Landmarks,
        generation: Generation,
        demands: Demands,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_progress` hears of each output of the engine, even one that is empty or discarded."""
        self._splitter = splitter
        self._family, self._forcing = splitter.family, splitter.family.forcing
        self._demands = demands
        tools = demands.split.tools if demands.may_call or demands.watches_calls else ()
        watching = SplitOptions(tools=tools, start_state=demands.split.start_state)
        self._transcript = transcript = Transcript(splitter, generation.prompt_ids, watching)
        self._legs = Legs(
            engine, generation, transcript, splitter.end_ids, encoder.encode_piece, on_progress
        )
        self._free = FreeWriting(self._legs, transcript, landmarks, demands)
        self._has_opened_answer = transcript.watcher.phase is Phase.ANSWER

    async def run(self) -> AsyncGenerator[Output, None]:
        state = _State.FREE
        while state is not _State.DONE:
            async with aclosing(self._write(state)) as outputs:
                async for output in outputs:
                    yield output
            state = self._next_state(state)
        end = self._legs.end
        finish_reason: Ending = "length" if end.outcome is Outcome.OUT_OF_ROOM else "stop"
        yield Output(end.end_ids, finish_reason, end.logprobs, self._legs.cached_tokens or 0)

    def _next_state(self, state: _State) -> _State:
        demands = self._demands
        if state is _State.FREE:
            match self._free.cue:
                case None:
                    return _State.DONE
                case Cue.CALL_OPENED:
                    return _State.HELD_CALLS
                case Cue.ASTRAY:
                    return _State.DIVERTING
                case Cue.BUDGET_SPENT if demands.may_call:
                    return _State.CLOSING_REASONING
                case _ if demands.split.forced_tools:
                    return _State.HELD_CALLS if demands.grammar else _State.FRAMED_CALL
            return _State.GUIDED_ANSWER if demands.guide else _State.OPENING_ANSWER
        goes_on = state in (_State.CLOSING_REASONING, _State.OPENING_ANSWER, _State.DIVERTING)
        return _State.FREE if goes_on and self._legs.end.outcome is Outcome.PAUSED else _State.DONE

    def _write(self, state: _State) -> Writing:
        demands, legs, free = self._demands, self._legs, self._free
        if state is _State.FREE:
            return free.write(can_divert=bool(demands.diversion) or self._can_open_answer())
        kept = self._transcript.take_back(free.call_start)
        free.owes_answer |= self._transcript.is_reasoning
        match state:
            case _State.CLOSING_REASONING:
                return self._after(kept, self._way_out)
            case _State.OPENING_ANSWER:
                return self._after(kept, self._way_to_answer)
            case _State.DIVERTING:
                leg = None if self._can_open_answer() else legs.write(demands.diversion, limit=1)
                return self._after(kept, self._way_to_answer, leg)
            case _State.GUIDED_ANSWER:
                return self._after(kept, self._way_to_answer, legs.write(demands.guide))
            case _State.HELD_CALLS:
                return self._after(kept, self._way_to_call, self._write_held_calls())
        call = FramedCall(legs, self._transcript, self._splitter, demands.split)
        return self._after(kept, self._way_to_call, call.write())

    async def _after(
        self, kept: str, way: Callable[[], str], writing: Writing | None = None
    ) -> Writing:
        """Force the text that is kept and the way to a place, and write on from there."""
        for output in self._legs.force(kept) + self._legs.force(way()):
            yield output
        if writing:
            async with aclosing(writing):
                async for output in writing:
                    yield output

    async def _write_held_calls(self) -> Writing:
        legs, grammar = self._legs, self._demands.grammar
        assert grammar, "only a grammar leads to this state"
        written = self._transcript.overlap(grammar.opening)
        for output in legs.force(grammar.forced_opening[len(written) :]):
            yield output
        lark = grammar.after(max(written, grammar.forced_opening, key=len))
        try:
            async with aclosing(legs.write(grammar=lark)) as outputs:
                async for output in outputs:
                    yield output
        except (RequestError, GenerationError) as error:
            # A matcher can run out of fuel at any token. An engine that is broken fails again.
            log.warning("a call goes on without its grammar: %s", str(error).partition("\n")[0])
            async with aclosing(legs.write()) as outputs:
                async for output in outputs:
                    yield output

    # The framing that the model would write next, on its way to a place.

    def _way_out(self) -> str:
        """To where a call or an answer can begin."""
        transcript, forcing = self._transcript, self._forcing
        close, after = forcing.close_reasoning, forcing.after_reasoning
        if transcript.is_reasoning:
            return close + after
        last = transcript.last_text
        if self._family.messages and not self._is_between_messages():
            return close + after
        if last.endswith(close.strip()) and (transcript.has_output or self._family.messages):
            return after
        return ""

    def _way_to_answer(self) -> str:
        if self._is_answer_open() and not self._transcript.is_reasoning:
            return ""
        way = self._way_out() + ("" if self._is_answer_open() else self._forcing.before_answer)
        self._has_opened_answer = True
        return way

    def _way_to_call(self) -> str:
        """Kimi K3's prompt opens the answer when thinking is off, and calls stand outside it."""
        if (answer := self._family.answer) and answer.open:
            _, is_opened, inside = self._transcript.turn_text.rpartition(answer.open.strip())
            if (
                is_opened
                and not self._transcript.is_reasoning
                and answer.close.strip() not in inside
            ):
                return answer.close
        return self._way_out() or self._break_before_call()

    def _break_before_call(self) -> str:
        """In the middle of a line, a call without markers is text. So is any in inline code."""
        tools = self._demands.split.tools
        call = self._family.write_calls([Call(tools[0]["function"]["name"], {})])

        def is_read(text: str) -> bool:
            token_ids = self._legs.encode(text)
            return self._transcript.would_call(
                lambda stream: [*stream.feed(token_ids), *stream.finish("stop")], tools
            )

        rest = call.removeprefix(self._transcript.overlap(call))
        return "\n" if not is_read(rest) and is_read(f"\n{call}") else ""

    def _can_open_answer(self) -> bool:
        return bool(self._forcing.before_answer) and not self._is_answer_open()

    def _is_answer_open(self) -> bool:
        transcript = self._transcript
        if self._family.messages:
            return transcript.watcher.phase is Phase.ANSWER and not self._is_between_messages()
        return self._has_opened_answer or self._free.has_content

    def _is_between_messages(self) -> bool:
        if self._transcript.watcher.phase is Phase.UNDECIDED:
            return True
        ends = self._forcing.close_reasoning.strip(), self._forcing.after_reasoning.strip()
        return self._transcript.last_text.rstrip().endswith(ends)
