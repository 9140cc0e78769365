"""`/v1/responses`: its items as a conversation. `history.py` has filled in the stored ones."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from thinksplit.chat import ChatTemplate
from thinksplit.frontend.apis.common import MAX_MESSAGES, ConversationRequest
from thinksplit.frontend.apis.fields import (
    Arguments,
    Fields,
    Json,
    Many,
    TextPart,
    all_text,
    at_most,
    joined,
    thought,
)
from thinksplit.frontend.apis.guides import guide_of
from thinksplit.frontend.apis.packed_reasoning import unpack
from thinksplit.frontend.apis.responses.built_in import as_plain_item
from thinksplit.frontend.apis.responses.tools import (
    AllowedTools,
    NamedChoice,
    OfferedTool,
    Tools,
    flat_name,
    free_text_arguments,
    offered_tools,
)
from thinksplit.frontend.apis.responses.writer import ReasoningForms, ResponseWriter
from thinksplit.frontend.job import Job
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Description
from thinksplit.protocol.sampling import MAX_ALTERNATIVES, NEUTRAL

MAX_ITEMS = 4 * MAX_MESSAGES
_ECHOED = {
    *("instructions", "tool_choice", "max_output_tokens", "max_tool_calls", "top_logprobs"),
    *("previous_response_id", "metadata", "prompt_cache_key", "safety_identifier"),
}
_ECHOED_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
_READS_ONLY_SUMMARIES = re.compile(r"(?<![\w-])ai-sdk[-/]")
"""In the User-Agent. Vercel's provider asks for no summary from a model that it does not know."""
_LOGPROBS = "message.output_text.logprobs"
_PACKED_REASONING = "reasoning.encrypted_content"
_CALLS = ("function_call", "custom_tool_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")


