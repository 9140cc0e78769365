"""One request's side of postprocessing: chunks go in, and the ensemble's outputs come out."""

import json
import time
from typing import Any

import msgspec
import numpy as np

from thinksplit.errors import GenerationError
from thinksplit.protocol.messages import Chunk, Context, Update
from thinksplit.protocol.openai_shapes import call_deltas, merge, whole_calls
from thinksplit.protocol.sampling import TokenLogprobs
from thinksplit.protocol.tensors import error_from_text
from thinksplit.split.events import (
    CallArguments,
    CallStart,
    Content,
    Event,
    Finish,
    Reasoning,
    collect,
)
from thinksplit.split.stream import Phase, Place
from thinksplit.splitter import Splitter

Outputs = dict[str, np.ndarray[Any, Any]]

_IMPOSSIBLE = -9999.0
"""OpenAI's stand-in for minus infinity, which JSON cannot hold."""


class Reply:
    def __init__(self, splitter: Splitter, context: Context, request_id: str) -> None:
        self.context = context
        self.request_id = request_id
        self.stream = splitter.open(context.prompt_tail, context.split)
        self.heard_at = time.monotonic()
        self.first_token_seconds: float | None = None
        self.first_answer_seconds: float | None = None
        self.finish: Finish | None = None
        self.error: Exception | None = None
        self.was_cut_in_reasoning = False
        self.cached_tokens = 0

        self._token_bytes = splitter.token_bytes
        self._chunks = 0
        self._events: list[Event] = [Content(context.echo)] if context.echo else []
        self._logprobs: list[dict[str, Any]] = []
        self._arguments: list[list[str]] = []
        self._owes_admission = context.stream and context.return_events
        self._unreported_fields = context.ignored_fields
        self._counts_sent = (0, 0)

    @property
    def wants_tokens(self) -> bool:
        return not (self.stream.stopped or self.error)

    def take(self, chunk: Chunk) -> None:
        self.heard_at = time.monotonic()
        if chunk.index != self._chunks and self.wants_tokens:
            self.error = GenerationError(f"chunk {chunk.index} came in place of {self._chunks}")
        self._chunks += 1
        if self.wants_tokens and chunk.token_ids:
            if self.first_token_seconds is None:
                self.first_token_seconds = self.heard_at - self.context.received_at
            self._add(self._feed(chunk))
        if chunk.is_last and not self.error:
            self._end(chunk)

    def outputs(self) -> Outputs:
        """What there is to say since the last call. A whole answer is said once, at its end."""
        is_due = (self._events or self._owes_admission) if self.context.stream else self.finish
        if not is_due:
            return {}
        events, logprobs = merge(self._events), self._logprobs
        self._events, self._logprobs, self._owes_admission = [], [], False
        if not self.context.return_events:
            return self._plain_outputs(events, logprobs)
        update = Update(events, logprobs, ignored_fields=self._unreported_fields)
        self._unreported_fields = []
        if self.finish:
            update.input_tokens = self.context.input_tokens
            update.cached_tokens = self.cached_tokens
        return {"events": np.frombuffer(msgspec.msgpack.encode(update), np.uint8).reshape(1, -1)}

    def count_malformed_calls(self) -> int:
        return sum(not _is_json_object("".join(parts)) for parts in self._arguments)

    def _feed(self, chunk: Chunk) -> list[Event]:
        if not chunk.logprobs:
            return self.stream.feed(chunk.token_ids)
        events: list[Event] = []
        for token_id, logprobs in zip(chunk.token_ids, chunk.logprobs, strict=True):
            if self.stream.stopped:
                break
            new = self.stream.feed([token_id])
            is_left_out = self.stream.stopped and not new
            if self.stream.place is Place.CONTENT and not is_left_out:
                self._logprobs.append(self._logprob_entry(token_id, logprobs))
            events += new
        return events

    def _logprob_entry(self, token_id: int, logprobs: TokenLogprobs) -> dict[str, Any]:
        def entry(token_id: int, logprob: float) -> dict[str, Any]:
            data = self._token_bytes(token_id)
            text = data.decode(errors="replace")
            return {"token": text, "logprob": max(_IMPOSSIBLE, logprob), "bytes": list(data)}

        alternatives = [entry(*each) for each in logprobs.alternatives]
        return entry(token_id, logprobs.logprob) | {"top_logprobs": alternatives}

    def _add(self, events: list[Event]) -> None:
        self._events += events
        for event in events:
            if type(event) is CallArguments:
                self._arguments[event.index].append(event.text)
            elif type(event) is CallStart:
                self._arguments.append([])
            if self.first_answer_seconds is None and isinstance(event, Content | CallStart):
                self.first_answer_seconds = self.heard_at - self.context.received_at

    def _end(self, chunk: Chunk) -> None:
        self.cached_tokens = min(chunk.cached_tokens, self.context.input_tokens)
        ran_out = chunk.finish_reason == "length"
        self.was_cut_in_reasoning = ran_out and self.stream.phase is Phase.REASONING
        # After a failure, too, the text that was held back is released.
        *events, finish = self.stream.finish(chunk.finish_reason or "length")
        self._add(events)
        if chunk.error and not self.stream.stopped:
            self.error = error_from_text(chunk.error)
        elif isinstance(finish, Finish):
            self.finish = finish
            self._events.append(finish)

    def _plain_outputs(self, events: list[Event], logprobs: list[dict[str, Any]]) -> Outputs:
        is_whole = not self.context.stream
        calls = whole_calls(collect(events)) if is_whole else call_deltas(events)
        reasoning = "".join([event.text for event in events if type(event) is Reasoning])
        texts = {"text_output": "".join([e.text for e in events if type(e) is Content])}
        if reasoning or is_whole:
            texts["reasoning_output"] = reasoning
        if calls or is_whole:
            texts["tool_calls"] = json.dumps(calls, ensure_ascii=False)
        if logprobs:
            texts["logprobs"] = json.dumps(logprobs, ensure_ascii=False)

        output_sent, reasoning_sent = self._counts_sent
        self._counts_sent = (self.stream.output_tokens, self.stream.reasoning_tokens)
        # The stock frontend skips the counts of any response that lacks one of the first two.
        counts = {
            "num_input_tokens": self.context.input_tokens,
            "num_output_tokens": self.stream.output_tokens - output_sent,
        }
        if self.stream.reasoning_tokens > reasoning_sent or self.finish:
            counts["num_reasoning_tokens"] = self.stream.reasoning_tokens - reasoning_sent
        if self.finish:
            texts["finish_reason"] = self.finish.reason
            counts["num_cached_tokens"] = self.cached_tokens
        outputs = {name: np.array([[text.encode()]], object) for name, text in texts.items()}
        return outputs | {name: np.array([[count]], np.int32) for name, count in counts.items()}


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
