"""A model family as data: the markers that its turns are written with.

Markers are spelled as the model writes them, with their usual whitespace. Reading ignores that
whitespace; forced text reproduces it.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

START, CHANNEL, CONSTRAIN = "<|start|>", "<|channel|>", "<|constrain|>"
MESSAGE, END = "<|message|>", "<|end|>"
"""Harmony's markers, which its specification fixes."""


class CallFrame(NamedTuple):
    """The text around a forced call's name and arguments."""

    before_name: str
    after_name: str
    after_arguments: str
    json_arguments: bool


class Forcing(NamedTuple):
    """Text that steers a generation, and splits as if the model had written it."""

    close_reasoning: str
    after_reasoning: str
    before_answer: str
    call: CallFrame | None


class _Data(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def _require(self, *fields: str) -> None:
        for field in fields:
            if not getattr(self, field).strip():
                raise ValueError(f"`{field}` is needed, and must hold more than whitespace")


class Block(_Data, frozen=True, kw_only=True):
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


class Syntax(_Data, frozen=True, kw_only=True, tag_field="grammar"):
    """One way of writing calls. With neither opener, they stand bare at the start of the answer."""

    open: str = ""
    close: str = ""
    """These two stand around one or more calls."""
    call_open: str = ""
    call_close: str = ""
    """These two stand around each call."""

    def markers(self) -> dict[str, str]:
        """Each marker by its role. Only the added tokens within these become control tokens."""
        return {
            "calls open": self.open,
            "calls close": self.close,
            "call open": self.call_open,
            "call close": self.call_close,
        }

    def _frame(self, before: str, between: str, after: str, is_json: bool) -> CallFrame:
        before, after = self.open + self.call_open + before, after + self.call_close + self.close
        return CallFrame(before, between, after, is_json)


class JsonSyntax(Syntax, frozen=True, kw_only=True, tag="json"):
    """`{"name": ..., "arguments": {...}}`. The fields shape only forced calls."""

    arguments_key: Literal["arguments", "parameters"] = "arguments"
    in_list: bool = False

    @property
    def frame(self) -> CallFrame:
        before, after = ('[{"name": "', "}]") if self.in_list else ('{"name": "', "}")
        return self._frame(before, f'", "{self.arguments_key}": ', after, True)


class NamedJsonSyntax(Syntax, frozen=True, kw_only=True, tag="named_json"):
    """A name, then the arguments as JSON."""

    name_close: str
    arguments_close: str = ""
    id_open: str = ""
    """Introduces an id that the model may write after the name."""
    id_prefix: str = ""
    """Where set, the model writes an id in place of the name: the prefix, then `NAME:NUMBER`."""

    def __post_init__(self) -> None:
        self._require("call_open")

    def markers(self) -> dict[str, str]:
        return super().markers() | {
            "name close": self.name_close,
            "arguments close": self.arguments_close,
            "id open": self.id_open,
            "id prefix": self.id_prefix,
        }

    @property
    def frame(self) -> CallFrame:
        number = ":0" if self.id_prefix else ""
        return self._frame(self.id_prefix, number + self.name_close, self.arguments_close, True)


class TagSyntax(Syntax, frozen=True, kw_only=True, tag="tags"):
    """A name, then each argument as raw text between tags."""

    name_close: str
    key_open: str
    key_close: str
    value_open: str = ""
    value_close: str
    json_key_close: str = ""
    """Where set, this ends the key of a JSON value and `key_close` that of a string."""
    value_newlines: bool = False
    """Whether a newline on each side of a value is framing."""

    def __post_init__(self) -> None:
        self._require("call_open", "call_close", "key_open", "key_close", "value_close")

    def markers(self) -> dict[str, str]:
        return super().markers() | {
            "name close": self.name_close,
            "key open": self.key_open,
            "key close": self.key_close,
            "value open": self.value_open,
            "value close": self.value_close,
            "json key close": self.json_key_close,
        }

    @property
    def frame(self) -> CallFrame:
        return self._frame("", self.name_close, "", False)


class PythonSyntax(Syntax, frozen=True, kw_only=True, tag="python"):
    """`[name(key='value'), ...]`"""

    @property
    def frame(self) -> CallFrame:
        return self._frame("[", "(", ")]", False)


class BareKeySyntax(Syntax, frozen=True, kw_only=True, tag="bare_keys"):
    """`name{key:value}`, with unescaped strings between two `quote` markers."""

    quote: str

    def __post_init__(self) -> None:
        self._require("call_open", "quote")

    def markers(self) -> dict[str, str]:
        return super().markers() | {"calls quote": self.quote}

    @property
    def frame(self) -> CallFrame:
        return self._frame("", "{", "}", False)


AnySyntax = JsonSyntax | NamedJsonSyntax | TagSyntax | PythonSyntax | BareKeySyntax


class Evidence(_Data, frozen=True, kw_only=True):
    """What identifies a family: all these texts in the chat template, and all these tokens."""

    template: tuple[str, ...] = ()
    tokens: tuple[str, ...] = ()


class Family(_Data, frozen=True, kw_only=True):
    name: str
    headers: tuple[str, ...] = ()
    """The model writes next after one of these: an assistant header, or a tool result's end."""
    other_headers: tuple[str, ...] = ()
    """These start somebody else's turn."""
    turn_ends: tuple[str, ...] = ()
    harmony: bool = False
    """The turn is a series of messages on channels, which carry its reasoning and its calls."""
    reasoning: Block | None = None
    answer: Block | None = None
    calls: tuple[AnySyntax, ...] = ()
    """All are read; the first is the one that is forced."""
    call_ids: Literal["openai", "mistral"] = "openai"
    detect: tuple[Evidence, ...] = ()

    def __post_init__(self) -> None:
        if self.harmony and (self.reasoning or self.answer or self.calls):
            raise ValueError("`harmony` leaves no room for `reasoning`, `answer` or `calls`")
        for field in ("headers", "other_headers", "turn_ends"):
            if not all(marker.strip() for marker in getattr(self, field)):
                raise ValueError(f"`{field}` holds an empty marker")

    @property
    def reasons(self) -> bool:
        return self.harmony or self.reasoning is not None

    @property
    def calls_tools(self) -> bool:
        return self.harmony or bool(self.calls)

    @property
    def history_markers(self) -> tuple[str, str] | None:
        """The open and close text of reasoning that is written inside a message's content."""
        block = self.reasoning
        return (block.open.strip() + block.label, block.close.strip()) if block else None

    @property
    def forcing(self) -> Forcing:
        if self.harmony:
            before_name = f"{CHANNEL}commentary to=functions."
            call = CallFrame(before_name, f" {CONSTRAIN}json{MESSAGE}", "", True)
            return Forcing(END, f"{START}assistant", f"{CHANNEL}final{MESSAGE}", call)
        close = self.reasoning.close if self.reasoning else ""
        return Forcing(
            close_reasoning=close.rstrip(),
            after_reasoning=close[len(close.rstrip()) :],
            before_answer=self.answer.open + self.answer.label if self.answer else "",
            call=self.calls[0].frame if self.calls else None,
        )

    def markers(self) -> Iterator[tuple[str, str]]:
        """Every marker with its role, which several may share."""
        yield from (("header", text.strip()) for text in self.headers)
        yield from (("other header", text.strip()) for text in self.other_headers)
        yield from (("turn end", text.strip()) for text in self.turn_ends)
        if self.harmony:
            for text in (START, CHANNEL, CONSTRAIN, MESSAGE, END):
                yield f"harmony {text.strip('<|>')}", text
        blocks = {"reasoning": self.reasoning, "answer": self.answer}
        groups = [block.markers(name) for name, block in blocks.items() if block]
        groups += [syntax.markers() for syntax in self.calls]
        for group in groups:
            yield from ((role, text.strip()) for role, text in group.items() if text.strip())