class Item(Fields):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | Many[TextPart] = ""
    summary: Many[TextPart] = []
    encrypted_content: str = ""
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Arguments = ""
    input: str = ""
    output: str | Many[TextPart] = ""
    tools: Tools = []
    own_result: SkipJsonSchema[str | None] = None
    """Of a built-in tool, whose call and result are one item."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_types(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        item = as_plain_item(given)
        kind = item.get("type")
        if kind == "item_reference":
            raise ValueError("an item_reference needs an id")
        if kind not in (None, "message", "reasoning", "additional_tools", *_CALLS, *_RESULTS):
            raise ValueError(f"an item of type {kind} is not supported")
        return item

    @model_validator(mode="after")
    def _require_fields(self) -> "Item":
        if self.type == "message" and self.role is None:
            raise ValueError("a message needs a role")
        if self.type in _CALLS and not self.name:
            raise ValueError("a call needs a name")
        return self

    def call(self) -> Json:
        is_custom = self.type == "custom_tool_call"
        arguments = free_text_arguments(self.input) if is_custom else self.arguments
        function = {"name": flat_name(self.namespace, self.name), "arguments": arguments}
        return {"id": self.call_id, "type": "function", "function": function}


class Format(Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    name: str | None = None
    description: str | None = None
    definition: Json | None = Field(None, alias="schema")
    strict: bool | None = None

    def echo(self) -> Json:
        unsaid = {"name": "response", "description": None, "strict": False}
        given = self.model_dump(by_alias=True, exclude_none=True)
        return unsaid | given if self.type == "json_schema" else given


class Text(Fields):
    format: Format = Format.model_validate({})


class ResponsesRequest(ConversationRequest):
    refused: ClassVar[dict[str, str]] = ConversationRequest.refused | {
        "return_explanation": "use chat completions",
        "conversation": "use previous_response_id",
        "background": "wait for the response, or stream it",
        "enable_response_messages": "there are only items",
        "previous_input_messages": "use previous_response_id",
        "prompt": "there are no stored prompts, so send instructions",
    }
    spellings: ClassVar[dict[str, str]] = {"guide": "text.format", "logprobs": "top_logprobs"}

    input: str | Annotated[Many[Item], Field(min_length=1), at_most(MAX_ITEMS, "items")]
    instructions: str | None = None
    tools: Tools = []
    tool_choice: Literal["none", "auto", "required"] | NamedChoice | AllowedTools = "auto"
    text: Text = Text()
    max_output_tokens: Annotated[int, Field(ge=1)] | None = None
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)] = 0
    include: Many[str] = []
    metadata: Json = {}
    previous_response_id: str | None = None
    store: bool = True
    max_tool_calls: int | None = None
    """It limits only hosted tools."""
    prompt_cache_key: str | None = None
    safety_identifier: str | None = None

    def job(self, template: ChatTemplate, settings: FrontendSettings) -> Job:
        choice, offered = self.tool_choice, self._offered_tools()
        wants_logprobs = self.top_logprobs or _LOGPROBS in self.include
        return self.conversation_job(
            template,
            settings,
            self._messages(),
            tools=[tool.function() for tool in offered.values()],
            tool_choice=choice if isinstance(choice, str) else choice.among(offered),
            sampling={
                "max_tokens": self.max_output_tokens,
                "logprobs": self.top_logprobs if wants_logprobs else None,
                "guide": guide_of(self.text.format.type, self.text.format.definition),
            },
            left_out_tools=[tool.type for tool in self.tools if tool.is_hosted],
        )

    def writer(self, model: str, settings: FrontendSettings) -> ResponseWriter:
        sampling = settings.sampling_defaults | self.sampling
        has_summary = (
            self.reasoning.summary not in (None, "none") or settings.reasoning_summary != "request"
        )
        echoed = self.model_dump(include=_ECHOED)
        echoed |= {name: sampling.get(name, getattr(NEUTRAL, name)) for name in _ECHOED_SAMPLING}
        echoed |= {
            "model": model,
            "store": self.store and settings.store_bytes > 0,
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "reasoning": {
                "effort": self.reasoning.effort,
                "summary": "detailed" if has_summary else None,
            },
            "text": {"format": self.text.format.echo()},
            "tools": [tool.echo() for tool in self.tools if not tool.is_hosted],
        }
        forms = ReasoningForms(
            text=settings.reasoning_summary != "only",
            summary=has_summary,
            packed=_PACKED_REASONING in self.include,
        )
        return ResponseWriter(echoed, self._offered_tools(), forms)

    @property
    def _items(self) -> list[Item]:
        if isinstance(self.input, str):
            return [Item(role="user", content=self.input)]
        return self.input

    def _offered_tools(self) -> dict[str, OfferedTool]:
        offered = offered_tools(self.tools)
        for item in self._items:  # A search may find a tool again, or one that was deferred.
            offered |= offered_tools(item.tools)
        return offered

    def _messages(self) -> list[Json]:
        messages: list[Json] = []
        if self.instructions:
            messages.append({"role": "system", "content": self.instructions})
        for item in self._items:
            if item.type in _RESULTS:
                result = {"tool_call_id": item.call_id, "content": all_text(item.output)}
                messages.append({"role": "tool"} | result)
            elif item.type == "message" and item.role != "assistant":
                messages.append({"role": item.role, "content": all_text(item.content)})
            elif item.type != "additional_tools":
                _add_to_turn(messages, item)
                if item.own_result is not None:
                    result = {"tool_call_id": item.call_id, "content": item.own_result}
                    messages.append({"role": "tool"} | result)
        for turn in messages:
            for field in ("reasoning_content", "content"):
                if isinstance(turn.get(field), list):
                    turn[field] = "\n".join(turn[field])
        return messages


def settings_for_client(
    settings: FrontendSettings, model: Description, headers: Mapping[str, str]
) -> FrontendSettings:
    """With the model's own defaults, which a response tells, and a summary for who needs one."""
    summary = settings.reasoning_summary
    if summary == "request" and _READS_ONLY_SUMMARIES.search(headers.get("user-agent", "")):
        summary = "always"
    defaults = model.sampling_defaults | settings.sampling_defaults
    return replace(settings, reasoning_summary=summary, sampling_defaults=defaults)


def _add_to_turn(messages: list[Json], item: Item) -> None:
    """The reasoning, text and calls of one turn are separate items, but one message."""
    if item.type == "reasoning":
        whole = all_text(item.content) or unpack(
            item.encrypted_content, "input: the encrypted_content of a reasoning item"
        )
        added = {"reasoning_content": whole or all_text(item.summary)}
    else:
        added = {"reasoning_content": thought(item.content), "content": joined(item.content)}
    if item.type not in _CALLS and not any(added.values()):
        return  # Such as another provider's encrypted reasoning.
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant"})
    turn = messages[-1]
    if item.type in _CALLS:
        turn.setdefault("tool_calls", []).append(item.call())
    for field, text in added.items():
        if text:
            turn.setdefault(field, []).append(text)
