"""Watching a model that writes without a mask, until it is time to steer.

Tokens are held for as long as they may have to be taken back. The splitter would hold their text
for as long, so a client waits no longer for it.
"""

from contextlib import aclosing
from enum import Enum, auto

from thinksplit.engines.base import Output
from thinksplit.generation.demands import Demands
from thinksplit.generation.landmarks import Landmarks
from thinksplit.generation.legs import Legs, Outcome, Writing
from thinksplit.generation.transcript import Transcript, has_call
from thinksplit.split.events import Content, Event, Reasoning
from thinksplit.split.stream import Phase

_MOST_BLANK_TOKENS = 32
_MOST_CONTINUATION_BYTES = 3
# Each costs a leg. After that many, an opener is found by watching alone.
_MOST_FALSE_STOPS = 8
# A model that misbehaves more often than this is left to it, so that the turn comes to an end.
_MOST_CORRECTIONS = 3


class Cue(Enum):
    """Why the model may not go on as it is."""

    BUDGET_SPENT = auto()
    ANSWER_DUE = auto()
    """It has finished reasoning or begun to answer, and the answer is bound."""
    CALL_OPENED = auto()
    ASTRAY = auto()
    """It owes an answer, but ends, stays blank or reasons again. Or it calls, and must not."""


class FreeWriting:
    def __init__(
        self, legs: Legs, transcript: Transcript, landmarks: Landmarks, demands: Demands
    ) -> None:
        self._legs = legs
        self._transcript = transcript
        self._landmarks = landmarks
        self._demands = demands
        self._binds = demands.binds
        self._watches_calls = demands.watches_calls
        self._false_stops = 0
        self._corrections = 0
        self._last_start = -1
        self._can_divert = False
        self._ready: list[Output] = []
        self.owes_answer = False
        """Whether its reasoning was closed for it, and it has said nothing since."""
        self.has_content = False
        self.cue: Cue | None = None
        """Once `write` is exhausted. None means that the turn is over."""
        self.call_start = 0
        """With a cue, how much of the held text comes before a call."""

    async def write(self, can_divert: bool) -> Writing:
        """`can_divert` says whether anything can be done about `Cue.ASTRAY`."""
        legs, self._can_divert, self.call_start = self._legs, can_divert, 0
        start = len(self._transcript.token_ids)
        if start <= self._last_start:  # All was taken back, and the model may write it again.
            self._corrections += 1
        self._last_start = start
        self.cue = self._cue_at_rest()
        while not self.cue:
            leg = legs.propose(limit=self._limit(), stop_ids=self._stop_ids())
            async with aclosing(leg) as tokens:
                async for token in tokens:
                    self.cue = self._read(token)
                    while self._ready:
                        yield self._ready.pop(0)
                    if self.cue:
                        return
            if legs.end.outcome is Outcome.ENDED:
                self.cue = self._cue_at_end()
            if legs.end.outcome is not Outcome.PAUSED:
                break
        if not self.cue and (not self._binds or self._transcript.watcher.may_be_call):
            for output in self._transcript.release():
                yield output

    # A leg ends by itself wherever that can be foreseen, since its cache is then free at once.

    def _limit(self) -> int | None:
        transcript, budget = self._transcript, self._demands.thinking_budget
        if budget is None or transcript.watcher.phase is Phase.ANSWER:
            return None
        if transcript.is_reasoning:
            left = budget - transcript.reasoning_tokens
        else:
            opener = self._legs.encode(self._landmarks.reasoning_open)
            left = max(budget, len(opener)) - len(transcript.token_ids)
        return left if left > 0 else None

    def _stop_ids(self) -> tuple[int, ...]:
        if self._binds and not self._demands.may_call:
            return self._landmarks.close_ids
        if self._watches_calls and self._false_stops < _MOST_FALSE_STOPS:
            return tuple(self._landmarks.opener_tokens)
        return ()

    def _read(self, token: Output) -> Cue | None:
        transcript = self._transcript
        was_reasoning = transcript.is_reasoning
        events = transcript.hold(token)
        if self._watches_calls:
            if events and not has_call(events):  # What was held has proved to be text.
                self._ready += [] if self._may_be_framing(was_reasoning) else self._release(events)
            if self._opens_call(events) and (cue := self._cue_for_call()):
                return cue
        if has_call(events):
            self._binds = self.owes_answer = False
        if not was_reasoning and (cue := self._cue_before_answer(events)):
            return cue
        is_undecided = self._watches_calls and transcript.watcher.may_be_call
        if not (is_undecided or self._may_be_framing(was_reasoning)):
            self._ready += transcript.release()
        return self._cue_at_rest()

    def _release(self, events: list[Event]) -> list[Output]:
        """All but the last token, and a later opener that the splitter has yet to pass on."""
        transcript = self._transcript
        if transcript.held_count == 1:  # As it is for nearly every token of prose.
            return []
        said = "".join(event.text for event in events if isinstance(event, Reasoning | Content))
        undecided = self._landmarks.from_opener_beyond(said, transcript.held_text)
        return transcript.release(but_last=transcript.count_last(undecided) or 1)

    def _may_be_framing(self, was_reasoning: bool) -> bool:
        """Whether the held tokens stand between the reasoning and an answer that is demanded."""
        if was_reasoning:
            return False
        return self.owes_answer or (self._binds and not self._transcript.is_reasoning)

    def _cue_before_answer(self, events: list[Event]) -> Cue | None:
        transcript = self._transcript
        has_text = any(type(event) is Content and event.text.strip() for event in events)
        if not (self._binds or self.owes_answer):
            self.has_content |= has_text
            return None
        is_stalling = transcript.held_count > _MOST_BLANK_TOKENS
        is_stalling &= not transcript.watcher.may_be_call
        if self._binds:
            is_reopened = self.owes_answer and transcript.is_reasoning
            return Cue.ANSWER_DUE if has_text or is_stalling or is_reopened else None
        # Most families read a second opener as text, and the thinking would leak into the answer.
        text, opener = transcript.held_text.lstrip(), self._landmarks.reasoning_open
        if is_stalling or transcript.is_reasoning or text.startswith(opener):
            return self._cue_for_astray()
        if has_text and not opener.startswith(text):
            self.owes_answer, self.has_content = False, True
        return None

    def _cue_for_astray(self) -> Cue | None:
        self._corrections += 1
        if self._can_divert and self._corrections <= _MOST_CORRECTIONS:
            return Cue.ASTRAY
        self.owes_answer = False
        return None

    def _cue_at_rest(self) -> Cue | None:
        """From the transcript alone, so it also holds before a leg."""
        transcript, demands = self._transcript, self._demands
        watcher = transcript.watcher
        if watcher.phase is Phase.REASONING:
            return Cue.BUDGET_SPENT if self._is_budget_spent() else None
        if self._binds and not demands.may_call and watcher.phase is Phase.ANSWER:
            return Cue.ANSWER_DUE
        is_in_prompt = self._watches_calls and not transcript.token_ids
        return self._cue_for_call() if is_in_prompt and watcher.is_in_call else None

    def _is_budget_spent(self) -> bool:
        transcript, budget = self._transcript, self._demands.thinking_budget
        if budget is None or self._corrections > _MOST_CORRECTIONS:
            return False
        excess = transcript.reasoning_tokens - budget
        return excess >= 0 and (
            excess >= _MOST_CONTINUATION_BYTES or not transcript.ends_in_a_character
        )

    def _cue_at_end(self) -> Cue | None:
        """A call in reasoning or in an open fence counts if the turn ends on it."""
        transcript = self._transcript
        if self._watches_calls and transcript.held_count:
            is_call = transcript.would_call(lambda stream: stream.finish("stop"))
            if is_call and (cue := self._cue_for_call()):
                return cue
        if self._binds:
            return Cue.ANSWER_DUE
        return self._cue_for_astray() if self.owes_answer else None

    def _opens_call(self, events: list[Event]) -> bool:
        transcript, landmarks = self._transcript, self._landmarks
        if has_call(events):
            return True
        if (last := transcript.token_ids[-1]) in landmarks.opener_tokens:
            name = self._demands.split.tools[0]["function"]["name"]
            rest = self._legs.encode(landmarks.rest_of_call(last, name))
            if self._false_stops < _MOST_FALSE_STOPS:
                if transcript.would_call(lambda stream: stream.feed(rest)):
                    return True
                self._false_stops += 1
        return transcript.watcher.is_in_call and any(
            map(transcript.held_text.count, landmarks.openers)
        )

    def _cue_for_call(self) -> Cue | None:
        """None if its start cannot be taken back, as when the prompt has written its name."""
        transcript, held = self._transcript, self._transcript.held_text
        prompt_end = "" if transcript.has_output else transcript.prompt_end
        start = self._landmarks.call_start(prompt_end, held)
        cue = None
        if start is not None:
            cue = self._cue_for_astray() if self._demands.bars_calls else Cue.CALL_OPENED
        self.call_start, self._watches_calls = start or 0, bool(cue)
        return cue
