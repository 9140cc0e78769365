"""The blocks of Anthropic's messages, as the conversation that a chat template takes."""

from typing import Any, Literal

from pydantic import ValidationInfo, model_validator

from thinksplit.frontend.apis.fields import (
    Arguments,
    Fields,
    Json,
    Many,
    TextPart,
    all_text,
    as_json_text,
    joined,
    without_nulls,
)
from thinksplit.frontend.apis.packed_reasoning import unpack

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_BILLING_LINE = "x-anthropic-billing-header:"
"""Claude Code begins its system prompt with it. It changes, and would spoil the prefix cache."""


class Part(TextPart):
    """Whatever a user or a tool can say in words, in any of its wrappings."""

    @model_validator(mode="before")
    @classmethod
    def _unwrap(cls, given: Any, info: ValidationInfo) -> Any:
        match given:
            case {"type": "document", "source": {"type": "text", "data": text}}:
                return {"text": _titled(given, text, info)}
            case {"type": "document", "source": {"type": "content", "content": content}}:
                return {"text": _titled(given, content, info)}
            case {"type": "search_result"}:
                return {"text": _titled(given, given.get("content"), info)}
            case {"type": "tool_reference"}:
                return {"text": f"The tool {given.get('tool_name')} is available."}
        return given


def _titled(block: Json, content: Any, info: ValidationInfo) -> str:
    parts = content if isinstance(content, list) else [content or ""]
    lines = [block.get(name) for name in ("title", "source", "context")]
    lines += [Part.model_validate(part, context=info.context).text for part in parts]
    return "\n".join(line for line in lines if line and isinstance(line, str))


class Block(Part):
    signature: str = ""
    id: str = ""
    name: str = ""
    input: Arguments = "{}"
    tool_use_id: str = ""
    content: str | Many[Part] = ""
    is_error: bool = False

    @model_validator(mode="wrap")
    @classmethod
    def _keep_calls_whole(cls, given: Any, validate: Any) -> Any:
        match given:
            case {"type": str(kind)} if kind in _CALLS:
                given = given | {"type": "tool_use"}
            case {"type": "mcp_tool_result"}:
                given = given | {"type": "tool_result"}
            case {"type": str(kind)} if kind.endswith("_tool_result"):
                # A tool that ran at Anthropic has a result of its own shape.
                content = as_json_text(given.get("content"))
                given = given | {"type": "tool_result", "content": content}
        return validate(given)

    @classmethod
    def takes(cls, kind: str) -> bool:
        return kind in ("tool_use", "tool_result") or super().takes(kind)

    def reasoning(self) -> str:
        return self.thinking or unpack(self.signature, "messages: a thinking block's signature")

    def call(self) -> Json:
        function = {"name": self.name, "arguments": self.input}
        return {"id": self.id, "type": "function", "function": function}

    def result(self) -> Json:
        text = all_text(self.content)
        if self.is_error and "error" not in text.lower():  # No template has a flag for it.
            text = f"Error: {text}"
        return {"role": "tool", "tool_call_id": self.tool_use_id, "content": text}


class AnthropicMessage(Fields):
    role: Literal["system", "user", "assistant"]
    content: str | Many[Block] = ""

    @model_validator(mode="after")
    def _check_calls(self) -> "AnthropicMessage":
        for block in self.content if isinstance(self.content, list) else []:
            if block.type == "tool_use" and not (block.name and self.role == "assistant"):
                raise ValueError("a tool_use block needs a name, and the role assistant")
        return self

    def messages(self) -> list[Json]:
        """Each result is a message of its own, between those of the blocks around it."""
        if isinstance(self.content, str):
            return [{"role": self.role, "content": self.content}]
        messages: list[Json] = []
        run: list[Block] = []
        for block in self.content:
            if block.type != "tool_result":
                run.append(block)
                continue
            if run and self.role == "assistant":  # A user's words wait until all results are in.
                messages.append(self._message(run))
                run = []
            messages.append(block.result())
        return [*messages, self._message(run)] if run or not messages else messages

    def _message(self, blocks: list[Block]) -> Json:
        text = joined([block for block in blocks if block.type != "tool_use"])
        thoughts = (block.reasoning() for block in blocks if block.type == "thinking")
        calls = [block.call() for block in blocks if block.type == "tool_use"]
        reasoning = "\n".join(filter(None, thoughts)) if self.role == "assistant" else ""
        optional = {"reasoning_content": reasoning or None, "tool_calls": calls or None}
        return {"role": self.role, "content": text} | without_nulls(optional)


def system_text(system: str | list[Part]) -> str:
    texts = [system] if isinstance(system, str) else [part.text for part in system]
    kept = (text.partition("\n")[2] if text.startswith(_BILLING_LINE) else text for text in texts)
    return "\n".join(filter(None, kept))
