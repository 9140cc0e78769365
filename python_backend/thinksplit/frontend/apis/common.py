"""The request fields that all the APIs share: sampling, splitting and the control of reasoning."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SkipValidation, model_validator
from pydantic.json_schema import SkipJsonSchema

from thinksplit.chat import TEMPLATE_SWITCHES, ChatTemplate, Effort, Prompt, Thinking
from thinksplit.errors import RequestError
from thinksplit.frontend.apis.fields import (
    Fields,
    Json,
    Many,
    TokenIds,
    at_most,
    first_given,
    without_nulls,
)
from thinksplit.frontend.apis.guides import GuidedFields
from thinksplit.frontend.apis.refused import REFUSED, asks_for
from thinksplit.frontend.job import Job, TokenWriter, Writer
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.json_input import MAX_CONFIG_BYTES
from thinksplit.protocol.messages import TokenOptions
from thinksplit.protocol.options import check_split
from thinksplit.protocol.sampling import INT32_MAX, Given, Sampling, check_sampling
from thinksplit.split.options import ReasoningFormat, StartState, UnclosedReasoning

MAX_CHOICES = 128
MAX_MESSAGES = 4096
"""Some vendors' templates take quadratic time."""
MAX_STOP_TOKENS = 1024

SAMPLING_FIELDS = [name for name in Sampling.__struct_fields__ if name not in ("logprobs", "lora")]
"""Every API takes these by name. Each spells `logprobs` differently, and `model` gives `lora`."""

Budget = Annotated[int, Field(ge=-1, le=INT32_MAX)]


class ReasoningObject(Fields):
    """OpenRouter's, of which the Responses API and Ollama have `effort`."""

    effort: Effort | None = None
    enabled: bool | None = None
    exclude: bool = False
    max_tokens: Budget | None = None
    summary: str | None = None


class ThinkingObject(Fields):
    """Anthropic's and Kimi's."""

    type: Literal["enabled", "disabled", "adaptive"] | None = None
    budget_tokens: Budget | None = None
    display: str | None = None
    effort: Effort | None = None


class OutputConfig(Fields):
    effort: Effort | None = None


class ApiRequest(GuidedFields):
    refused: ClassVar[dict[str, str]] = REFUSED
    spellings: ClassVar[dict[str, str]] = {"guide": "response_format"}

    model: str = ""
    stream: bool = False
    stop: str | Many[str] | None = None
    stop_token_ids: Annotated[TokenIds, at_most(MAX_STOP_TOKENS, "tokens")] = []
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = False
    add_special_tokens: bool | None = None
    return_token_ids: bool = False
    return_explanation: bool = False

    sampling: SkipJsonSchema[SkipValidation[Given]] = {}
    """The fields of `SAMPLING_FIELDS`, which stand beside the others in a body."""

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name in given.keys() & cls.refused.keys():
            if asks_for(name, given[name]):
                raise RequestError(f"{name} is not supported: {cls.refused[name]}", param=name)
        sampling = {name: given[name] for name in SAMPLING_FIELDS if name in given}
        return given | {"sampling": check_sampling(sampling)}

    @abstractmethod
    def job(self, template: ChatTemplate, settings: FrontendSettings) -> Job: ...

    @abstractmethod
    def writer(self, model: str, settings: FrontendSettings) -> Writer | TokenWriter: ...

    def job_of(
        self,
        prompts: Sequence[Prompt | list[int]],
        choices: int,
        split: Json,
        sampling: Json,
        left_out_tools: Sequence[str] = (),
        adds_bos: bool = True,
    ) -> Job:
        """`sampling` has the fields that each API spells in its own way."""
        field, guide = self.only_guide(self.spellings["guide"], sampling.get("guide"))
        options = TokenOptions(
            adds_bos=adds_bos,
            stop_ids=frozenset(self.stop_token_ids),
            includes_stop=self.include_stop_str_in_output,
            skips_special=self.skip_special_tokens,
            returns_ids=self.return_token_ids,
            returns_explanation=self.return_explanation,
        )
        return Job(
            prompts,
            choices,
            split,
            self.sampling | without_nulls(sampling | {"guide": guide}),
            self.stream,
            self.spellings | {"guide": field},
            None if options == TokenOptions() else options,
            left_out_tools,
        )


