"""Sample conversations, rendered through a template to see what survives of them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from thinksplit.chat.order import RoleOrder
from thinksplit.chat.references import Schema
from thinksplit.chat.sandbox import Message, SandboxedTemplate
from thinksplit.chat.schema_sight import SchemaSight, shows_whole_schemas
from thinksplit.split.syntax import Call

TOOL_VARIABLES = ("tools", "xml_tools", "custom_tools")
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
_LIKE_A_REASONING_FIELD = re.compile(
    r"""[.'"]([a-z_]*(?:think|thought|reason|analysis|plan|scratch)[a-z_]*)"""
)

# No template holds these words, so one that shows in the output came from the sample.
_ORDER, _QUESTION, _THOUGHT, _ANSWER, _RESULT = "Zorder", "Zquery", "Zidea", "Zreply", "Zresult"
_NAME, _OTHER_NAME, _VALUE = "tool_name", "other_tool_name", "argument_value"
_ARGUMENTS = {"argument_name": _VALUE}
EXAMPLE_CALLS = (Call(_NAME, _ARGUMENTS, "abcdefgh0"), Call(_OTHER_NAME, _ARGUMENTS, "abcdefgh1"))
_SYSTEM = {"role": "system", "content": _ORDER}
_USER = {"role": "user", "content": _QUESTION}
_ASSISTANT = {"role": "assistant", "content": _ANSWER}
_TOOL = {"role": "tool", "content": _RESULT, "name": _NAME, "tool_call_id": "abcdefgh0"}
THINKING: dict[str, Any] = {"enable_thinking": True, "thinking": True}
"""Some templates write no earlier reasoning while thinking is off."""

TextPlace = Literal["beside", "apart", "reasoning"]


@dataclass(frozen=True)
class CallShape:
    """How a template that writes earlier calls wants them."""

    takes_mapping: bool
    takes_string: bool
    no_text: str | None
    """The content of a message that has only calls: the least that the template takes."""
    text_place: TextPlace
    """Where the text that led up to calls must go: `beside` them, in a message `apart`, or after
    the `reasoning`. Llama's template drops text beside calls, and Gemma 4's ends the turn on it."""
    keeps_several: bool
    reasoning_ends_at: frozenset[str]
    """The roles whose later message makes the template drop the reasoning of a call."""


