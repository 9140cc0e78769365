"""Asking a chat template how its model writes a turn."""

from collections.abc import Mapping, Sequence
from typing import Any

from thinksplit.chat.samples import THINKING, Samples
from thinksplit.chat.sandbox import Message, SandboxedTemplate
from thinksplit.chat.thinking import Thinking, ThinkingSwitches
from thinksplit.split.syntax import Call

# No template holds these words, so one that shows in the output came from the probe.
QUESTION, THOUGHT, ANSWER, RESULT, FOLLOW_UP = "Zquery", "Zidea", "Zreply", "Zresult", "Zagain"
FIRST = Call("zfirst", {"zakey": "Zavalue", "zbkey": "Zbvalue", "zckey": 7531}, "Zcallid00")
SECOND = Call("zsecond", {"zakey": "Zcvalue"}, "Zcallid01")
"""Their keys are in alphabetical order, since some templates sort them."""

_TYPES: dict[str, dict[str, Any]] = {
    "zakey": {"type": "string"},
    "zbkey": {"type": "string"},
    "zckey": {"type": "integer"},
    "ratio": {"type": "number"},
    "force": {"type": "boolean"},
    "parent": {"type": "null"},
    "words": {"type": "array", "items": {"type": "string"}},
    "options": {
        "type": "object",
        "properties": {"sizes": {"type": "array", "items": {"type": "integer"}}},
    },
}


def _tools(*keys: str) -> tuple[dict[str, Any], ...]:
    properties = {key: _TYPES[key] | {"description": "It"} for key in keys}
    parameters = {"type": "object", "properties": properties, "required": []}
    function = {"description": "Does it", "parameters": parameters}
    return tuple(
        {"type": "function", "function": {"name": call.name} | function} for call in (FIRST, SECOND)
    )


TOOLS = _tools(*_TYPES)


class Probes:
    """Each gives the text after the user's question, or "" if the template refuses."""

    def __init__(self, template: SandboxedTemplate) -> None:
        self.template = template
        self._samples = Samples(template, with_tools=True)
        self._reasoning_field = self._samples.reasoning_field()
        switches = ThinkingSwitches(template)
        self._on = THINKING | switches.variables(Thinking(enabled=True), {})
        self._off = switches.variables(Thinking(enabled=False), {})
        self.has_thinking_switch = switches.has_switch
        self._offered: dict[str, Any] = {}
        if variable := self._samples.tools_variable:
            # A richer schema could trip the template, and changes nothing in how it writes calls.
            self._offered[variable] = list(_tools("zakey"))
        self._names_are_ids = False
        # Kimi's templates write only a call's id, which its model makes of the name.
        written = self.turn(calls=[FIRST])
        self._names_are_ids = FIRST.id in written and FIRST.name not in written
        self.after_answer = self.turn(content=ANSWER).partition(ANSWER)[2]
        """What follows an answer that ends the conversation."""

    @property
    def lists_tools(self) -> bool:
        return bool(self._offered)

    def prompt(self, thinking: bool = True) -> str:
        return self._render([], self._on if thinking else self._off)

    def question_end(self) -> str:
        return self._render([], self._on | {"add_generation_prompt": False})

    def turn(self, reasoning: str = "", content: str = "", calls: Sequence[Call] = ()) -> str:
        """An assistant's turn that ends the conversation."""
        message = self._assistant(reasoning, content, calls)
        return self._render([message], self._on | {"add_generation_prompt": False})

    def earlier_answer(self) -> str:
        """An answer, up to the user's next question."""
        messages = [self._assistant("", ANSWER, ()), {"role": "user", "content": FOLLOW_UP}]
        return self._render(messages, self._on).partition(FOLLOW_UP)[0]

    def prompt_after_result(self) -> str:
        """Only the text that follows the result."""
        calling = self._assistant("", "", [FIRST])
        call_id = calling["tool_calls"][0]["id"]
        result = {"role": "tool", "content": RESULT, "name": FIRST.name, "tool_call_id": call_id}
        return self._render([calling, result], self._on).partition(RESULT)[2]

    def _assistant(self, reasoning: str, content: str, calls: Sequence[Call]) -> Message:
        if self._names_are_ids:
            calls = [call._replace(id=f"functions.{call.name}:{n}") for n, call in enumerate(calls)]
        message = self._samples.calling_with(calls) if calls else {"role": "assistant"}
        if content:
            message["content"] = content
        if reasoning and self._reasoning_field:
            message[self._reasoning_field] = reasoning
        return message

    def _render(self, messages: list[Message], variables: Mapping[str, Any]) -> str:
        messages = [{"role": "user", "content": QUESTION}, *messages]
        text = self.template.probe(messages, **self._offered, **variables)
        return text.partition(QUESTION)[2]
