"""Tools, calls and results in plain words, where neither the template nor the family has any."""

from collections.abc import Sequence
from typing import Any

from thinksplit.split.syntax import write_json

Call = dict[str, Any]
Tool = dict[str, Any]


def describe_tools(tools: Sequence[Tool], example: str) -> str:
    """For a template that knows calls but lists no tools, as DeepSeek's do up to V3.2-Exp."""
    sections = ["## Tools\nYou have access to the following tools:"]
    for tool in tools:
        function = tool["function"]
        sections.append(f"### {function['name']}\nDescription: {function.get('description') or ''}")
        sections.append(f"Parameters: {write_json(function.get('parameters') or {})}")
    sections.append(f"To call one or more tools, write exactly this format:\n{example}")
    return "\n\n".join(sections)


def plain_calls(calls: Sequence[Call]) -> str:
    """For a model that has no syntax for calls, in a conversation that another model began."""
    functions = (call["function"] for call in calls)
    lines = (f"Call of {each['name']}: {write_json(each['arguments'])}" for each in functions)
    return "\n".join(lines)


def plain_result(name: str | None, content: str) -> str:
    """For a result that only a user's message can carry."""
    return f"Result of {name or 'a tool'}:\n{content}"
