"""The contract between the engine step and whatever generates tokens."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from thinksplit.checkpoint import Checkpoint
from thinksplit.engines.adapters import Adapter
from thinksplit.errors import RequestError
from thinksplit.protocol.messages import SplitContext
from thinksplit.protocol.sampling import Guide, Sampling, TokenLogprobs
from thinksplit.split.scanner import Ending

GREEDY_BELOW = 1e-5
"""A lower temperature counts as 0, since dividing by it would overflow."""


@dataclass(frozen=True)
class Generation:
    prompt_ids: list[int]
    max_tokens: int
    """At least 1, and it fits the context."""
    sampling: Sampling = field(default_factory=Sampling)
    guide: Guide | None = None
    continued_ids: list[int] = field(default_factory=list)
    """This turn's output so far, which the model continues after the prompt."""
    stop_ids: tuple[int, ...] = ()
    """Each of these also ends the generation with `stop`, and is then its last token."""
    grammar: str = ""
    """In llguidance's Lark, in place of a guide. It never comes from a client, and it compiles."""


class Output(NamedTuple):
    """New tokens. A generation's last output, and only that one, has a finish reason."""

    token_ids: Sequence[int]
    """With `stop`, the end token may be the last of them or be left out.

    An engine that reads a prompt in pieces yields none after each, to show that it does not hang.
    """
    finish_reason: Ending | None = None
    logprobs: Sequence[TokenLogprobs] = ()
    """One for each token, if they were asked for."""
    cached_tokens: int = 0
    """Prompt tokens that came from the cache, on any output that knows."""


@dataclass(frozen=True)
class EngineSetup:
    """What every engine's constructor is given."""

    model: str
    """A hub name or a folder, with the weights."""
    checkpoint: Checkpoint
    end_ids: tuple[int, ...]
    """Each of these tokens ends a turn. The tokenizer's own end token is first."""
    options: dict[str, Any] = field(default_factory=dict)
    """The operator's settings for this engine. An unknown one is a `SetupError`."""
    trust_remote_code: bool = False
    refuses_ignored_fields: bool = False
    """Whether a request is refused if the engine would ignore one of its fields."""
    adapters: Mapping[str, Adapter] = field(default_factory=dict)
    """By the name that `Sampling.lora` gives."""


class Engine(Protocol):
    """Built, used and closed on one running event loop. Only the constructor may block it."""

    context_length: int
    """The most tokens that prompt and output may have together."""
    applies: frozenset[str]
    """The fields of `Sampling` that this engine has code for.

    They are written out by name, so that a new field is refused until the engine takes it up.
    `check` may still refuse a value, and `ignored` may still name a field for one configuration.
    """

    takes_grammars: bool
    """Whether a generation may have a `grammar`."""

    def check(self, sampling: Sampling, guide: Guide | None) -> None:
        """Raise a `RequestError` that names whatever this engine cannot serve or enforce.

        A guide is checked with the neutral sampling, on a thread other than the loop's.
        """

    def ignored(self, sampling: Sampling) -> dict[str, str]:
        """The fields in use that this engine takes but does not apply, each with the reason.

        Only fields that tune the choice of tokens may be here. One whose loss would break a promise
        to the client, such as `min_tokens` or `cache_salt`, is applied or refused.
        """

    def failure(self) -> str | None:
        """Why the engine can never generate again, if it can tell that without generating."""

    def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        """Stream one sequence, while other calls stream theirs.

        Closing the generator or cancelling its consumer stops the work at once, queued or running.
        Once it is closed, a generation that continues it finds its tokens in the prefix cache.
        A failure raises: `RequestError` if the request is at fault, else `GenerationError`.
        """

    def close(self) -> None:
        """Release the model. Live generations have been closed by then."""


@runtime_checkable
class HasCachePool(Protocol):
    """An engine whose KV cache has a fixed size."""

    reports_cache_use: bool

    def cache_use(self) -> float:
        """The share that live generations hold. It is called on a thread, and may block."""


class Reproduction(NamedTuple):
    context: SplitContext
    """With the tail and the options of the request that was recorded."""
    outputs: AsyncGenerator[Output, None]


@runtime_checkable
class PlaysRecordings(Protocol):
    async def reproduce(
        self, context: SplitContext, prompt_ids: list[int], choice: int
    ) -> Reproduction | None:
        """The generation that was recorded under this request's id, if there is one."""


def check_fields(engine: Engine, sampling: Sampling) -> dict[str, str]:
    """Refuse any field that the engine would drop in silence, and return those that it ignores."""
    ignored = engine.ignored(sampling)
    moot = moot_fields(sampling)
    for name in sampling.in_use():
        if name not in engine.applies and name not in ignored and name not in moot:
            engine.check(sampling, None)  # The engine's own refusal gives a better reason.
            raise RequestError(f"{name} is not supported by this engine", param=name)
    return ignored


def is_greedy(sampling: Sampling) -> bool:
    return sampling.temperature < GREEDY_BELOW or sampling.top_p == 0 or sampling.top_k == 1


def moot_fields(sampling: Sampling) -> set[str]:
    """The fields that cannot change the output, given the others."""
    moot = {"min_p", "seed"} if is_greedy(sampling) else set()
    if sampling.ignore_eos:
        moot.add("min_tokens")
    return moot
