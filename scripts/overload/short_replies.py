"""Tells whether a stored response is a whole and right short reply, cheaply or in full."""

import json
import re
from collections import defaultdict
from typing import Any

import httptools

from scripts.benchmark_server.replies import Answer, WrongReply
from scripts.benchmark_server.workload import SHORT

_REASONING = re.compile(rb'"reasoning(?:_content)?":"([^"]*)"')
_FINISH = b'"finish_reason":"length"'
_DONE = b"data: [DONE]"


class QuickCheck:
    """Parses no JSON. Choices are interleaved, so it compares letters and not their order."""

    def __init__(self, choices: int) -> None:
        self._choices = choices
        self._letters = sorted(SHORT.reasoning.encode() * choices)

    def passes(self, response: bytes) -> bool:
        return (
            _DONE in response[-32:]
            and response.count(_FINISH) == self._choices
            and sorted(b"".join(_REASONING.findall(response))) == self._letters
        )


class _Message:
    """Takes a response from the HTTP parser."""

    def __init__(self) -> None:
        self.body = bytearray()
        self.is_complete = False

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_message_complete(self) -> None:
        self.is_complete = True


def whole_body(response: bytes) -> bytes:
    """Raises `WrongReply` unless the response is a complete 200."""
    message = _Message()
    parser = httptools.HttpResponseParser(message)
    try:
        parser.feed_data(response)
    except httptools.HttpParserError:
        raise WrongReply("not HTTP") from None
    if parser.get_status_code() not in (0, 200):
        raise WrongReply(f"with status {parser.get_status_code()}")
    if not message.is_complete:
        raise WrongReply("cut short")
    return bytes(message.body)


def check_short_reply(response: bytes, choices: int = 1) -> int | None:
    """Raises `WrongReply` unless each choice is right. Returns the prompt's tokens, if it says."""
    lines = [line for line in whole_body(response).split(b"\n") if line.startswith(b"data: ")]
    if lines[-1:] != [_DONE]:
        raise WrongReply("cut short")
    try:
        events = [json.loads(line.removeprefix(b"data: ")) for line in lines[:-1]]
        answers = _answers(events)
    except (ValueError, KeyError):
        raise WrongReply("with an error or a malformed event") from None
    if answers != dict.fromkeys(range(choices), SHORT):
        raise WrongReply("with the wrong text")
    return (events[-1].get("usage") or {}).get("prompt_tokens")


def _answers(events: list[dict[str, Any]]) -> dict[int, Answer]:
    answers: dict[int, Answer] = defaultdict(lambda: Answer("", "", None))
    for event in events:
        for choice in event["choices"]:
            before, delta = answers[choice["index"]], choice["delta"]
            answers[choice["index"]] = Answer(
                before.reasoning + (delta.get("reasoning_content") or delta.get("reasoning") or ""),
                before.content + (delta.get("content") or ""),
                choice.get("finish_reason") or before.finish_reason,
            )
    return answers
