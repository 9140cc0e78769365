"""The syntaxes of tool calls as data, and how each writes a call.

Markers are spelled as the model writes them, with their usual whitespace. Reading ignores that
whitespace; writing reproduces it.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

CDATA_OPEN, CDATA_CLOSE = "<![CDATA[", "]]>"
JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
    list: "array",
    dict: "object",
}

Arguments = Mapping[str, Any]


class Call(NamedTuple):
    name: str
    arguments: Arguments
    id: str = ""


class CallLabel(NamedTuple):
    """What some syntaxes write beside a call's name."""

    id: str = ""
    position: str = "0"
    number: str = "1"
    """These two count the turn's calls, from 0 and from 1."""


class CallFrame(NamedTuple):
    """The text around a forced call's name and arguments."""

    before_name: str
    after_name: str
    after_arguments: str
    json_arguments: bool
    after_last_call: str = ""
    """The end of `after_arguments` that leaves no place for another call."""
    between_names: str = ""
    """Where set, the name is written twice, with this in between."""
    before_next_name: str = ""
    """What leads to a further call, in place of `after_last_call`."""

    def head(self, name: str) -> str:
        """All that stands before the arguments."""
        again = self.between_names + name if self.between_names else ""
        return self.before_name + name + again + self.after_name


class Data(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def _require(self, *fields: str) -> None:
        for field in fields:
            if not getattr(self, field).strip():
                raise ValueError(f"`{field}` is needed, and must hold more than whitespace")


class Syntax(Data, frozen=True, kw_only=True, tag_field="grammar"):
    """One way of writing calls. With neither opener, they stand bare at the start of the answer."""

    open: str = ""
    close: str = ""
    """These two stand around one or more calls, which make a block."""
    call_open: str = ""
    call_close: str = ""
    """These two stand around each call."""
    one_per_block: bool = False
    """Whether each call has a block of its own, though there are both kinds of marker."""

    def markers(self) -> dict[str, str]:
        """Each marker by its role. Only the added tokens within these become control tokens."""
        return {
            "calls open": self.open,
            "calls close": self.close,
            "call open": self.call_open,
            "call close": self.call_close,
        }

    @property
    def opener(self) -> str:
        """The marker with which a block begins."""
        return self.open or self.call_open

    @property
    def frame(self) -> CallFrame:
        return self.frame_with(CallLabel())

    def frame_with(self, label: CallLabel) -> CallFrame:
        start, separator, end = self._block
        before_name, after_name, after_arguments = self._around(label)
        return CallFrame(
            before_name=start + before_name,
            after_name=after_name,
            after_arguments=after_arguments + end,
            json_arguments=isinstance(self, JsonSyntax | NamedJsonSyntax),
            after_last_call=end if self._shares_block else "",
            before_next_name=(separator if self._shares_block else "\n" + start) + before_name,
        )

    def write(self, calls: Sequence[Call]) -> str:
        start, separator, end = self._block
        texts = [self._write_call(call, position) for position, call in enumerate(calls)]
        if self._shares_block:
            return start + separator.join(texts) + end
        return "\n".join(start + text + end for text in texts)

    def write_arguments(self, arguments: Arguments) -> str:
        """What stands between a frame's `after_name` and its `after_arguments`."""
        return write_json(arguments)

    def _write_call(self, call: Call, position: int) -> str:
        label = CallLabel(call.id, str(position), str(position + 1))
        before_name, after_name, after_arguments = self._around(label)
        arguments = self.write_arguments(call.arguments)
        return before_name + write_json(call.name)[1:-1] + after_name + arguments + after_arguments

    @property
    def _block(self) -> tuple[str, str, str]:
        """What stands before, between and after the calls of one block."""
        return self.open, "\n" if self.open else "", self.close

    @property
    def _shares_block(self) -> bool:
        return bool(self.call_open) and not self.one_per_block

    def _around(self, label: CallLabel) -> tuple[str, str, str]:
        """What stands before one call's name, after that, and after its arguments."""
        raise NotImplementedError


class ListSyntax(Syntax, frozen=True, kw_only=True):
    """Calls that need no markers of their own, so that they can stand in a list or in lines."""

    in_lines: bool = False

    @property
    def _is_listed(self) -> bool:
        raise NotImplementedError

    @property
    def normalized(self) -> "ListSyntax":
        """Markers that stand around each call, and around nothing else, make it a block."""
        if self.open or not self.call_open:
            return self
        return msgspec.structs.replace(
            self,
            open=self.call_open,
            close=self.call_close + self.close,
            call_open="",
            call_close="",
        )

    @property
    def _block(self) -> tuple[str, str, str]:
        own = self.normalized
        if own.call_open:
            return own.open, "\n", own.close
        end = own.call_close + own.close
        return (own.open + "[", ", ", "]" + end) if self._is_listed else (own.open, "\n", end)

    @property
    def _shares_block(self) -> bool:
        if self.normalized.call_open:
            return not self.one_per_block
        return self._is_listed or self.in_lines

    def _enclosed(self, before: str, between: str, after: str) -> tuple[str, str, str]:
        own = self.normalized
        if not own.call_open:
            return before, between, after
        if self._is_listed:
            before, after = "[" + before, after + "]"
        return own.call_open + before, between, after + own.call_close


class JsonSyntax(ListSyntax, frozen=True, kw_only=True, tag="json"):
    """`{"name": ..., "arguments": {...}}`. These usual keys are read beside the syntax's own."""

    name_key: str = "name"
    arguments_key: str = "arguments"
    id_key: str = ""
    name_is_key: bool = False
    """Whether a call is `{"add": {"a": 2}}`."""
    in_list: bool = False

    def __post_init__(self) -> None:
        self._require("name_key", "arguments_key")
        if len({self.name_key, self.arguments_key, self.id_key}) < 3:
            raise ValueError("`name_key`, `arguments_key` and `id_key` must differ")

    @property
    def _is_listed(self) -> bool:
        return self.in_list

    def _around(self, label: CallLabel) -> tuple[str, str, str]:
        if self.name_is_key:
            return self._enclosed('{"', '": ', "}")
        id_member = (
            f"{write_json(self.id_key)}: {write_json(label.id or label.position)}, "
            if self.id_key
            else ""
        )
        before_name = f'{{{id_member}{write_json(self.name_key)}: "'
        return self._enclosed(before_name, f'", {write_json(self.arguments_key)}: ', "}")


class PythonSyntax(ListSyntax, frozen=True, kw_only=True, tag="python"):
    """`[name(key='value'), ...]`, or with `in_lines` one call a line."""

    def __post_init__(self) -> None:
        if self.in_lines and not self.call_open:
            self._require("open")

    @property
    def _is_listed(self) -> bool:
        return not self.in_lines

    def write_arguments(self, arguments: Arguments) -> str:
        return ", ".join(
            f"{key}={value if isinstance(value, bool | None) else write_json(value)}"
            for key, value in arguments.items()
        )

    def _around(self, label: CallLabel) -> tuple[str, str, str]:
        return self._enclosed("", "(", ")")


class NamedSyntax(Syntax, frozen=True, kw_only=True):
    """Calls that start with a bare name, which an id or a position may stand beside."""

    name_close: str
    id_close: str = ""
    """Ends an id that the model writes before the name."""
    id_open: str = ""
    """Introduces an id that the model may write after the name."""
    id_prefix: str = ""
    """Where set, the model writes an id in place of the name: the prefix, then `NAME:NUMBER`."""
    index_open: str = ""
    """Introduces the call's position after the name. It counts from 1, and is dropped."""

    def markers(self) -> dict[str, str]:
        return super().markers() | {
            "name close": self.name_close,
            "id close": self.id_close,
            "id open": self.id_open,
            "id prefix": self.id_prefix,
            "index open": self.index_open,
        }

    def _around(self, label: CallLabel) -> tuple[str, str, str]:
        before = label.id + self.id_close if self.id_close else self.id_prefix
        after = f":{label.position}" if self.id_prefix else ""
        after += self.id_open + label.id if self.id_open and label.id else ""
        after += self.index_open + label.number if self.index_open else ""
        return self.call_open + before, after + self.name_close, self.call_close


class NamedJsonSyntax(NamedSyntax, frozen=True, kw_only=True, tag="named_json"):
    """A name, then the arguments as JSON."""

    arguments_close: str = ""

    def __post_init__(self) -> None:
        self._require("call_open")

    def markers(self) -> dict[str, str]:
        return super().markers() | {"arguments close": self.arguments_close}

    def _around(self, label: CallLabel) -> tuple[str, str, str]:
        before_name, after_name, call_close = super()._around(label)
        return before_name, after_name, self.arguments_close + call_close


class TagSyntax(NamedSyntax, frozen=True, kw_only=True, tag="tags"):
    """A name, then each argument as raw text between tags."""

    key_open: str
    key_close: str
    value_open: str = ""
    value_close: str
    json_key_close: str = ""
    """Where set, this ends the key of a JSON value and `key_close` that of a string."""
    type_open: str = ""
    """Introduces the value's JSON type, which stands between the key and `key_close`."""
    value_newlines: bool = False
    """Whether a newline on each side of a value is framing."""
    cdata: bool = False
    """Whether a string that holds `<`, `&` or a newline stands in a CDATA section."""

    def __post_init__(self) -> None:
        self._require("call_open", "call_close", "key_open", "key_close", "value_close")

    def markers(self) -> dict[str, str]:
        return super().markers() | {
            "key open": self.key_open,
            "key close": self.key_close,
            "value open": self.value_open,
            "value close": self.value_close,
            "json key close": self.json_key_close,
            "type open": self.type_open,
            "cdata open": CDATA_OPEN * self.cdata,
            "cdata close": CDATA_CLOSE * self.cdata,
        }

    def key_close_for(self, json_type: str) -> str:
        if self.type_open:
            return self.type_open + json_type + self.key_close
        return self.key_close if json_type == "string" else self.json_key_close or self.key_close

    def write_arguments(self, arguments: Arguments) -> str:
        # A syntax that ends its name's line gives each argument a line too.
        is_in_lines = self.name_close.endswith("\n") and not self.value_close.endswith("\n")
        end = self.value_close.lstrip() + "\n" * is_in_lines
        return "".join(self._write_argument(key, value) + end for key, value in arguments.items())

    def _write_argument(self, key: str, value: object) -> str:
        text = value if isinstance(value, str) else write_json(value)
        if self.cdata and isinstance(value, str) and any(sign in text for sign in "<&\n"):
            # A closer in the text is cut in two by a new section.
            inside = text.replace(CDATA_CLOSE, f"]]{CDATA_CLOSE}{CDATA_OPEN}>")
            text = CDATA_OPEN + inside + CDATA_CLOSE
        if self.value_newlines:
            text = f"\n{text}\n"
        key_close = self.key_close_for(JSON_TYPES[type(value)])
        # Whitespace beside a value would be read as part of it.
        return self.key_open + key + (key_close + self.value_open).rstrip() + text


class ElementSyntax(NamedSyntax, frozen=True, kw_only=True, tag="elements"):
    """A name, then XML elements that are named after the keys: `<a>2</a><b><item>3</item></b>`."""

    tag_prefix: str = ""
    """Stands before every tag of an argument, and so tells it from a tag inside a string."""
    item: str = "item"
    """The name of an array's elements."""

    def __post_init__(self) -> None:
        self._require("call_open", "call_close", "item")

    def markers(self) -> dict[str, str]:
        return super().markers() | {"tag prefix": self.tag_prefix}

    def write_arguments(self, arguments: Arguments) -> str:
        return self._write_value(arguments)

    def _write_value(self, value: object) -> str:
        if isinstance(value, Mapping):
            members = list(value.items())
        elif isinstance(value, list):
            members = [(self.item, each) for each in value]
        else:
            return value if isinstance(value, str) else write_json(value)
        prefix = self.tag_prefix
        return "".join(
            f"{prefix}<{key}>{self._write_value(each)}{prefix}</{key}>" for key, each in members
        )


class BareKeySyntax(Syntax, frozen=True, kw_only=True, tag="bare_keys"):
    """`name{key:value}`, with unescaped strings between two `quote` markers."""

    quote: str

    def __post_init__(self) -> None:
        self._require("call_open", "quote")

    def markers(self) -> dict[str, str]:
        return super().markers() | {"calls quote": self.quote}

    def write_arguments(self, arguments: Arguments) -> str:
        return ",".join(f"{key}:{self._write_value(value)}" for key, value in arguments.items())

    def _write_value(self, value: object) -> str:
        if isinstance(value, Mapping):
            return "{" + self.write_arguments(value) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._write_value, value)) + "]"
        return self.quote + value + self.quote if isinstance(value, str) else write_json(value)

    def _around(self, label: CallLabel) -> tuple[str, str, str]:
        return self.call_open, "{", "}" + self.call_close


AnySyntax = JsonSyntax | NamedJsonSyntax | TagSyntax | ElementSyntax | PythonSyntax | BareKeySyntax


def write_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