class Samples:
    def __init__(self, template: SandboxedTemplate, with_tools: bool) -> None:
        """Some templates write calls only while tools are offered."""
        self._template = template
        schema = {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}}
        tool = {"name": "Zoffer", "description": "Does it", "parameters": schema}
        self.tools_variable = next(
            (name for name in TOOL_VARIABLES if "Zoffer" in self.offer(name, tool)), None
        )
        self._offered: dict[str, Any] = {}
        if with_tools and self.tools_variable:
            self._offered[self.tools_variable] = [{"type": "function", "function": tool}]
        # The first shape in which a call survives is the one that the other samples use.
        shapes = [
            (text, form)
            for form in (_ARGUMENTS, json.dumps(_ARGUMENTS))
            for text in ("", None, " ")
        ]
        self._no_text, self._arguments = shapes[0]
        for text, arguments in shapes:
            written = self._round(_calling(arguments, content=text))
            if _VALUE in written and repr(_ARGUMENTS) not in written:
                self._no_text, self._arguments = text, arguments
                break

    def offer(self, variable: str, function: dict[str, Any]) -> str:
        tools: dict[str, Any] = {variable: [{"type": "function", "function": function}]}
        return self._template.probe([_USER], **tools)

    def needs_whole_tools(self) -> bool:
        return not self.offer(self.tools_variable or "tools", {"name": _NAME})

    def role_order(self, writes_calls: bool) -> RoleOrder:
        calling = self.calling() if writes_calls else _ASSISTANT | {"content": _VALUE}
        variable = self.tools_variable if self._offered else None
        return RoleOrder.of(self._template, variable, calling, _VALUE)

    def drops_questions(self) -> bool:
        written = self._probe([_USER])
        return bool(written) and _QUESTION not in written

    def erased_words(self) -> tuple[str, ...]:
        words = sorted(word for word in self._template.strings if word.split() == [word])
        order = " ".join(f"Z{n}z{word}Z{n}z" for n, word in enumerate(words))
        written = self._probe([_SYSTEM | {"content": order}, _USER])
        return tuple(word for n, word in enumerate(words) if f"Z{n}zZ{n}z" in written)

    def schema_sight(self) -> SchemaSight | None:
        def offer(parameters: Schema) -> str:
            function = {"name": _NAME, "description": "Does it", "parameters": parameters}
            return self.offer(self.tools_variable or "tools", function)

        is_partial = self.tools_variable and not shows_whole_schemas(offer)
        return SchemaSight(offer) if is_partial else None

    def encodes_results(self) -> bool:
        result = f'"{_RESULT}"'
        written = self._probe([_USER, self.calling(), _TOOL | {"content": result}])
        before, encoded, _ = written.partition(json.dumps(result))
        return bool(encoded) and not before.rstrip().endswith(('":', "["))

    def opens_reasoning(self, opener: str) -> bool:
        prompts = (self._probe([_USER], **THINKING), self._round(self.calling()))
        return any(prompt.rstrip().endswith(opener.strip()) for prompt in prompts)

    def knows_developer(self) -> bool:
        """Many templates print any role, and some take this one as another name for system."""
        written = self._probe([_SYSTEM | {"role": "developer"}, _USER])
        is_distinct = _ORDER in written and written != self._probe([_SYSTEM, _USER])
        return is_distinct and "developer" in self._template.strings

    def reasoning_field(self) -> str | None:
        mentioned = _LIKE_A_REASONING_FIELD.findall(self._template.source)
        for field in dict.fromkeys([*_REASONING_FIELDS, *mentioned]):
            thought = {field: _THOUGHT}
            last_turn = self._probe(
                [_USER, _ASSISTANT | thought], add_generation_prompt=False, **THINKING
            )
            if _THOUGHT in last_turn + self._round(self.calling() | thought):
                return field
        return None

    def keeps_inline_reasoning(self, opener: str, closer: str) -> bool:
        written = self._round(_ASSISTANT | {"content": opener + _THOUGHT + closer + _ANSWER})
        header, thought, _ = written.partition(_QUESTION)[2].partition(opener + _THOUGHT)
        return bool(thought) and opener not in header and closer not in header

    def call_shape(self, reasoning_field: str | None) -> CallShape | None:
        if _VALUE not in self._round(self.calling()):
            return None
        as_string = json.dumps(_ARGUMENTS)
        thought = {reasoning_field: _THOUGHT} if reasoning_field else {}
        one_round = [_USER, self.calling() | thought, _TOOL]
        return CallShape(
            takes_mapping=isinstance(self._arguments, dict),
            takes_string=as_string in self._round(_calling(as_string, content=self._no_text)),
            no_text=self._no_text,
            text_place=self._text_place(thought),
            keeps_several=self._round(self.calling(_NAME, _OTHER_NAME)).count(_VALUE) == 2,
            reasoning_ends_at=frozenset(
                later["role"]
                for later in (_USER, _ASSISTANT)
                if _THOUGHT not in self._probe([*one_round, later], **THINKING)
            ),
        )

    def call_example(self) -> str:
        calling, answering = (
            self._probe([_USER, message], add_generation_prompt=False)
            for message in (self.calling(_NAME, _OTHER_NAME), _ASSISTANT)
        )
        return _difference(calling, answering)

    def writes_every_round(self, opener: str) -> bool:
        """DeepSeek-R1's template opens the block of calls only the first time."""
        texts = (self._probe([_USER, *[self.calling(), _TOOL] * rounds]) for rounds in range(3))
        none, one, two = (text.count(opener) for text in texts)
        return two - one >= one - none

    def _text_place(self, thought: Message) -> TextPlace:
        beside = self._round(self.calling() | thought | _ASSISTANT).partition(_RESULT)[0]
        if _ANSWER in beside and _VALUE in beside:
            return "beside"
        if not thought or _THOUGHT in self._round(_ASSISTANT | thought, self.calling()):
            return "apart"
        return "reasoning"

    def calling_with(self, calls: Sequence[Call]) -> Message:
        """A message with these calls, in the shape that the template takes."""
        as_taken = json.dumps if isinstance(self._arguments, str) else dict
        listed = [_call(call.id, call.name, as_taken(call.arguments)) for call in calls]
        return {"role": "assistant", "content": self._no_text, "tool_calls": listed}

    def calling(self, *names: str) -> Message:
        return _calling(self._arguments, *names, content=self._no_text)

    def _probe(self, messages: list[Message], **variables: Any) -> str:
        return self._template.probe(messages, **self._offered, **variables)

    def _round(self, *assistant: Message) -> str:
        return self._probe([_USER, *assistant, _TOOL], **THINKING)


def _calling(arguments: object, *names: str, content: str | None) -> Message:
    calls = [_call(f"abcdefgh{n}", name, arguments) for n, name in enumerate(names or [_NAME])]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def _call(id: str, name: str, arguments: object) -> dict[str, Any]:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _difference(text: str, other: str) -> str:
    """The middle of `text`, without the start and the end that it shares with `other`."""
    end = len(text) - shared_length(text[::-1], other[::-1])
    return text[shared_length(text, other) : end].strip()


def shared_length(text: str, other: str) -> int:
    pairs = enumerate(zip(text, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(text), len(other)))
