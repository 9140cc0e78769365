"""A model family as data: the markers that its turns are written with.

Markers are spelled as the model writes them, with their usual whitespace. Reading ignores that
whitespace; writing reproduces it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from thinksplit.split.syntax import (
    AnySyntax,
    BareKeySyntax,
    Call,
    CallFrame,
    CallLabel,
    Data,
    JsonSyntax,
    NamedJsonSyntax,
    PythonSyntax,
    Syntax,
    TagSyntax,
    write_json,
)

__all__ = [
    "NAME",
    "Answer",
    "AnySyntax",
    "BareKeySyntax",
    "Block",
    "CallFrame",
    "Evidence",
    "Family",
    "Forcing",
    "JsonSyntax",
    "Messages",
    "NamedJsonSyntax",
    "PythonSyntax",
    "Syntax",
    "TagSyntax",
    "head_parts",
]

NAME = "{name}"
"""Stands for a tool's name in the head of a message."""

_HEAD_MARKER = re.compile(r"(<[^<>\s]+>|\[[^\[\]\s]+\]|\b\w+=)")


class Forcing(NamedTuple):
    """Text that steers a generation, and splits as if the model had written it."""

    close_reasoning: str
    after_reasoning: str
    before_answer: str
    call: CallFrame | None


class Block(Data, frozen=True, kw_only=True):
    open: str
    close: str
    label: str = ""
    """Text that may follow `open` and is not part of the block."""

    def __post_init__(self) -> None:
        self._require("open", "close")

    def markers(self, block: str) -> dict[str, str]:
        return {
            f"{block} open": self.open,
            f"{block} close": self.close,
            f"{block} label": self.label,
        }


class Answer(Block, frozen=True, kw_only=True):
    """The markers around an answer, of which a model may write only one."""

    open: str = ""
    close: str = ""

    def __post_init__(self) -> None:
        if not self.close.strip():
            self._require("open")


class Messages(Data, frozen=True, kw_only=True):
    """A turn that is a series of messages. Each has a head, which says what its body is."""

    start: str
    """Stands before every head. The prompt has written the first."""
    end: str
    reasoning: str = ""
    answer: str
    preamble: str = ""
    """The head of text that leads up to calls, if that is not `answer`."""
    call: str = ""
    """The body is in the family's syntax for calls. If it has none, that is the arguments' JSON."""
    built_in_tools: tuple[str, ...] = ()
    """How the names start of tools that the model was trained on. None stands for a similar one."""
    text_tools: tuple[str, ...] = ()
    """Built-in tools that take text, such as code, in place of JSON."""

    def __post_init__(self) -> None:
        self._require("start", "end", "answer")
        for field, head in self.heads.items():
            marker, word = head_parts(head)[-1]
            if word or marker.endswith("="):
                raise ValueError(f"`{field}` must end in a tag, such as <|message|>")

    @property
    def heads(self) -> dict[str, str]:
        fields = ("reasoning", "answer", "preamble", "call")
        return {field: head for field in fields if (head := getattr(self, field))}

    def markers(self) -> Iterator[tuple[str, str]]:
        yield "message end", self.end.strip()
        parts = (part for text in (self.start, *self.heads.values()) for part in head_parts(text))
        for marker in dict.fromkeys(marker for marker, _ in parts):
            if marker and not marker.endswith("="):
                yield "message head", marker


def head_parts(head: str) -> list[tuple[str, str]]:
    """Each marker of a head with the word that follows it. A marker is a tag, or a `key=`."""
    first, *rest = map(str.strip, _HEAD_MARKER.split(head))
    parts = list(zip(rest[::2], rest[1::2], strict=True))
    return [("", first), *parts] if first or not parts else parts


class Evidence(Data, frozen=True, kw_only=True):
    """What identifies a family: all these texts in the chat template, and all these tokens."""

    template: tuple[str, ...] = ()
    tokens: tuple[str, ...] = ()


