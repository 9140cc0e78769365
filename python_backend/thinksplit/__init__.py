"""Split a reasoning model's tokens into thinking, answer and tool calls."""

from thinksplit.errors import SetupError
from thinksplit.split.events import (
    CallArguments,
    CallStart,
    Content,
    Event,
    Finish,
    Reasoning,
    Result,
    ToolCall,
    collect,
)
from thinksplit.split.options import SplitOptions
from thinksplit.split.stream import Phase, Place, Stream
from thinksplit.splitter import Splitter

__all__ = [
    "CallArguments",
    "CallStart",
    "Content",
    "Event",
    "Finish",
    "Phase",
    "Place",
    "Reasoning",
    "Result",
    "SetupError",
    "SplitOptions",
    "Splitter",
    "Stream",
    "ToolCall",
    "collect",
]
