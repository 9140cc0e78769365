"""The messages between a frontend and the three steps, in the order in which they travel.

A channel is a line of `Chunk`s from the engine step to postprocessing, each with the new tokens of
all its streams. A frontend's streams share one channel. Any other caller's request gets a private
channel, which carries that one stream. A stream is known by its number within its channel.
"""

from typing import Any

import msgspec
from msgspec import Struct

from thinksplit.chat import ChatFormat
from thinksplit.protocol.errors import Failure
from thinksplit.protocol.options import Defaults
from thinksplit.protocol.sampling import Given, TokenLogprobs
from thinksplit.split.events import Event
from thinksplit.split.options import SplitOptions
from thinksplit.split.scanner import Ending
from thinksplit.split.stream import Place

HEARTBEAT_SECONDS = 1.0
"""A channel with live streams gets a chunk about this often, and its reader renews its lease."""
TOLERATED_LAG_SECONDS = 0.1
"""When chunks wait longer for postprocessing, the engine step sends fewer."""
LARGE_NEWS_BYTES = 2**14
"""If a channel's message cannot be sent, a stream with more than this in it is given up."""

_CHARACTERS_PER_ID = 4

COMMAND_PARAMETER = "thinksplit"
"""The request parameter that holds a `Command` as JSON.

Unlike a tensor, a parameter needs no declaration, so it works in a repository of any age.
"""


class StreamId(Struct, frozen=True, array_like=True):
    channel: str
    number: int


# From a frontend to preprocessing.


class TokenOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a request can ask of its tokens themselves, mostly as vLLM and trtllm-serve do."""

    adds_bos: bool = True
    stop_ids: frozenset[int] = frozenset()
    includes_stop: bool = False
    """Whether the stop string or token stays in the text."""
    skips_special: bool = False
    returns_ids: bool = False
    returns_explanation: bool = False


class Submission(Struct, kw_only=True, omit_defaults=True):
    """One prompt of a frontend's request, with what other callers send as tensors."""

    first_number: int = 0
    choices: int = 1
    """Each choice is a stream, and their numbers follow each other."""
    request_id: str
    response_id: str = ""
    """The id in the response's body, if the caller has given the request another."""
    is_streamed: bool
    text_input: str
    literal_spans: list[tuple[int, int]] = []
    prompt_ids: list[int] = []
    """In place of the text."""
    token_options: TokenOptions | None = None
    split_config: str = ""
    sampling_config: str = ""
    defaults: Defaults = Defaults()

    @property
    def numbers(self) -> range:
        return range(self.first_number, self.first_number + self.choices)

    @property
    def size(self) -> int:
        """In characters."""
        prompt = len(self.text_input) + _CHARACTERS_PER_ID * len(self.prompt_ids)
        stop_ids = len(self.token_options.stop_ids) if self.token_options else 0
        return prompt + stop_ids + len(self.split_config) + len(self.sampling_config)


class Submit(Struct, tag=True):
    """`text_input` is a JSON list of submissions, to be answered on this shared channel."""

    channel: str
    is_large: bool
    cancel_key: str = ""
    """Of one request's large submissions, which a report can withdraw until their turn comes."""


class ReadChannel(Struct, tag=True):
    """Answer this request with the channel's updates, and end the request that did so until now."""

    channel: str


class LoadedStep(Struct, frozen=True):
    name: str
    load_id: str
    """Changes whenever Triton loads the step anew, and its settings may have changed."""


class Health(Struct, tag=True):
    """Passes through the steps, and each that can serve adds itself."""

    steps: list[LoadedStep] = []


class Tokenize(Struct, tag=True):
    """`text_input` is one submission. Preprocessing is asked directly, and answers `Tokens`."""

    with_pieces: bool = False
    with_text: bool = False


class Tokens(Struct):
    ids: list[int]
    pieces: list[str] | None = None
    """As the tokenizer's vocabulary spells them."""
    text: str | None = None


Command = Submit | ReadChannel | Health | Tokenize


# From preprocessing to the engine step, in the tensor `context`.


class Description(Struct, kw_only=True, tag=True):
    """All that a frontend needs to know of a model. Each step fills in its part."""

    name: str
    family: str
    chat: ChatFormat
    engine_step: str
    context_length: int = 0
    max_live_requests: int = 0
    max_waiting_bytes: int = 0
    steps: list[LoadedStep] = []
    sampling_defaults: Given = {}
    """The repository's, over the model's own."""
    adapters: list[str] = []
    plays_recordings: bool = False


class SplitContext(Struct, kw_only=True, omit_defaults=True):
    """What postprocessing needs of a request. It can only get there through the engine step."""

    request_id: str
    response_id: str = ""
    served_name: str = ""
    received_at: float
    """On the monotonic clock, which the steps share with their machine."""
    is_streamed: bool = False
    returns_events: bool = False
    input_tokens: int = 0
    prompt_tail: list[int] = []
    echo: str = ""
    options: SplitOptions = msgspec.field(default_factory=SplitOptions)
    token_options: TokenOptions | None = None
    prompt_ids: tuple[int, ...] = ()
    """Only if they are to be returned."""

    @property
    def may_stop_early(self) -> bool:
        """Whether postprocessing may find the stream's end before the engine does."""
        return bool(self.options.stop or (self.token_options and self.token_options.stop_ids))


