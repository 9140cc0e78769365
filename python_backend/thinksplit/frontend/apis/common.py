"""The request fields that all the APIs share: sampling, splitting and the control of reasoning."""

import json
from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SkipValidation, model_validator
from pydantic.json_schema import SkipJsonSchema

from thinksplit.chat import TEMPLATE_SWITCHES, ChatTemplate, Effort, Prompt, Thinking
from thinksplit.errors import RequestError
from thinksplit.frontend.apis.fields import Fields, Json, Many, first_given, without_nulls
from thinksplit.frontend.job import Job, Writer
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.json_input import MAX_CONFIG_BYTES
from thinksplit.protocol.options import check_split
from thinksplit.protocol.sampling import INT32_MAX, Given, Sampling, check_sampling
from thinksplit.split.options import ReasoningFormat, StartState, UnclosedReasoning

MAX_CHOICES = 128
MAX_MESSAGES = 4096
"""Some vendors' templates take quadratic time."""

SAMPLING_FIELDS = [name for name in Sampling.__struct_fields__ if name != "logprobs"]
"""Every API takes these under their own names. Each asks for `logprobs` differently."""

Budget = Annotated[int, Field(ge=-1, le=INT32_MAX)]


class ReasoningObject(Fields):
    """OpenRouter's, of which the Responses API and Ollama have `effort`."""

    effort: Effort | None = None
    enabled: bool | None = None
    exclude: bool = False
    max_tokens: Budget | None = None


class ThinkingObject(Fields):
    """Anthropic's and Kimi's."""

    type: Literal["enabled", "disabled", "adaptive"] | None = None
    budget_tokens: Budget | None = None
    display: str | None = None


class OutputConfig(Fields):
    effort: Effort | None = None


class ApiRequest(Fields):
    refused: ClassVar[dict[str, str]] = {
        "chat_template": "only the operator sets the template, with --chat-template",
        "lora_request": "LoRA is not supported",
        "lora_path": "LoRA is not supported",
        "use_beam_search": "there is no beam search",
        "bad_words": "use logit_bias",
        "stop_token_ids": "use stop",
        "include_stop_str_in_output": "a stop string is always left out",
        "prompt_logprobs": "only generated tokens have log-probabilities",
        "truncate_prompt_tokens": "a prompt is never cut",
        "guided_json": "use response_format",
        "guided_regex": "use response_format",
        "guided_choice": "use response_format",
        "guided_grammar": "use response_format",
        "structured_outputs": "use response_format",
    }
    """Fields that would change the answer. Ignoring them like unknown ones would mislead."""
    spellings: ClassVar[dict[str, str]] = {"guide": "response_format"}

    model: str = ""
    stream: bool = False
    stop: str | Many[str] | None = None

    sampling: SkipJsonSchema[SkipValidation[Given]] = {}
    """The fields of `SAMPLING_FIELDS`, which stand beside the others in a body."""

    @model_validator(mode="before")
    @classmethod
    def _gather(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name in given.keys() & cls.refused.keys():
            if given[name]:
                raise RequestError(f"{name} is not supported: {cls.refused[name]}", param=name)
        sampling = {name: given[name] for name in SAMPLING_FIELDS if name in given}
        return given | {"sampling": check_sampling(sampling)}

    @abstractmethod
    def job(self, template: ChatTemplate, settings: FrontendSettings) -> Job: ...

    @abstractmethod
    def writer(self, model: str, settings: FrontendSettings) -> Writer: ...

    def sampling_with(self, **own: object) -> Given:
        """`own` are the fields that each API spells in its own way."""
        return self.sampling | without_nulls(own)


class ConversationRequest(ApiRequest):
    """A request whose prompt the chat template renders, and whose answer is split."""

    parallel_tool_calls: bool | None = None
    chat_template_kwargs: Json = {}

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
        **rendering: bool,
    ) -> Job:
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
        )
        # Preprocessing checks these too, but a template needs sound tools first.
        check_split(split)
        if tools and len(json.dumps(tools, ensure_ascii=False)) > MAX_CONFIG_BYTES:
            raise RequestError(
                f"tools are over the limit of {MAX_CONFIG_BYTES} bytes", param="tools"
            )
        if tool_choice == "none" and not template.bans_calls:
            tools = None
        prompt = self._render(template, settings, messages, tools or None, rendering)
        sampling = self.sampling_with(thinking_token_budget=self._budget(), **sampling)
        return Job([prompt], choices, split, sampling, self.stream, self.spellings)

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
        return template.render(
            messages,
            tools=tools,
            thinking=thinking,
            template_kwargs=defaults | self.chat_template_kwargs,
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
        is_omitted = self._thinking_object().display == "omitted"
        is_hidden = not self.include_reasoning or self.reasoning.exclude or is_omitted
        implied = "hidden" if is_hidden else None if self.separate_reasoning else "inline"
        return self.reasoning_format or implied
