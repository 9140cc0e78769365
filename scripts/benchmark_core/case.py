"""What a contestant is given and what it must return. Every environment imports this."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": "write_file",
            "description": "Write text to a file.",
            "parameters": {
                "type": "object",
                "properties": {"path": {"type": "string"}, "text": {"type": "string"}},
                "required": ["path", "text"],
            },
        },
    }
]
MESSAGES = [{"role": "user", "content": "Write up your notes."}]


class Answer(NamedTuple):
    reasoning: str
    content: str
    calls: list[tuple[str, Any]]
    """Names, with arguments: JSON text from a contestant, and a dictionary where expected."""


@dataclass(frozen=True)
class Case:
    workload: str
    length: int
    """The number of tokens asked for. `ids` has up to a passage more."""
    syntax: str
    """`json` or `tags`."""
    folder: str
    prompt_ids: list[int]
    ids: list[int]
    """The output, with the token that ends the turn."""
    text: str
    expected: Answer


def join_calls(deltas: Iterable[tuple[str | None, str | None]]) -> list[tuple[str, str]]:
    """Add up streamed names and arguments. A name starts a new call."""
    calls: list[tuple[str, list[str]]] = []
    for name, arguments in deltas:
        if name:
            calls.append((name, []))
        calls[-1][1].append(arguments or "")
    return [(name, "".join(parts)) for name, parts in calls]
