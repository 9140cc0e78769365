"""Which roles a template takes in which places, and a conversation arranged to suit it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Any

from thinksplit.chat.sandbox import Message, SandboxedTemplate

INSTRUCTING_ROLES = ("system", "developer")
_FILLERS = ("", " ", "...")
_TOOL: dict[str, Any] = {
    "name": "tool_name",
    "description": "Zoffer",
    "parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}},
}


@dataclass(frozen=True)
class RoleOrder:
    shows_system: bool
    shows_late_system: bool
    """In its place, and without changing what stands before it."""
    shows_results: bool
    shows_stray_results: bool
    """Those that follow no call."""
    needs_question: bool
    starts_with_question: bool
    needs_answer_after_results: bool
    needs_results_before_answer: bool
    """Otherwise the answer is joined to the calls, and its text stands before them."""
    joined_roles: frozenset[str]
    """Roles of which it cannot take two messages in a row."""
    fillers: Mapping[str, str]
    """For each role that it refuses to show empty, the least text that it takes."""

    @classmethod
    def of(
        cls, template: SandboxedTemplate, tools_variable: str | None, calling: Message, value: str
    ) -> "RoleOrder":
        """`calling` is a call as the template takes it, and `value` a word that it then shows."""
        samples = _Samples(template, tools_variable, calling, value)
        shows = samples.shows
        shows_system, shows_results = shows("system user"), shows("user call tool")
        if tools_variable and shows_results:  # Mistral NeMo's drops it in the middle of a loop.
            shows_system &= shows("system user call tool")
        systems = ["", "system "] if shows_system else [""]
        replies = ["assistant", "call tool assistant"] if shows_results else ["assistant"]
        no_questions = [f"{system}{reply}" for system in systems for reply in replies]
        repeats = {
            "system": shows("system system user"),
            "user": shows("user user"),
            "assistant": shows("user assistant assistant user") and not samples.forgets_header(),
        }
        strays = ("user tool", "user assistant tool", "user call tool tool")
        return cls(
            shows_system=shows_system,
            shows_late_system=shows_system and samples.shows_late_system(shows_results),
            shows_results=shows_results,
            shows_stray_results=all(map(shows, strays)),
            needs_question=not all(map(shows, [*no_questions, *systems[1:]])),
            starts_with_question=not all(shows(f"{start} user") for start in no_questions),
            needs_answer_after_results=shows_results and not shows("user call tool user"),
            needs_results_before_answer=shows_results
            and not (repeats["assistant"] and shows("user call assistant user")),
            joined_roles=frozenset(role for role in repeats if not repeats[role]),
            fillers=samples.fillers(),
        )

    def arrange(self, messages: list[Message]) -> list[Message]:
        """Supplies, leaves out and joins messages. Every text stays, in its order."""
        messages = list(self._without_refused_blanks(messages))
        instructions = list(takewhile(lambda each: each["role"] in INSTRUCTING_ROLES, messages))
        rest = messages[len(instructions) :]
        roles = [message["role"] for message in rest]
        if (self.starts_with_question and roles[:1] != ["user"]) or (
            self.needs_question and "user" not in roles
        ):
            rest.insert(0, self._blank("user"))

        arranged = instructions
        if instructions and "system" in self.joined_roles:
            arranged = [_joined(instructions) | {"role": instructions[0]["role"]}]
        previous = ""
        for role, group in groupby(rest, lambda message: message["role"]):
            run = list(group)
            if (previous, role) == ("tool", "user") and self.needs_answer_after_results:
                arranged.append(self._blank("assistant"))
            arranged += [_joined(run)] if role in self.joined_roles else run
            previous = role
        return arranged

    def _without_refused_blanks(self, messages: list[Message]) -> Iterator[Message]:
        for message in messages:
            role = message["role"]
            if role not in self.fillers or (message["content"] or "").strip():
                yield message
            elif role in ("user", "tool"):
                yield message | self._blank(role)
            elif message.keys() - {"role", "content", "name"}:  # It has calls or reasoning.
                yield message

    def _blank(self, role: str) -> Message:
        return {"role": role, "content": self.fillers.get(role, "")}


def _joined(run: list[Message]) -> Message:
    """One message with the texts, the reasoning and the calls of several."""
    joined: Message = {}
    for message in run:
        joined |= message
    for field in joined.keys() - {"role", "name"}:
        values = [message[field] for message in run if message.get(field)]
        if field == "tool_calls":
            joined[field] = [call for calls in values for call in calls]
        elif values:
            joined[field] = "\n\n".join(values)
    return joined


class _Samples:
    """Conversations are written as their roles, with `call` for an assistant's call."""

    def __init__(
        self, template: SandboxedTemplate, tools_variable: str | None, calling: Message, value: str
    ) -> None:
        self._template = template
        self._calling, self._value = calling, value
        self._variables: dict[str, Any] = {}
        if tools_variable:
            self._variables[tools_variable] = [{"type": "function", "function": _TOOL}]
        self._offers = self._render("user").count("Zoffer")

    def shows(self, roles: str) -> bool:
        """Whether every text comes out in its place, and the tools as often as ever."""
        text = self._render(roles)
        words = (self._word(n, role) for n, role in enumerate(roles.split()))
        places = [text.find(word) for word in words]
        is_in_order = min(places) >= 0 and places == sorted(places)
        return is_in_order and text.count("Zoffer") == self._offers

    def shows_late_system(self, shows_results: bool) -> bool:
        starts = ["user", "user assistant", *(["user call tool"] if shows_results else [])]
        with_it, without = (self._render(roles) for roles in ("user system", "user"))
        return (
            all(self.shows(f"{start} system user") for start in starts)
            and self.shows("system user system assistant user system")
            and with_it.startswith(without.partition(self._word(0, "user"))[0])
            and self._prompts_after("user system") == self._prompts_after("user")
        )

    def forgets_header(self) -> bool:
        """Whether it ends the turn after one answer, and opens none for the next."""
        one, two = (
            self._render(roles, add_generation_prompt=False)
            for roles in ("user assistant", "user assistant assistant")
        )
        return two.startswith(one + self._word(2, "assistant"))

    def fillers(self) -> dict[str, str]:
        places = {
            "system": ("system user", 0),
            "user": ("user", 0),
            "assistant": ("user assistant user", 1),
            "tool": ("user call tool", 2),
        }
        fillers = {}
        for role, (roles, place) in places.items():
            taken = (text for text in _FILLERS if self._render(roles, {place: text}))
            if filler := next(taken, ""):
                fillers[role] = filler
        return fillers

    def _prompts_after(self, roles: str) -> bool:
        return self._render(roles) != self._render(roles, add_generation_prompt=False)

    def _word(self, position: int, role: str) -> str:
        return self._value if role == "call" else f"Zword{position}"

    def _render(self, roles: str, texts: Mapping[int, str] = {}, **variables: Any) -> str:
        messages = []
        for position, role in enumerate(roles.split()):
            message = {"role": role, "content": texts.get(position, self._word(position, role))}
            if role == "tool":
                message |= {"name": _TOOL["name"], "tool_call_id": "abcdefgh0"}
            messages.append(self._calling if role == "call" else message)
        return self._template.probe(messages, **self._variables, **variables)
