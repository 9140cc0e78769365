"""One way to ask for thinking, translated to the variables that a given template reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from thinksplit.chat.sandbox import SandboxedTemplate
from thinksplit.errors import RequestError

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
"""From the least thinking to the most."""
TEMPLATE_SWITCHES = ("enable_thinking", "thinking", "thinking_mode", "reasoning_effort")
"""The `chat_template_kwargs` that are translated to a template's own variables, not passed on."""

_SWITCHES: list[tuple[str, Any, Any]] = [  # variable, on, off
    ("enable_thinking", True, False),
    ("thinking", True, False),
    ("thinking_mode", "thinking", "chat"),
    ("thinking_mode", "enabled", "disabled"),
    ("thinking_budget", -1, 0),
]
_EFFORT_VARIABLES = ("reasoning_effort", "reasoning_strength")
_EFFORT_FLAGS = {"low": "low_effort", "medium": "medium_effort"}
_MODES = {"thinking": True, "enabled": True, "chat": False, "disabled": False}
_QUESTION = [{"role": "user", "content": "Why?"}]

Variables = dict[str, Any]


@dataclass(frozen=True)
class Thinking:
    """What a request asks for. `None` leaves the choice to the template."""

    enabled: bool | None = None
    effort: str | None = None


class ThinkingSwitches:
    """A template's switches, found by trying which variables change its output."""

    def __init__(self, template: SandboxedTemplate) -> None:
        self._template = template
        self._on: Variables = {}
        self._off: Variables = {}
        for variable, on, off in _SWITCHES:
            if variable not in self._on and self._differ({variable: on}, {variable: off}):
                self._on[variable], self._off[variable] = on, off

        self.has_switch = bool(self._on)
        """Whether a variable turns thinking on and off."""

        self._levels = self._with_default(self._named_levels() or self._flagged_levels())
        if no_effort := self._levels.pop("none", None):
            if not self._differ(self._on, self._on | no_effort):  # Off is its default.
                self._on |= self._nearest_level("medium")
            self._off |= no_effort
        elif not self._off:  # Thinking cannot be switched off, so ask for as little as it allows.
            self._off = self._nearest_level("minimal")

    def describe(self) -> str:
        """The variables and levels, for an operator."""
        names = {name for each in (self._on, self._off, *self._levels.values()) for name in each}
        levels = f" (levels: {', '.join(self._levels)})" if self._levels else ""
        return (", ".join(sorted(names)) + levels) or "none"

    def variables(self, thinking: Thinking, template_kwargs: Mapping[str, Any]) -> Variables:
        """`template_kwargs` with the switches translated. Those inside it win over `thinking`."""
        if thinking.effort is not None and thinking.effort not in EFFORTS:
            raise _unknown_effort(thinking.effort)
        others = {
            name: value for name, value in template_kwargs.items() if name not in TEMPLATE_SWITCHES
        }
        enabled, effort = _enabled_by(template_kwargs), template_kwargs.get("reasoning_effort")
        if enabled is None and effort is None:
            enabled = thinking.enabled
        if effort is None:
            effort = thinking.effort
        if enabled is None and effort is not None:
            enabled = effort != "none"

        if enabled is None:
            return others
        return (self._on | self._level(effort) if enabled else self._off) | others

    def _level(self, effort: Any) -> Variables:
        if effort is None or effort == "none":
            return {}
        if effort in EFFORTS:
            return self._nearest_level(effort)
        if "reasoning_effort" in self._template.variables:
            return {"reasoning_effort": effort}  # Its own scale, such as DeepSeek's 1 to 100.
        raise _unknown_effort(effort)

    def _nearest_level(self, effort: str) -> Variables:
        """The variables of the template's closest level. Of two as close, the higher one wins."""
        if not self._levels:
            return {}
        wanted = EFFORTS.index(effort)
        highest_first = [name for name in reversed(EFFORTS) if name in self._levels]
        return self._levels[min(highest_first, key=lambda name: abs(EFFORTS.index(name) - wanted))]

    def _named_levels(self) -> dict[str, Variables]:
        for variable in _EFFORT_VARIABLES:
            if variable not in self._template.variables:
                continue
            names = self._template.strings
            if "unheard-of" in self._probe(self._on | {variable: "unheard-of"}):
                # It prints any word, as gpt-oss's does, but the model has learnt only these.
                names = {"low", "medium", "high"}
            levels: dict[str, Variables] = {
                name: {variable: name} for name in EFFORTS if name in names
            }
            if "no_think" in names:  # This is Hunyuan's word for it.
                levels.setdefault("none", {variable: "no_think"})
            return {name: level for name, level in levels.items() if self._probe(self._on | level)}
        return {}

    def _flagged_levels(self) -> dict[str, Variables]:
        """Nemotron thinks in full unless a flag asks for less."""
        return {
            name: {flag: True}
            for name, flag in _EFFORT_FLAGS.items()
            if self._differ(self._on, self._on | {flag: True})
        }

    def _with_default(self, levels: dict[str, Variables]) -> dict[str, Variables]:
        """A default that has no name is a level too. DeepSeek-V4 names only `max`."""
        if levels and all(self._differ(self._on, self._on | level) for level in levels.values()):
            levels = {"medium" if "high" in levels else "high": {}} | levels
        return {name: levels[name] for name in EFFORTS if name in levels}

    def _differ(self, these: Variables, those: Variables) -> bool:
        one, other = self._probe(these), self._probe(those)
        return bool(one and other) and one != other

    def _probe(self, variables: Variables) -> str:
        return self._template.probe(_QUESTION, **variables)


def _enabled_by(template_kwargs: Mapping[str, Any]) -> bool | None:
    """Of several switches the last one wins, as a request's does over a server's default."""
    enabled = None
    for name, value in template_kwargs.items():
        if value is None:
            continue
        if name == "thinking_mode":
            if not isinstance(value, str) or value not in _MODES:
                raise RequestError("chat_template_kwargs.thinking_mode must be thinking or chat")
            enabled = _MODES[value]
        elif name in ("enable_thinking", "thinking"):
            if value not in (True, False):
                raise RequestError(f"chat_template_kwargs.{name} must be true or false")
            enabled = bool(value)
    return enabled


def _unknown_effort(effort: object) -> RequestError:
    return RequestError(f"reasoning_effort must be one of {', '.join(EFFORTS)}, not {effort!r:.40}")
