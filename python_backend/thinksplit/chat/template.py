"""A request's messages, tools and switches, rendered into a prompt."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from thinksplit.chat.format import ChatFormat
from thinksplit.chat.history import History
from thinksplit.chat.protection import Prompt, Protection
from thinksplit.chat.samples import TOOL_VARIABLES
from thinksplit.chat.sandbox import TEMPLATE_FUNCTIONS, Message, SandboxedTemplate, TemplateFailure
from thinksplit.chat.schemas import SchemaFitter
from thinksplit.chat.thinking import Thinking, ThinkingSwitches, Variables
from thinksplit.chat.tool_text import Tool, describe_tools
from thinksplit.chat.traits import TemplateTraits
from thinksplit.errors import RequestError, SetupError
from thinksplit.families import choose_family

_RESERVED = {
    *("chat_template", "messages", "add_generation_prompt", "continue_final_message"),
    *("bos_token", "eos_token"),
    *TOOL_VARIABLES,
    *TEMPLATE_FUNCTIONS,
}
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_CUT_HERE = "CONTINUE_FINAL_MESSAGE_TAG "
"""transformers' spelling, which some templates look for."""


class _Dropped(RequestError):
    """The template leaves out the text that was to be continued."""


class ChatTemplate:
    """Compiles and studies a template once. Safe to share between threads."""

    def __init__(self, format: ChatFormat) -> None:
        self._format = format
        self._template = SandboxedTemplate(format.template or "", format.special_tokens)
        _require_working(self._template)
        family = format.family or choose_family(None, format.template, format.control_tokens).family
        self._traits = TemplateTraits.of(self._template, format, family, with_tools=False)
        self._traits_with_tools = self._traits
        if self._traits.tools_variable:
            self._traits_with_tools = TemplateTraits.of(self._template, format, family, True)
        self._switches = ThinkingSwitches(self._template)
        self._protection = Protection(format.control_tokens, self._traits.erased_words)
        self._no_protection = Protection([])

    @property
    def bans_calls(self) -> bool:
        """Whether tools may stay in the prompt of a model that must not call them."""
        return self._format.bans_calls

    def describe(self) -> dict[str, str]:
        """What was learnt about the template, for an operator."""
        return {"thinking switch": self._switches.describe(), **self._traits_with_tools.describe()}

    def render(
        self,
        messages: Sequence[Message],
        *,
        tools: Sequence[Tool] | None = None,
        thinking: Thinking = Thinking(),  # noqa: B008 (frozen)
        template_kwargs: Mapping[str, Any] | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        protect: bool = True,
    ) -> Prompt:
        """`continue_final_message` leaves the last message open, so no new turn is prompted."""
        if not self._format.template:
            raise RequestError(
                "this model has no chat template; the server needs one from --chat-template"
            )
        if not messages:
            raise RequestError("messages must not be empty")
        if self._traits.drops_questions:
            raise RequestError("messages: this model's chat template cannot show user messages")
        template_kwargs = template_kwargs or {}
        for name in template_kwargs:
            if name in _RESERVED or name in self._format.special_tokens:
                raise RequestError(f"chat_template_kwargs cannot set {name!r}")

        protection = self._protection if protect else self._no_protection
        history = History(self._format, self._traits_for(tools), protection)
        try:
            switched = self._switches.variables(thinking, template_kwargs)
            variables = {name: protection.seal(value) for name, value in switched.items()}
            variables["add_generation_prompt"] = add_generation_prompt
            offered = protection.seal(self._fitted(tools or [], protection))
            if continue_final_message:
                text = self._continue(history, messages, offered, variables)
            else:
                text = self._render(history.rewrite(messages), offered, variables)
        except RequestError as error:  # A template may quote the request in its complaint.
            raise RequestError(protection.unseal(str(error)).text) from None
        except RecursionError:
            raise RequestError("tools, arguments or chat_template_kwargs nest too deeply") from None
        return protection.unseal(_SURROGATE.sub("\ufffd", text))

    def _traits_for(self, tools: Sequence[Tool] | None) -> TemplateTraits:
        return self._traits_with_tools if tools else self._traits

    def _fitted(self, tools: Sequence[Tool], protection: Protection) -> Sequence[Tool]:
        def disguise(name: str) -> str:
            # Gemma 4's first templates skip a property named `type` or `description`.
            return protection.disguise(name) if name in self._template.strings else name

        sight = self._traits_with_tools.schema_sight
        return list(map(SchemaFitter(sight, disguise).fit, tools)) if sight else tools

    def _render(self, messages: list[Message], tools: list[Tool], variables: Variables) -> str:
        traits = self._traits_for(tools)
        messages = traits.order.arrange(messages)
        if tools and traits.tools_variable:
            listed = [_whole(tool) for tool in tools] if traits.needs_whole_tools else tools
            variables = variables | {traits.tools_variable: listed}
        elif tools and traits.call_example:
            messages = _with_instruction(messages, describe_tools(tools, traits.call_example))
        elif tools:
            raise RequestError("tools: this model's chat template cannot show tools to the model")
        return self._template.render(messages, variables)

    def _continue(
        self, history: History, messages: Sequence[Message], tools: list[Tool], variables: Variables
    ) -> str:
        """A prefill is written in the model's own voice, so its control tokens are real."""
        final = messages[-1]
        if final.get("tool_calls"):
            raise RequestError("continue_final_message: the final message has tool_calls")
        if final["role"] != "assistant":
            *earlier, last = history.rewrite(messages)
            return self._render_up_to("content", earlier, last, tools, variables)

        earlier = history.rewrite(messages[:-1], is_prefilled=True)
        reasoning, text = history.reasoning_and_text(final, is_prefill=True)
        last = {"role": "assistant", "content": text or ""}
        if reasoning is not None and (field := self._traits_for(tools).reasoning_field):
            open_field = field if text is None else "content"
            with suppress(_Dropped):
                thoughtful = last | {field: reasoning}
                return self._render_up_to(open_field, earlier, thoughtful, tools, variables)
        if reasoning is not None and self._format.history_markers:
            # No message can carry this reasoning, so it follows the prompt as if generated.
            opener, closer = self._format.history_markers
            prompt = self._render(earlier, tools, variables | {"add_generation_prompt": True})
            opening = "" if prompt.rstrip().endswith(opener.strip()) else opener.strip() + "\n"
            return prompt + opening + reasoning + ("" if text is None else f"\n{closer}\n\n{text}")
        if text is None:
            raise RequestError(
                "continue_final_message: the chat template has no place for reasoning"
            )
        return self._render_up_to("content", earlier, last, tools, variables)

    def _render_up_to(
        self,
        field: str,
        earlier: list[Message],
        last: Message,
        tools: list[Tool],
        variables: Variables,
    ) -> str:
        """The prompt as far as the end of one field of the last message."""
        messages = [*earlier, last | {field: last[field] + _CUT_HERE}]
        text = self._render(messages, tools, variables | {"add_generation_prompt": False})
        kept, found, rest = text.rpartition(_CUT_HERE.strip())
        if not found or last[field].strip() not in kept:
            raise _Dropped("continue_final_message: the chat template drops the final message")
        was_trimmed = not rest.startswith(" ")
        return kept.rstrip() if was_trimmed and last[field].strip() else kept


def _require_working(template: SandboxedTemplate) -> None:
    """A template that trips over the simplest chat is the operator's problem, not a client's."""
    question = {"role": "user", "content": "Why?"}
    if not template.probe([{"role": "system", "content": "Be brief."}, question]):
        try:
            template.render([question], {})
        except TemplateFailure as error:
            raise SetupError(str(error)) from None
        except RequestError:
            pass  # It may insist on a variable that requests will bring.


def _whole(tool: Tool) -> Tool:
    given = {key: value for key, value in tool["function"].items() if value is not None}
    defaults = {"description": "", "parameters": {"type": "object", "properties": {}}}
    return tool | {"function": given | {k: v for k, v in defaults.items() if k not in given}}


def _with_instruction(messages: list[Message], instruction: str) -> list[Message]:
    if messages and messages[0]["role"] == "system":
        first = messages[0]
        return [first | {"content": f"{first['content']}\n\n{instruction}"}, *messages[1:]]
    return [{"role": "system", "content": instruction}, *messages]
