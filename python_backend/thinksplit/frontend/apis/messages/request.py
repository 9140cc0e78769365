"""The requests of `/v1/messages` and of its `count_tokens`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, model_validator

from thinksplit.chat import ChatTemplate
from thinksplit.errors import RequestError
from thinksplit.frontend.apis.common import MAX_MESSAGES, ConversationRequest, OutputConfig
from thinksplit.frontend.apis.fields import Fields, Json, Many, at_most, without_nulls
from thinksplit.frontend.apis.guides import ResponseFormat
from thinksplit.frontend.apis.messages.blocks import AnthropicMessage, Part, system_text
from thinksplit.frontend.apis.messages.writer import MessageWriter
from thinksplit.frontend.job import Job, TokenWriter
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Tokenize, Tokens
from thinksplit.split.options import MAX_TOOLS


class AnthropicTool(Fields):
    type: str = "custom"
    name: str = ""
    description: str | None = None
    input_schema: Json | None = None
    strict: bool = False

    @model_validator(mode="after")
    def _require_name(self) -> "AnthropicTool":
        if not self.name and (self.type == "function" or not self.is_hosted):
            raise ValueError("a tool needs a name, beside its input_schema")
        return self

    @property
    def is_hosted(self) -> bool:
        """Anthropic runs it, or only Anthropic's models know its schema."""
        return self.type not in ("custom", "function") and self.input_schema is None

    def function(self) -> Json:
        function = {
            "name": self.name,
            "description": self.description,
            "parameters": self.input_schema,
            "strict": self.strict or None,
        }
        return {"type": "function", "function": without_nulls(function)}


class AnthropicToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def among(self, tools: list[AnthropicTool]) -> str | Json:
        if fault := self._fault(tools):
            raise RequestError(f"tool_choice: {fault}", param="tool_choice")
        if self.type != "tool":
            return "required" if self.type == "any" else self.type
        return {"type": "function", "function": {"name": self.name}}

    def _fault(self, tools: list[AnthropicTool]) -> str:
        """The splitter's own refusals would be in the words of OpenAI's API."""
        if self.type == "any" and all(tool.is_hosted for tool in tools):
            return 'the type "any" needs a tool that is not hosted'
        if self.type != "tool":
            return ""
        if hosted := [tool.type for tool in tools if tool.name == self.name and tool.is_hosted]:
            return f"the hosted tool {hosted[0]} is not supported"
        return "" if self.name else 'the type "tool" needs a name'


class FormattedOutputConfig(OutputConfig):
    format: ResponseFormat | None = None


class MessagesPrompt(ConversationRequest):
    refused: ClassVar[dict[str, str]] = ConversationRequest.refused | {
        "return_explanation": "use chat completions",
        "mcp_servers": "there are no hosted tools",
    }
    spellings: ClassVar[dict[str, str]] = {"guide": "output_config.format"}
    signs_thinking: ClassVar[bool] = True

    messages: Annotated[
        Many[AnthropicMessage], Field(min_length=1), at_most(MAX_MESSAGES, "messages")
    ]
    system: str | Many[Part] = ""
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    stop_sequences: Many[str] = []
    tools: Annotated[Many[AnthropicTool], at_most(MAX_TOOLS, "tools")] = []
    tool_choice: AnthropicToolChoice = AnthropicToolChoice()
    output_config: FormattedOutputConfig = FormattedOutputConfig()
    output_format: ResponseFormat = ResponseFormat()
    """Where the format stood while it was in beta."""

    def job(self, template: ChatTemplate, settings: FrontendSettings) -> Job:
        system = system_text(self.system)
        messages = [{"role": "system", "content": system}] if system else []
        messages += [message for turn in self.messages for message in turn.messages()]
        if messages[1:] and messages[-1] == {"role": "assistant", "content": ""}:
            messages.pop()
        is_prefill = messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]
        split: Json = {"stop": self.stop_sequences or None}
        if self.tool_choice.disable_parallel_tool_use:
            split["parallel_tool_calls"] = False
        return self.conversation_job(
            template,
            settings,
            messages,
            tools=[tool.function() for tool in self.tools if not tool.is_hosted],
            tool_choice=self.tool_choice.among(self.tools),
            sampling={
                "max_tokens": self.max_tokens,
                "guide": (self.output_config.format or self.output_format).guide(),
            },
            split=split,
            left_out_tools=[tool.type for tool in self.tools if tool.is_hosted],
            add_generation_prompt=not is_prefill,
            continue_final_message=is_prefill,
        )


class MessagesRequest(MessagesPrompt):
    def writer(self, model: str, settings: FrontendSettings) -> MessageWriter:
        return MessageWriter(model, omits_thinking=self._thinking_object().display == "omitted")


class CountTokensRequest(MessagesPrompt):
    def writer(self, model: str, settings: FrontendSettings) -> TokenWriter:
        return TokenWriter(Tokenize(), _count)


def _count(tokens: Tokens, context_length: int) -> Json:
    return {"input_tokens": len(tokens.ids)}