class Family(Data, frozen=True, kw_only=True):
    name: str
    headers: tuple[str, ...] = ()
    """The model writes next after one of these: an assistant header, or a tool result's end."""
    other_headers: tuple[str, ...] = ()
    """These start somebody else's turn."""
    turn_ends: tuple[str, ...] = ()
    turn_close: str = ""
    """Framing, if only a newline, that the model writes before the token that ends its turn."""
    messages: Messages | None = None
    reasoning: Block | None = None
    answer: Answer | None = None
    calls: tuple[AnySyntax, ...] = ()
    """All are read; the first is the one that is written."""
    call_ids: Literal["openai", "mistral"] = "openai"
    detect: tuple[Evidence, ...] = ()

    def __post_init__(self) -> None:
        if self.messages:
            self._check_messages(self.messages)
        for field in ("headers", "other_headers", "turn_ends"):
            if not all(marker.strip() for marker in getattr(self, field)):
                raise ValueError(f"`{field}` holds an empty marker")

    def _check_messages(self, messages: Messages) -> None:
        if self.reasoning or self.answer or self.turn_close:
            raise ValueError("`messages` leaves no room for `reasoning`, `answer` or `turn_close`")
        if self.calls and not messages.call:
            raise ValueError("`calls` need the head of their message: `call` in `messages`")
        if messages.call and not self.calls and NAME not in messages.call:
            raise ValueError(f"`messages` must have {NAME} in `call`, unless there are `calls`")

    @property
    def harmony(self) -> bool:
        """Whether the turn is a series of messages on gpt-oss's channels."""
        return self.messages is not None and "<|channel|>" in self.messages.answer

    @property
    def reasons(self) -> bool:
        return bool(self.messages.reasoning if self.messages else self.reasoning)

    @property
    def calls_tools(self) -> bool:
        return bool(self.messages.call if self.messages else self.calls)

    @property
    def answer_framing(self) -> str:
        """The whitespace at the end of an answer that belongs to the markers after it."""
        closers = self.turn_close + (self.answer.close if self.answer else "")
        return "\n" if "\n" in closers else ""

    @property
    def history_markers(self) -> tuple[str, str] | None:
        """The open and close text of reasoning that is written inside a message's content."""
        block = self.reasoning
        return (block.open.strip() + block.label, block.close.strip()) if block else None

    @property
    def forcing(self) -> Forcing:
        frame = self.call_frame(CallLabel())
        if messages := self.messages:
            return Forcing(messages.end, messages.start, messages.answer, frame)
        close = self.reasoning.close if self.reasoning else ""
        return Forcing(
            close_reasoning=close.rstrip(),
            after_reasoning=close[len(close.rstrip()) :],
            before_answer=self.answer.open + self.answer.label if self.answer else "",
            call=frame,
        )

    def call_frame(self, label: CallLabel) -> CallFrame | None:
        """That of the syntax which is written."""
        frame = self.calls[0].frame_with(label) if self.calls else None
        if messages := self.messages:
            return _in_message(messages, frame) if messages.call else None
        return frame

    def write_calls(self, calls: Sequence[Call], syntax: Syntax | None = None) -> str:
        """The calls as the model writes them, by default in its first syntax."""
        syntax = syntax or next(iter(self.calls), None)
        if not self.messages:
            assert syntax, "the caller checks `calls_tools`"
            return syntax.write(calls)
        head = self.messages.call
        if syntax and NAME not in head:
            return head + syntax.write(calls)
        return (self.messages.end + self.messages.start).join(
            head.replace(NAME, call.name)
            + (syntax.write([call]) if syntax else write_json(call.arguments))
            for call in calls
        )

    def markers(self) -> Iterator[tuple[str, str]]:
        """Every marker with its role, which several may share."""
        yield from (("header", text.strip()) for text in self.headers)
        yield from (("other header", text.strip()) for text in self.other_headers)
        yield from (("turn end", text.strip()) for text in self.turn_ends)
        if self.messages:
            yield from self.messages.markers()
        blocks = {"reasoning": self.reasoning, "answer": self.answer}
        groups = [block.markers(name) for name, block in blocks.items() if block]
        groups += [syntax.markers() for syntax in self.calls]
        for group in (*groups, {"turn close": self.turn_close}):
            yield from ((role, text.strip()) for role, text in group.items() if text.strip())


def _in_message(messages: Messages, body: CallFrame | None) -> CallFrame:
    before_name, has_name, after_name = messages.call.partition(NAME)
    if body is None:
        frame = CallFrame(before_name, after_name, "", json_arguments=True)
    elif has_name:
        frame = body._replace(before_name=before_name, between_names=after_name + body.before_name)
    else:
        return body._replace(before_name=messages.call + body.before_name)
    next_message = messages.end + messages.start + before_name
    return frame._replace(after_last_call="", before_next_name=next_message)
