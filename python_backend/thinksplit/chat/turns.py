"""A conversation's messages, with each tool result taken to the message that called for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from thinksplit.chat.calls import match_results
from thinksplit.chat.sandbox import Message
from thinksplit.chat.tool_text import Call


@dataclass
class HistoryTurn:
    message: Message
    results: list[Message] = field(default_factory=list)
    """Results are told apart by their order, so one that is missing before another is empty."""

    @property
    def calls(self) -> list[Call]:
        return self.message.get("tool_calls") or []

    @property
    def is_answer(self) -> bool:
        return self.message["role"] == "assistant" and not self.calls


def turns_of(messages: Sequence[Message]) -> list[HistoryTurn]:
    """A result that answers no open call is a turn of its own."""
    turns = []
    for turn in _with_results(messages):
        matched, strays = match_results(turn.calls, turn.results)
        while matched and matched[-1] is None:
            matched.pop()
        turns += [
            HistoryTurn(turn.message, [result or {} for result in matched]),
            *map(HistoryTurn, strays),
        ]
    return turns


def _with_results(messages: Sequence[Message]) -> list[HistoryTurn]:
    turns: list[HistoryTurn] = []
    callers: dict[str | None, list[HistoryTurn]] = {}
    latest = HistoryTurn({})
    last_spoken = max((n for n, m in enumerate(messages) if m["role"] != "tool"), default=-1)
    for position, message in enumerate(messages):
        if message["role"] != "tool":
            turns.append(HistoryTurn(message))
            if message["role"] == "assistant":
                latest = turns[-1]
                # Some clients count ids from zero in each turn, so the newest call owns its id.
                ids = Counter(call["id"] for call in latest.calls if call.get("id"))
                callers |= {call_id: [latest] * count for call_id, count in ids.items()}
            continue

        has_open_call = len(latest.results) < len(latest.calls)
        waiting = callers.get(message.get("tool_call_id"), [latest] if has_open_call else [])
        caller = waiting.pop() if waiting else None
        if caller and turns[-1].is_answer:
            if turns[-2] is caller:  # The text and the calls of one reply came as two messages.
                turns[-2:] = turns[-1], caller
            elif position > last_spoken:  # Moving it would leave the model nothing to reply to.
                caller = None
        if caller:
            caller.results.append(message)
        else:
            turns.append(HistoryTurn(message))
    return turns
