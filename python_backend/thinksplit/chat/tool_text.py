"""Tools and calls as text, for the templates that cannot write them."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from thinksplit.chat.format import ChatFormat

Call = dict[str, Any]
Tool = dict[str, Any]
CallWriter = Callable[[Sequence[Call]], str]


def describe_tools(tools: Sequence[Tool], example: str) -> str:
    """For a template that knows calls but lists no tools, as DeepSeek's do up to V3.2-Exp."""
    sections = ["## Tools\nYou have access to the following tools:"]
    for tool in tools:
        function = tool["function"]
        sections.append(f"### {function['name']}\nDescription: {function.get('description') or ''}")
        sections.append(f"Parameters: {_json(function.get('parameters') or {})}")
    sections.append(f"To call one or more tools, write exactly this format:\n{example}")
    return "\n\n".join(sections)


def call_writer(format: ChatFormat) -> CallWriter | None:
    """The model's call syntax, if its template or its tokens give it away."""
    source = format.template or ""
    if "<tool_call>" in source and "args-json-object" in source:
        return _json_calls
    if "<｜tool▁calls▁begin｜>" in source and "```json" in source:
        return _fenced_calls
    if "<|tool_call_start|>" in format.control_tokens:
        return _python_calls
    return None


def plain_calls(calls: Sequence[Call]) -> str:
    """For a model that has no syntax for calls, in a conversation that another model began."""
    functions = (call["function"] for call in calls)
    return "\n".join(f"Call of {each['name']}: {_json(each['arguments'])}" for each in functions)


def plain_result(name: str | None, content: str) -> str:
    """For a result that only a user's message can carry."""
    return f"Result of {name or 'a tool'}:\n{content}"


def _json_calls(calls: Sequence[Call]) -> str:
    return "\n".join(f"<tool_call>\n{_json(call['function'])}\n</tool_call>" for call in calls)


def _fenced_calls(calls: Sequence[Call]) -> str:
    blocks = "\n".join(
        f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>{call['function']['name']}\n"
        f"```json\n{_json(call['function']['arguments'])}\n```<｜tool▁call▁end｜>"
        for call in calls
    )
    return f"<｜tool▁calls▁begin｜>{blocks}<｜tool▁calls▁end｜>"


def _python_calls(calls: Sequence[Call]) -> str:
    written = []
    for call in calls:
        pairs = (
            f"{key}={value if isinstance(value, bool | None) else _json(value)}"
            for key, value in call["function"]["arguments"].items()
        )
        written.append(f"{call['function']['name']}({', '.join(pairs)})")
    return f"<|tool_call_start|>[{', '.join(written)}]<|tool_call_end|>"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
