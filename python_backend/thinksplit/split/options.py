"""What a request may say about its split, checked once so that the parser can trust it."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import msgspec

MAX_TOOLS = 512
MAX_STOP_STRINGS = 64
MAX_STOP_LENGTH = 1024

ReasoningFormat = Literal["separate", "inline", "hidden", "raw"]
UnclosedReasoning = Literal["reasoning", "content"]
StartState = Literal["auto", "reasoning", "content"]

_CHOICES: dict[str, tuple[object, ...]] = {
    "parallel_tool_calls": (True, False),
    "reasoning_format": get_args(ReasoningFormat),
    "unclosed_reasoning": get_args(UnclosedReasoning),
    "start_state": get_args(StartState),
}


class OptionError(ValueError):
    def __init__(self, option: str, message: str) -> None:
        super().__init__(message)
        self.option = option


class SplitOptions(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`tools` and `tool_choice` have OpenAI's shapes. Build one from outside input with `parse`."""

    tools: tuple[dict[str, Any], ...] = ()
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    stop: tuple[str, ...] = ()
    reasoning_format: ReasoningFormat = "separate"
    unclosed_reasoning: UnclosedReasoning = "reasoning"
    start_state: StartState = "auto"

    @classmethod
    def parse(cls, mapping: Mapping[str, Any]) -> "SplitOptions":
        """None means the default. Raises a ValueError that names an unknown or bad option."""
        if not isinstance(mapping, Mapping):
            raise ValueError("the split options must be an object")
        for name in mapping:
            if name not in cls.__struct_fields__:
                known = ", ".join(cls.__struct_fields__)
                raise OptionError(name, f"unknown option {name!r}; the options are {known}")
        given = {name: value for name, value in mapping.items() if value is not None}
        parsed: dict[str, Any] = {}
        for name in cls.__struct_fields__:
            if name in given:
                try:
                    parsed[name] = _parse(name, given[name], parsed.get("tools", ()))
                except ValueError as error:
                    raise OptionError(name, str(error)) from None
        if _function_name(parsed.get("tool_choice")):  # A named function is called exactly once.
            parsed["parallel_tool_calls"] = False
        return cls(**parsed)

    @property
    def call_mode(self) -> str:
        """`auto`, `none` or `required`, whichever shape `tool_choice` has."""
        if isinstance(self.tool_choice, str):
            return self.tool_choice
        return str((_allowed_tools(self.tool_choice) or {}).get("mode", "required"))

    @property
    def callable_tools(self) -> list[dict[str, Any]]:
        """The function objects that `tool_choice` leaves to the model."""
        functions = [tool["function"] for tool in self.tools]
        if isinstance(self.tool_choice, str):
            return [] if self.tool_choice == "none" else functions
        if allowed := _allowed_tools(self.tool_choice):
            names = set(map(_function_name, allowed["tools"]))
            return [function for function in functions if function["name"] in names]
        name = _function_name(self.tool_choice)
        return [function for function in functions if function["name"] == name][:1]

    @property
    def narrows_tools(self) -> bool:
        """Whether `allowed_tools` leaves some of the offered ones out."""
        return bool(_allowed_tools(self.tool_choice)) and len(self.callable_tools) < len(self.tools)

    @property
    def forced_tools(self) -> list[dict[str, Any]]:
        """The function objects among which a call is forced; empty where the model may choose."""
        return self.callable_tools if self.call_mode == "required" else []


def _parse(name: str, value: object, tools: tuple[dict[str, Any], ...]) -> object:
    if name == "tools":
        return _parse_tools(value)
    if name == "stop":
        return _parse_stop(value)
    if name == "tool_choice":
        _check_tool_choice(value, tools)
    else:
        _check_choice(name, value)
    return value


def _check_choice(name: str, value: object) -> None:
    choices = _CHOICES[name]
    if not isinstance(value, type(choices[0])) or value not in choices:
        spelled = ", ".join(msgspec.json.encode(choice).decode() for choice in choices)
        raise ValueError(f"{name} must be one of {spelled}")


def _function_name(item: object) -> str | None:
    """The name in `{"type": "function", "function": {"name": ...}}`, if that is the shape."""
    if not isinstance(item, dict) or item.get("type", "function") != "function":
        return None
    function = item.get("function")
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) and name else None


def _allowed_tools(choice: object) -> dict[str, Any] | None:
    """The inner object of `{"type": "allowed_tools", "allowed_tools": {...}}`."""
    is_shaped = isinstance(choice, dict) and choice.get("type") == "allowed_tools"
    allowed = choice.get("allowed_tools") if isinstance(choice, dict) and is_shaped else None
    return allowed if isinstance(allowed, dict) else None


def _parse_tools(tools: object) -> tuple[dict[str, Any], ...]:
    if not isinstance(tools, list | tuple):
        raise ValueError("tools must be a list")
    if len(tools) > MAX_TOOLS:
        raise ValueError(f"tools may hold at most {MAX_TOOLS} tools, not {len(tools)}")
    for index, tool in enumerate(tools):
        if _function_name(tool) is None:
            shape = '{"type": "function", "function": {"name": ...}}'
            raise ValueError(f"tools[{index}] must have the shape {shape}")
        if not isinstance(tool["function"].get("parameters"), dict | None):
            raise ValueError(f"tools[{index}].function.parameters must be a JSON schema object")
    return tuple(tools)


def _check_tool_choice(choice: object, tools: tuple[dict[str, Any], ...]) -> None:
    if choice == "required" and not tools:
        raise ValueError('tool_choice "required" needs tools')
    if choice in ("auto", "none", "required"):
        return
    named = [choice]
    if (allowed := _allowed_tools(choice)) is not None:
        if allowed.get("mode") not in ("auto", "required"):
            raise ValueError('tool_choice.allowed_tools.mode must be "auto" or "required"')
        if not isinstance(named := allowed.get("tools", []), list) or not named:
            raise ValueError("tool_choice.allowed_tools.tools must list at least one tool")
    offered = set(map(_function_name, tools))
    for name in map(_function_name, named):
        if name is None:
            raise ValueError(
                'tool_choice must be "auto", "none", "required", '
                '{"type": "function", "function": {"name": ...}}, or a list of such functions in '
                '{"type": "allowed_tools", "allowed_tools": {"mode": ..., "tools": [...]}}'
            )
        if name not in offered:
            raise ValueError(f"tool_choice names {name!r}, which is not among the tools")


def _parse_stop(stop: object) -> tuple[str, ...]:
    strings = [stop] if isinstance(stop, str) else stop
    if not isinstance(strings, list | tuple) or not all(isinstance(s, str) for s in strings):
        raise ValueError("stop must be a string or a list of strings")
    if len(strings) > MAX_STOP_STRINGS:
        raise ValueError(f"stop may hold at most {MAX_STOP_STRINGS} strings, not {len(strings)}")
    if any(len(string) > MAX_STOP_LENGTH for string in strings):
        raise ValueError(f"a stop string may have at most {MAX_STOP_LENGTH} characters")
    if any("\ud800" <= character <= "\udfff" for string in strings for character in string):
        raise ValueError("a stop string holds half of a surrogate pair")
    # Clients send "" to mean no stop string; taken at its word it would match at once.
    return tuple(dict.fromkeys(string for string in strings if string))