class ConversationRequest(ApiRequest):
    """A request whose prompt the chat template renders, and whose answer is split."""

    signs_thinking: ClassVar[bool] = False
    """Whether thinking that is not displayed still reaches the client, in a signature."""

    parallel_tool_calls: bool | None = None
    chat_template_kwargs: Json = {}
    documents: Many[Json | str] = []

    reasoning_format: ReasoningFormat | None = None
    unclosed_reasoning: UnclosedReasoning | None = None
    start_state: StartState | None = None
    include_reasoning: bool = True
    separate_reasoning: bool = True

    reasoning_effort: Effort | None = None
    reasoning: ReasoningObject = ReasoningObject()
    thinking: ThinkingObject | bool = ThinkingObject()
    think: Effort | bool | None = None
    enable_thinking: bool | None = None
    output_config: OutputConfig = OutputConfig()
    thinking_token_budget: Budget | None = None
    thinking_budget: Budget | None = None

    def conversation_job(
        self,
        template: ChatTemplate,
        settings: FrontendSettings,
        messages: list[Json],
        *,
        tools: list[Json] | None,
        tool_choice: str | Json | None,
        sampling: Json,
        choices: int = 1,
        split: Json = {},  # noqa: B006 (never changed)
        left_out_tools: Sequence[str] = (),
        prompt_ids: list[int] | None = None,
        **rendering: bool,
    ) -> Job:
        """`split` has the options that an API spells in its own way."""
        if self.add_special_tokens:
            message = "add_special_tokens is not supported: the chat template adds its own"
            raise RequestError(message, param="add_special_tokens")
        # For some templates, each call becomes a message of its own.
        calls = sum(len(message.get("tool_calls", ())) for message in messages)
        if max(len(messages), calls) > MAX_MESSAGES:
            raise RequestError(
                f"the conversation is over the limit of {MAX_MESSAGES} messages, or as many calls"
            )
        split = without_nulls(
            {
                "tools": tools or None,
                "tool_choice": tool_choice,
                "parallel_tool_calls": self.parallel_tool_calls,
                "stop": self.stop or None,
                "reasoning_format": self._reasoning_format(),
                "unclosed_reasoning": self.unclosed_reasoning,
                "start_state": self.start_state,
            }
        ) | without_nulls(split)
        # Preprocessing checks these too, but a template needs sound tools first.
        check_split(split)
        if tools and len(json.dumps(tools, ensure_ascii=False)) > MAX_CONFIG_BYTES:
            raise RequestError(
                f"tools are over the limit of {MAX_CONFIG_BYTES} bytes", param="tools"
            )
        if tool_choice == "none" and not template.bans_calls:
            tools = None
        prompt = prompt_ids or self._render(template, settings, messages, tools or None, rendering)
        sampling = sampling | {"thinking_token_budget": self._budget()}
        return self.job_of([prompt], choices, split, sampling, left_out_tools)

    def _render(
        self,
        template: ChatTemplate,
        settings: FrontendSettings,
        messages: list[Json],
        tools: list[Json] | None,
        rendering: dict[str, bool],
    ) -> Prompt:
        thinking, defaults = self._thinking(), settings.template_kwargs
        if thinking != Thinking() or self.chat_template_kwargs.keys() & TEMPLATE_SWITCHES:
            # Any spelling of the request beats any spelling of the operator.
            defaults = {k: v for k, v in defaults.items() if k not in TEMPLATE_SWITCHES}
        else:
            thinking = settings.thinking
        documents = {"documents": self.documents} if self.documents else {}
        return template.render(
            messages,
            tools=tools,
            thinking=thinking,
            template_kwargs=defaults | documents | self.chat_template_kwargs,
            protect=settings.protect_text,
            **rendering,
        )

    def _thinking_object(self) -> ThinkingObject:
        if isinstance(self.thinking, bool):
            return ThinkingObject(type="enabled" if self.thinking else "disabled")
        return self.thinking

    def _thinking(self) -> Thinking:
        kind = self._thinking_object().type
        enabled = first_given(
            self.enable_thinking,
            self.think if isinstance(self.think, bool) else None,
            kind != "disabled" if kind else None,
            self.reasoning.enabled,
            True if self.reasoning.max_tokens else None,
        )
        effort = first_given(
            self.reasoning_effort,
            self.think if isinstance(self.think, str) else None,
            self.reasoning.effort,
            self.output_config.effort,
            self._thinking_object().effort,
        )
        return Thinking(enabled, effort)

    def _budget(self) -> int | None:
        return first_given(
            self.thinking_token_budget,
            self.thinking_budget,
            self.reasoning.max_tokens,
            self._thinking_object().budget_tokens,
        )

    def _reasoning_format(self) -> str | None:
        is_omitted = self._thinking_object().display == "omitted" and not self.signs_thinking
        is_hidden = not self.include_reasoning or self.reasoning.exclude or is_omitted
        implied = "hidden" if is_hidden else None if self.separate_reasoning else "inline"
        return self.reasoning_format or implied
