"""How a template wants its conversation, found by rendering samples and seeing what survives.

Revisions of one model's template differ as much as families do, so none of this is looked up.
"""

import json
from dataclasses import dataclass
from typing import Any

from thinksplit.chat.sandbox import Message, SandboxedTemplate

TOOL_VARIABLES = ("tools", "xml_tools", "custom_tools")
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")

# Words that no template holds.
_ORDER, _QUESTION, _THOUGHT, _ANSWER, _RESULT = "Zorder", "Zquery", "Zidea", "Zreply", "Zresult"
_NAME, _OTHER_NAME, _VALUE = "tool_name", "other_tool_name", "argument_value"
_ARGUMENTS = {"argument_name": _VALUE}
_SYSTEM = {"role": "system", "content": _ORDER}
_USER = {"role": "user", "content": _QUESTION}
_ASSISTANT = {"role": "assistant", "content": _ANSWER}
_TOOL = {"role": "tool", "content": _RESULT, "name": _NAME, "tool_call_id": "abcdefgh0"}


@dataclass(frozen=True)
class CallShape:
    """How a template that writes earlier calls wants them."""

    takes_mapping: bool
    takes_string: bool
    no_text: str | None
    """The content of a message that has only calls: empty, or null."""
    keeps_text: bool
    """Text beside calls is written, and before their results. Gemma 4 ends its turn on it."""
    keeps_text_and_reasoning: bool
    keeps_several: bool
    example: str
    """Two calls as the template writes them."""


@dataclass(frozen=True)
class Dialect:
    lost_roles: frozenset[str]
    """Roles whose messages the template leaves out without a word."""
    knows_developer: bool
    keeps_later_system: bool
    tools_variable: str | None
    needs_whole_tools: bool
    """It fails on a tool with no description or no parameters."""
    calls: CallShape | None
    reasoning_field: str | None
    keeps_inline_reasoning: bool

    @classmethod
    def of(cls, template: SandboxedTemplate, markers: tuple[str, str] | None) -> "Dialect":
        samples = _Samples(template)
        reasoning_field = samples.reasoning_field()
        return cls(
            lost_roles=samples.lost_roles(),
            knows_developer=samples.knows_developer(),
            keeps_later_system=samples.keeps_later_system(),
            tools_variable=samples.tools_variable,
            needs_whole_tools=not samples.offer(samples.tools_variable or "tools", {"name": _NAME}),
            calls=samples.call_shape(reasoning_field),
            reasoning_field=reasoning_field,
            keeps_inline_reasoning=bool(markers and samples.keeps_inline_reasoning(*markers)),
        )

    def describe(self) -> dict[str, str]:
        unlisted = "described in the system message" if self.calls else "cannot be offered"
        no_field = "inline, in the current turn" if self.keeps_inline_reasoning else "left out"
        return {
            "tools": f"in `{self.tools_variable}`" if self.tools_variable else unlisted,
            "earlier reasoning": f"in `{self.reasoning_field}`"
            if self.reasoning_field
            else no_field,
        }


class _Samples:
    def __init__(self, template: SandboxedTemplate) -> None:
        self._template = template
        schema = {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}}
        tool = {"name": "Zoffer", "description": "Does it", "parameters": schema}
        self.tools_variable = next(
            (name for name in TOOL_VARIABLES if "Zoffer" in self.offer(name, tool)), None
        )
        # The first shape in which a call survives is the one that the other samples use.
        shapes = [
            (text, form) for form in (_ARGUMENTS, json.dumps(_ARGUMENTS)) for text in ("", None)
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

    def lost_roles(self) -> frozenset[str]:
        samples = {
            "system": (_ORDER, self._template.probe([_SYSTEM, _USER])),
            "user": (_QUESTION, self._template.probe([_USER])),
            "tool": (_RESULT, self._round(self._calling())),
        }
        return frozenset(
            role for role, (word, text) in samples.items() if text and word not in text
        )

    def knows_developer(self) -> bool:
        """Many templates print any role, and some take this one as another name for system."""
        written = self._template.probe([_SYSTEM | {"role": "developer"}, _USER])
        is_distinct = _ORDER in written and written != self._template.probe([_SYSTEM, _USER])
        return is_distinct and "developer" in self._template.strings

    def keeps_later_system(self) -> bool:
        written = self._template.probe([_SYSTEM, _SYSTEM, _USER, _ASSISTANT, _SYSTEM, _USER])
        return written.count(_ORDER) >= 3

    def reasoning_field(self) -> str | None:
        for field in _REASONING_FIELDS:
            thought = {field: _THOUGHT}
            last_turn = self._template.probe(
                [_USER, _ASSISTANT | thought], add_generation_prompt=False, **_THINKING
            )
            if _THOUGHT in last_turn + self._round(self._calling() | thought):
                return field
        return None

    def keeps_inline_reasoning(self, opener: str, closer: str) -> bool:
        written = self._round(self._calling() | {"content": opener + _THOUGHT + closer + _ANSWER})
        header, thought, _ = written.partition(_QUESTION)[2].partition(opener + _THOUGHT)
        return bool(thought) and opener not in header and closer not in header

    def call_shape(self, reasoning_field: str | None) -> CallShape | None:
        if _VALUE not in self._round(self._calling()):
            return None
        as_string = json.dumps(_ARGUMENTS)
        with_text = self._calling() | {"content": _ANSWER}
        before_result = self._round(with_text).partition(_RESULT)[0]
        two_calls = self._calling(_NAME, _OTHER_NAME)
        return CallShape(
            takes_mapping=isinstance(self._arguments, dict),
            takes_string=as_string in self._round(_calling(as_string, content=self._no_text)),
            no_text=self._no_text,
            keeps_text=_ANSWER in before_result and _VALUE in before_result,
            keeps_text_and_reasoning=not reasoning_field
            or bool(self._round(with_text | {reasoning_field: _THOUGHT})),
            keeps_several=self._round(two_calls).count(_VALUE) == 2,
            example=_difference(
                self._template.probe([_USER, two_calls], add_generation_prompt=False),
                self._template.probe([_USER, _ASSISTANT], add_generation_prompt=False),
            ),
        )

    def _calling(self, *names: str) -> Message:
        return _calling(self._arguments, *names, content=self._no_text)

    def _round(self, assistant: Message) -> str:
        return self._template.probe([_USER, assistant, _TOOL], **_THINKING)


_THINKING: dict[str, Any] = {"enable_thinking": True, "thinking": True}
"""Some templates write no earlier reasoning while thinking is off."""


def _calling(arguments: object, *names: str, content: str | None) -> Message:
    calls = [
        {
            "id": f"abcdefgh{n}",
            "type": "function",
            "function": {"name": name, "arguments": arguments},
        }
        for n, name in enumerate(names or [_NAME])
    ]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def _difference(text: str, other: str) -> str:
    """The middle of `text`, without the start and the end that it shares with `other`."""
    end = len(text) - _shared_length(text[::-1], other[::-1])
    return text[_shared_length(text, other) : end].strip()


def _shared_length(text: str, other: str) -> int:
    pairs = enumerate(zip(text, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(text), len(other)))
