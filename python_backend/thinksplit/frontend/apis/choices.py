"""What chat completions and text completions share: choices, chunks and usage."""

import time
import uuid
from abc import ABC, abstractmethod

from thinksplit.errors import RequestError
from thinksplit.frontend.apis.failure import if_possible, take_lines, writable_error
from thinksplit.frontend.apis.fields import Fields, Json, without_nulls
from thinksplit.frontend.job import COMMENT_LINE, Usage, data_line
from thinksplit.protocol.messages import Update
from thinksplit.split.events import Finish

_DONE = b"data: [DONE]\n\n"


class StreamOptions(Fields):
    include_usage: bool = False


def check_best_of(best_of: int | None, choices: int) -> None:
    if best_of and best_of > choices:
        raise RequestError("best_of is not supported, unless it equals n", param="best_of")


def extras_of(update: Update) -> Json:
    """What a choice has beyond OpenAI's fields. The first two are vLLM's and trtllm-serve's."""
    return without_nulls(
        {
            "stop_reason": update.stop_reason,
            "token_ids": update.token_ids or None,
            "explanation": update.explanation,
        }
    )


class ChoicesWriter(ABC):
    id_prefix: str
    whole_object: str
    chunk_object: str
    keep_alive = COMMENT_LINE

    def __init__(self, model: str, choices_per_prompt: int, options: StreamOptions) -> None:
        self.id = f"{self.id_prefix}-{uuid.uuid4().hex}"
        self._usage = Usage(choices_per_prompt)
        self._includes_usage = options.include_usage
        self._head = {
            "id": self.id,
            "object": self.chunk_object,
            "created": int(time.time()),
            "model": model,
        }
        self._lines: list[bytes] = []

    @abstractmethod
    def chunk_choices(self, choice: int, update: Update) -> list[Json]:
        """An update's chunks, each as its only choice."""

    @abstractmethod
    def held_choices(self) -> list[Json]:
        """The chunks of all that waits for an update, for when no more will come."""

    @abstractmethod
    def whole_choice(self, choice: int, update: Update) -> Json: ...

    def begin(self, input_tokens: int = 0) -> bytes:
        return b""

    def write(self, choice: int, update: Update) -> bytes:
        self._count(choice, update)
        for each in self.chunk_choices(choice, update):
            self._lines.append(self.chunk(each))
        return take_lines(self._lines)

    def chunk(self, choice: Json) -> bytes:
        return data_line({**self._head, "choices": [choice]})

    def end(self) -> bytes:
        if not self._includes_usage:
            return _DONE
        return data_line({**self._head, "choices": [], "usage": self._usage_object()}) + _DONE

    def fail(self, error: Exception) -> bytes:
        for each in self.held_choices():
            with if_possible("a held chunk"):
                self._lines.append(self.chunk(each))
        return take_lines(self._lines) + data_line(writable_error(error).body()) + _DONE

    def whole(self, updates: list[Update]) -> Json:
        for choice, update in enumerate(updates):
            self._count(choice, update)
        return self._head | {
            "object": self.whole_object,
            "choices": [self.whole_choice(*each) for each in enumerate(updates)],
            "usage": self._usage_object(),
        }

    def _count(self, choice: int, update: Update) -> None:
        if update.events and isinstance(finish := update.events[-1], Finish):
            self._usage.add(choice, update, finish)

    def _usage_object(self) -> Json:
        usage = self._usage
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        }
