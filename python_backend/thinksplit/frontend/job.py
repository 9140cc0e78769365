"""The seam between the APIs and Triton: what any API asks for, and how it writes the answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import msgspec

from thinksplit.chat import Prompt
from thinksplit.errors import RequestError
from thinksplit.protocol.messages import Tokenize, TokenOptions, Tokens, Update
from thinksplit.protocol.sampling import Given
from thinksplit.split.events import Finish

MAX_REPEATED_BYTES = 64 * 2**20
"""Each choice is a stream, with its own copy of the prompt and the options."""
COMMENT_LINE = b": alive\n\n"

_BYTES_OF_ID = 4


@dataclass(frozen=True)
class Job:
    prompts: Sequence[Prompt | list[int]]
    """Each as text or as token ids."""
    choices_per_prompt: int
    split: Given
    sampling: Given
    stream: bool
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The API's own name for a sampling field, which an error's `param` must have."""
    token_options: TokenOptions | None = None
    left_out_tools: Sequence[str] = ()
    """The types of the hosted tools that were offered."""

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.choices_per_prompt

    def __post_init__(self) -> None:
        choices = self.choices
        if choices == 1:
            return
        options = len(msgspec.json.encode([self.split, self.sampling, self.token_options]))
        texts = sum(
            len(prompt.text.encode()) if isinstance(prompt, Prompt) else _BYTES_OF_ID * len(prompt)
            for prompt in self.prompts
        )
        if choices * options + self.choices_per_prompt * texts > MAX_REPEATED_BYTES:
            raise RequestError(
                f"n: the prompts and options of {choices} choices "
                f"are over the limit of {MAX_REPEATED_BYTES} bytes in all",
                param="n",
            )


class Writer(Protocol):
    """Writes one answer: as server-sent events, or whole."""

    id: str
    keep_alive: bytes
    """What a silent stream is sent."""

    def begin(self, input_tokens: int = 0) -> bytes: ...
    def write(self, choice: int, update: Update) -> bytes: ...
    def end(self) -> bytes: ...
    def fail(self, error: Exception) -> bytes: ...
    def whole(self, updates: list[Update]) -> dict[str, Any]:
        """From each choice's only update."""


class TokenWriter(NamedTuple):
    """In place of a `Writer`, for a job whose prompt is only tokenized."""

    command: Tokenize
    whole: Callable[[Tokens, int], dict[str, Any]]
    """Its second argument is the model's context length."""


@dataclass
class Usage:
    choices_per_prompt: int = 1
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0

    def add(self, choice: int, update: Update, finish: Finish) -> None:
        self.output_tokens += finish.output_tokens
        self.reasoning_tokens += finish.reasoning_tokens
        if choice % self.choices_per_prompt == 0:  # A prompt counts once.
            self.input_tokens += update.input_tokens
            self.cached_tokens += update.cached_tokens


def json_in_line(value: object) -> bytes:
    text = msgspec.json.encode(value)
    if not text.isascii():
        # JSON allows these raw, but some clients split lines on them.
        for separator in ("\x85", "\u2028", "\u2029"):
            text = text.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return text


def data_line(value: object) -> bytes:
    return b"data: %b\n\n" % json_in_line(value)


def event_lines(event: dict[str, Any]) -> bytes:
    return b"event: %b\n%b" % (event["type"].encode(), data_line(event))
