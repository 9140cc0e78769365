"""Split a reasoning model's tokens into thinking, answer and tool calls."""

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
from thinksplit.splitter import Splitter

__all__ = [
    "CallArguments",
    "CallStart",
    "Content",
    "Event",
    "Finish",
    "Reasoning",
    "Result",
    "Splitter",
    "ToolCall",
    "collect",
]
