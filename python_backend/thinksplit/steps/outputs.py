"""A stream's updates as the ensemble's plain output tensors, for Triton's own clients."""

import json
from typing import Any

import numpy as np

from thinksplit.protocol.messages import Update
from thinksplit.protocol.openai_shapes import call_deltas, whole_calls
from thinksplit.split.events import Content, Finish, Reasoning, collect
from thinksplit.steps.stream_state import StreamState


class PlainOutputs:
    def __init__(self, state: StreamState) -> None:
        self._state = state
        self._output_tokens_sent = 0
        self._reasoning_tokens_sent = 0

    def of(self, update: Update) -> dict[str, np.ndarray[Any, Any]]:
        if not update.events:
            return {}
        texts, counts = self._texts(update), self._counts(update)
        outputs = {name: np.array([[text.encode()]], object) for name, text in texts.items()}
        return outputs | {name: np.array([[count]], np.int32) for name, count in counts.items()}

    def _texts(self, update: Update) -> dict[str, str]:
        events, is_whole = update.events, not self._state.context.is_streamed
        calls = whole_calls(collect(events)) if is_whole else call_deltas(events)
        reasoning = "".join([event.text for event in events if type(event) is Reasoning])
        texts = {"text_output": "".join([e.text for e in events if type(e) is Content])}
        if reasoning or is_whole:
            texts["reasoning_output"] = reasoning
        if calls or is_whole:
            texts["tool_calls"] = json.dumps(calls, ensure_ascii=False)
        if update.logprobs:
            texts["logprobs"] = json.dumps(update.logprobs, ensure_ascii=False)
        if isinstance(finish := events[-1], Finish):
            texts["finish_reason"] = finish.reason
        return texts

    def _counts(self, update: Update) -> dict[str, int]:
        """They add up over a stream's responses."""
        stream, is_finished = self._state.stream, isinstance(update.events[-1], Finish)
        # The stock frontend skips the counts of any response that lacks one of these two.
        counts = {
            "num_input_tokens": self._state.context.input_tokens,
            "num_output_tokens": stream.output_tokens - self._output_tokens_sent,
        }
        reasoning_tokens = stream.reasoning_tokens - self._reasoning_tokens_sent
        if reasoning_tokens or is_finished:
            counts["num_reasoning_tokens"] = reasoning_tokens
        if is_finished:
            counts["num_cached_tokens"] = update.cached_tokens
        self._output_tokens_sent = stream.output_tokens
        self._reasoning_tokens_sent = stream.reasoning_tokens
        return counts