class RequestContext(Struct, kw_only=True, omit_defaults=True, tag=True):
    split: SplitContext
    sampling: Given = {}
    defaults: list[Defaults] = []
    """The frontend's and the repository's, which the engine step completes with the model's."""
    choices: int = 1
    cancel_key: str = ""


class Batch(Struct, tag=True):
    """What became of a `Submit`. The tensor `input_ids` has its prompts, one after the other."""

    channel: str
    contexts: dict[int, RequestContext] = {}
    """Each by the number of its first choice's stream."""
    refusals: dict[int, Failure] = {}


ForEngine = RequestContext | Batch | ReadChannel | Health | Description


# From the engine step to postprocessing, in the tensor `chunk`.


class Start(Struct, array_like=True):
    context: SplitContext
    ignored_fields: list[str]
    """The sampling fields that the engine does not apply."""
    unenforced: str = ""
    """A list of the places in the tools' schemas that a call may break."""


class End(Struct, array_like=True):
    """A stream that ends without having started was refused."""

    outcome: Ending | Failure
    cached_tokens: int = 0


class Chunk(Struct, kw_only=True, omit_defaults=True, tag=True):
    """What has happened to a channel's streams since its last chunk, each by its number."""

    channel: str
    index: int
    sent_at: float
    is_shared: bool = False
    starts: dict[int, Start] = {}
    tokens: dict[int, list[int]] = {}
    logprobs: dict[int, list[TokenLogprobs]] = {}
    ends: dict[int, End] = {}
    is_last: bool = False


ForPostprocessing = Chunk | Health | Description


# From postprocessing to the caller, in the tensor `events`.


class PlacedToken(Struct, gc=False):
    """Of reasoning that is hidden, only the place is given."""

    id: int | None
    text: str | None
    place: Place


class Explanation(Struct):
    prompt_tail: str
    start_state: str
    tokens: list[PlacedToken]
    repairs: dict[str, str]
    kept_as_text: dict[str, str]
    """Both have each kind with its meaning."""


class Update(Struct, array_like=True, omit_defaults=True, gc=False):
    """The news of one stream. Its first update tells that it was admitted, and may be empty."""

    events: list[Event]
    logprobs: tuple[dict[str, Any], ...] = ()
    """Of content tokens, in OpenAI's shape."""
    input_tokens: int = 0
    """On the first update, and on the one that holds `Finish`."""
    cached_tokens: int = 0
    """Like `stop_reason`, on the update that holds `Finish`."""
    ignored_fields: tuple[str, ...] = ()
    """On the first update."""
    failure: Failure | None = None
    """Ends the stream in place of `Finish`, after this update's events."""
    unenforced: str = ""
    """On the first update."""
    stop_reason: str | int | None = None
    """The request's stop string or stop token that has ended the stream."""
    token_ids: tuple[int, ...] = ()
    """If they were asked for, all since the last update that had events."""
    prompt_ids: tuple[int, ...] = ()
    """With the first of `token_ids`."""
    explanation: Explanation | None = None
    """If it was asked for, on the update that holds `Finish`."""


class ChannelUpdate(Struct, array_like=True):
    index: int
    updates: dict[int, Update]
    ended: list[int]
    is_last: bool


# Straight to the engine step, in the tensor `report`.


class Report(Struct, omit_defaults=True, tag=True):
    """From a channel's reader: a frontend for a shared one, postprocessing for a private one."""

    renewed: list[str] = []
    cancelled: list[StreamId] = []
    withdrawn: list[str] = []
    """The cancel keys of large submissions that nobody waits for any more."""
    closed: list[str] = []
    awaited: list[str] = []
    """Their reader still has streams. Only a heartbeat would show it that their end was lost."""
    spacings: dict[str, float] = {}
    """For a channel, the seconds that its reader needs between two chunks."""
    silent: list[str] = []
    """Postprocessing asks about these, as Triton drops the last chunk of a cancelled request.

    The engine step answers with a list of those that are closed.
    """
    lag: float | None = None
    """How long chunks have lately waited for postprocessing, in seconds."""


class Presence(Struct, tag=True):
    """A frontend keeps this request open for as long as its channel.

    If the frontend dies, Triton cancels all its requests. The engine step sees that only on a
    request that was made straight to it.
    """

    channel: str


class ContextLengthQuery(Struct, tag=True):
    """Is answered in the tensor `context_length`."""


class StopQuery(Struct, tag=True):
    """Has a stop come for a request that waits in preprocessing? A packed flag answers it."""

    cancel_key: str


Control = Report | Presence | ContextLengthQuery | StopQuery
