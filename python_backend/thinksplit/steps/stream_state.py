"""One stream in postprocessing: token ids go in, and updates come out."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from thinksplit.protocol.errors import Failure
from thinksplit.protocol.messages import End, Explanation, Start, Update
from thinksplit.protocol.openai_shapes import merge
from thinksplit.protocol.sampling import TokenLogprobs
from thinksplit.split.events import CallArguments, CallStart, Content, Event, Finish, Reasoning
from thinksplit.split.stream import Phase, Place
from thinksplit.splitter import Splitter
from thinksplit.steps.explanation import Explainer
from thinksplit.steps.token_filter import TokenFilter

_IMPOSSIBLE = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON cannot hold."""


@dataclass(frozen=True)
class StreamRecord:
    """What the metrics and the log say of a stream that has ended."""

    request_id: str
    response_id: str
    served_name: str
    ending: str
    seconds: float
    first_token_seconds: float | None
    first_answer_seconds: float | None
    seconds_between_tokens: float | None
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    was_cut_in_reasoning: bool
    tools: int
    calls: int
    malformed_calls: int
    repairs: tuple[str, ...] = ()
    kept_as_text: tuple[str, ...] = ()


class StreamState:
    def __init__(self, splitter: Splitter, start: Start) -> None:
        self.context = context = start.context
        self.stream = splitter.open(context.prompt_tail, context.options)
        self.wants_tokens = True
        self._token_bytes = splitter.token_bytes
        self._filter = None
        if options := context.token_options:
            is_split = context.options.reasoning_format != "raw"
            self._filter = TokenFilter(options, splitter.compiled.lexicon, is_split)
        is_explained = options and options.returns_explanation
        self._explainer = Explainer(splitter, context) if is_explained else None
        self._explanation: Explanation | None = None
        self._includes_stop = bool(options and options.includes_stop)
        self._ignored_fields = tuple(start.ignored_fields)
        self._unenforced = start.unenforced
        self._events: list[Event] = [Content(context.echo)] if context.echo else []
        self._logprobs: list[dict[str, Any]] = []
        self._arguments: list[list[str]] = []
        self._first_token_seconds: float | None = None
        self._first_tokens = 0
        """How many came together with the first."""
        self._first_answer_seconds: float | None = None
        self._finish: Finish | None = None
        self._failure: Failure | None = None
        self._was_cut_in_reasoning = False
        self._cached_tokens = 0

    @property
    def is_waiting(self) -> bool:
        return self._first_token_seconds is None

    def feed(self, token_ids: list[int], logprobs: Sequence[TokenLogprobs] | None = None) -> None:
        if not self.wants_tokens:
            return
        if self._first_token_seconds is None:
            self._first_token_seconds, self._first_tokens = self._age(), len(token_ids)
        stream = self.stream
        if self._filter:
            self._feed_filtered(self._filter, token_ids, logprobs)
        else:
            self._add(self._feed_each(token_ids, logprobs) if logprobs else stream.feed(token_ids))
        if stream.stopped:
            self.wants_tokens = False

    def fail(self, failure: Failure) -> None:
        """The stream takes no more tokens, and this is what its last update will say."""
        if self.wants_tokens:
            self._failure, self.wants_tokens = failure, False

    def lose_news(self, failure: Failure) -> None:
        """Unlike `fail`, this holds even after a stop string, since the text has a gap."""
        self._failure, self.wants_tokens = failure, False

    def news(self) -> Update | None:
        """What there is to say since the last update. A whole answer is said once, at its end."""
        return self._take_update() if self._events and self.context.is_streamed else None

    def admission(self) -> Update:
        """The first update, which is sent even if there is no news."""
        update = self.news() or Update([])
        update.input_tokens = self.context.input_tokens
        update.ignored_fields, self._ignored_fields = self._ignored_fields, ()
        update.unenforced, self._unenforced = self._unenforced, ""
        return update

    def end(self, end: End) -> Update:
        self._cached_tokens = min(end.cached_tokens, self.context.input_tokens)
        if not self._failure:
            self._release_held_text(end)
        is_silent = self._failure and not self.context.is_streamed
        update = Update([]) if is_silent else self._take_update()
        update.input_tokens, update.cached_tokens = self.context.input_tokens, self._cached_tokens
        update.ignored_fields, update.failure = self._ignored_fields, self._failure
        update.unenforced, update.explanation = self._unenforced, self._explanation
        update.stop_reason = self.stream.stop_string or (
            self._filter.stop_id if self._filter else None
        )
        return update

    def record(self) -> StreamRecord:
        has_failed = self._failure is not None and self._failure.kind != "stopped"
        calls = ["".join(parts) for parts in self._arguments] if self._finish else []
        return StreamRecord(
            request_id=self.context.request_id,
            response_id=self.context.response_id,
            served_name=self.context.served_name,
            ending=self._finish.reason if self._finish else "error" if has_failed else "aborted",
            seconds=self._age(),
            first_token_seconds=self._first_token_seconds,
            first_answer_seconds=self._first_answer_seconds if self.context.is_streamed else None,
            seconds_between_tokens=self._seconds_between_tokens(),
            input_tokens=self.context.input_tokens,
            cached_tokens=self._cached_tokens,
            output_tokens=self.stream.output_tokens,
            reasoning_tokens=self.stream.reasoning_tokens,
            was_cut_in_reasoning=self._was_cut_in_reasoning,
            tools=len(self.context.options.tools),
            calls=len(calls),
            malformed_calls=sum(not _is_json_object(arguments) for arguments in calls),
            repairs=self._finish.repairs if self._finish else (),
            kept_as_text=self._finish.kept_as_text if self._finish else (),
        )

    def _seconds_between_tokens(self) -> float | None:
        """A stream that was aborted may have ended long after its last token."""
        gaps = self.stream.output_tokens - self._first_tokens
        if not self._finish or self._first_token_seconds is None or gaps < 1:
            return None
        return (self._age() - self._first_token_seconds) / gaps

    def _age(self) -> float:
        return time.monotonic() - self.context.received_at

    def _take_update(self) -> Update:
        events, self._events = self._events, []
        update = Update(merge(events) if len(events) > 1 else events)
        if self._logprobs:
            update.logprobs, self._logprobs = tuple(self._logprobs), []
        if self._filter:
            update.token_ids = self._filter.take_ids()
            update.prompt_ids, self.context.prompt_ids = self.context.prompt_ids, ()
        return update

    def _release_held_text(self, end: End) -> None:
        outcome = "stop" if self._filter and self._filter.has_stopped else end.outcome
        self._was_cut_in_reasoning = outcome == "length" and self.stream.phase is Phase.REASONING
        ending = "length" if isinstance(outcome, Failure) else outcome
        *events, finish = self.stream.finish(ending)
        if self._includes_stop and (stop_string := self.stream.stop_string):
            events.append(Content(stop_string))
        self._add(events)
        # After a stop string the engine is told to stop, which is no failure of the stream.
        if isinstance(outcome, Failure) and not self.stream.stopped:
            self._failure = outcome
        elif isinstance(finish, Finish):
            if self._has_stopped_in_a_call():  # A client must not run what is only half there.
                finish = msgspec.structs.replace(finish, reason="length")
            self._finish = finish
            self._events.append(finish)
            if self._explainer:
                self._explanation = self._explainer.finish(ending)

    def _has_stopped_in_a_call(self) -> bool:
        if not (self._filter and self._filter.stop_id is not None and self._arguments):
            return False
        return not _is_json_object("".join(self._arguments[-1]))

    def _add(self, events: list[Event]) -> None:
        self._events += events
        for event in events:
            if type(event) is Reasoning:
                continue
            if self._first_answer_seconds is None:
                self._first_answer_seconds = self._age()
            if type(event) is CallArguments:
                self._arguments[event.index].append(event.text)
            elif type(event) is CallStart:
                self._arguments.append([])

    def _feed_filtered(
        self, filter: TokenFilter, token_ids: list[int], logprobs: Sequence[TokenLogprobs] | None
    ) -> None:
        stream, kept = self.stream, filter.apply(token_ids)
        if self._explainer:
            self._explainer.feed(token_ids, kept)
        expected = stream.output_tokens + len(kept)
        self._add(self._feed_each(kept, logprobs[: len(kept)]) if logprobs else stream.feed(kept))
        if stream.stopped:
            filter.forget_last(expected - stream.output_tokens)
        if filter.has_stopped:
            self.wants_tokens = False

    def _feed_each(self, token_ids: list[int], logprobs: Sequence[TokenLogprobs]) -> list[Event]:
        """Only content tokens report their log-probabilities, so each token's place is needed."""
        events: list[Event] = []
        for token_id, of_token in zip(token_ids, logprobs, strict=True):
            if self.stream.stopped:
                break
            new = self.stream.feed([token_id])
            is_left_out = self.stream.stopped and not (new or self._includes_stop)
            if self.stream.place is Place.CONTENT and not is_left_out:
                self._logprobs.append(self._logprob_entry(token_id, of_token))
            events += new
        return events

    def _logprob_entry(self, token_id: int, logprobs: TokenLogprobs) -> dict[str, Any]:
        def entry(token_id: int, logprob: float) -> dict[str, Any]:
            data = self._token_bytes(token_id)
            text = data.decode(errors="replace")
            return {"token": text, "logprob": max(_IMPOSSIBLE, logprob), "bytes": list(data)}

        alternatives = [entry(*each) for each in logprobs.alternatives]
        return entry(token_id, logprobs.logprob) | {"top_logprobs": alternatives}


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
