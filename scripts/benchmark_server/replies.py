"""Reads a stored response as a streamed chat completion, once its run is over."""

from typing import NamedTuple

import httptools
import msgspec

from scripts.benchmark_server.wire import Trace


class WrongReply(Exception):
    """A server refused a request, or did not answer with what its engine played."""


class Answer(NamedTuple):
    """Texts are stripped, because the servers differ in the newlines that they keep at markers."""

    reasoning: str
    content: str
    finish_reason: str | None


class Reply(NamedTuple):
    answer: Answer
    times: list[float]
    """When each chunk came. Events that arrive in one read are one chunk to their reader."""
    texts: list[str]


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    delta: _Delta
    finish_reason: str | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice]


_decode_event = msgspec.json.Decoder(_Event).decode


class _Body:
    """Takes the pieces of a body from the HTTP parser, and gives the events that are complete."""

    def __init__(self) -> None:
        self._unread = b""

    def on_body(self, data: bytes) -> None:
        self._unread += data

    def take_choices(self) -> list[_Choice]:
        *lines, self._unread = self._unread.split(b"\n")
        choices = []
        for line in lines:
            if line.startswith(b"data: {"):
                try:
                    choices += _decode_event(line.removeprefix(b"data: ")).choices
                except msgspec.DecodeError:
                    raise WrongReply(f"not a chat chunk: {line[:400]!r}") from None
        return choices


def read_reply(trace: Trace) -> Reply:
    body = _Body()
    parser = httptools.HttpResponseParser(body)
    reasoning, content, finish_reason = "", "", None
    times, texts = [], []
    for at, data in zip(trace.times, trace.reads, strict=True):
        parser.feed_data(data)
        text = ""
        for choice in body.take_choices():
            thought = choice.delta.reasoning_content or choice.delta.reasoning or ""
            said = choice.delta.content or ""
            reasoning += thought
            content += said
            text += thought + said
            finish_reason = choice.finish_reason or finish_reason
        if text:
            times.append(at)
            texts.append(text)
    if parser.get_status_code() != 200:
        raise WrongReply(f"not served: {b''.join(trace.reads)[:600]!r}")
    return Reply(Answer(reasoning.strip(), content.strip(), finish_reason), times, texts)


def check_reply(trace: Trace, expected: Answer) -> Reply:
    reply = read_reply(trace)
    for name, got, wanted in zip(Answer._fields, reply.answer, expected, strict=True):
        if got != wanted:
            raise WrongReply(f"wrong {name}: {_abridged(got)}, not {_abridged(wanted)}")
    return reply


def _abridged(text: str | None) -> str:
    if text is None or len(text) < 80:
        return repr(text)
    return f"{text[:30]!r}...{text[-30:]!r} ({len(text)} characters)"
