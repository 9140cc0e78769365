"""Earlier tool calls and their results, and the text for what a template cannot write itself."""

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from thinksplit.chat.dialect import CallShape
from thinksplit.chat.format import ChatFormat
from thinksplit.chat.sandbox import Message

Call = dict[str, Any]
Tool = dict[str, Any]
CallWriter = Callable[[Sequence[Call]], str]


def shaped_arguments(text: str | None, shape: CallShape | None) -> str | dict[str, Any]:
    """Arguments that are no JSON object were cut short or garbled, and the model should see how."""
    text = text if text and text.strip() else "{}"
    if shape and not shape.takes_mapping:
        return text
    try:
        return msgspec.json.decode(text, type=dict)
    except (ValueError, RecursionError):
        return text if shape and shape.takes_string else {"arguments": text}


def mistral_id(call_id: str) -> str:
    """Nine letters and digits. A hash, so that a call keeps its id from request to request."""
    if re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def match_results(
    calls: Sequence[Call], results: Sequence[Message]
) -> tuple[list[Message | None], list[Message]]:
    """Each call's result, and the results that are left over.

    Most templates write no ids, so a model can tell results apart only by their order. A result
    with no known id goes to the first call that has none.
    """
    known_ids = {call.get("id") for call in calls}
    waiting: dict[str | None, deque[Message]] = defaultdict(deque)
    for result in results:
        call_id = result.get("tool_call_id")
        waiting[call_id if call_id in known_ids else None].append(result)
    matched = []
    for call in calls:
        queue = waiting[call.get("id")] or waiting[None]
        matched.append(queue.popleft() if queue else None)
    return matched, [result for queue in waiting.values() for result in queue]


def call_writer(format: ChatFormat) -> CallWriter | None:
    """For a template that ignores `tool_calls`: the model's syntax, if its markers give it away."""
    source = format.template or ""
    if "<tool_call>" in source and "arguments" in source:
        return _write_json_calls
    if "<|tool_call_start|>" in format.control_tokens:
        return _write_python_calls
    return None


def describe_tools(tools: Sequence[Tool], example: str) -> str:
    """For a template that writes calls but lists no tools, as DeepSeek's do up to V3.2-Exp."""
    sections = ["## Tools\nYou have access to the following tools:"]
    for tool in tools:
        function = tool["function"]
        sections.append(f"### {function['name']}\nDescription: {function.get('description') or ''}")
        sections.append(f"Parameters: {_json(function.get('parameters') or {})}")
    sections.append(f"To call one or more tools, write exactly this format:\n{example}")
    return "\n\n".join(sections)


def _write_json_calls(calls: Sequence[Call]) -> str:
    return "\n".join(f"<tool_call>\n{_json(call['function'])}\n</tool_call>" for call in calls)


def _write_python_calls(calls: Sequence[Call]) -> str:
    written = []
    for call in calls:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        pairs = (
            f"{key}={value if value is None or isinstance(value, bool) else _json(value)}"
            for key, value in arguments.items()
        )
        written.append(f"{name}({', '.join(pairs)})")
    return f"<|tool_call_start|>[{', '.join(written)}]<|tool_call_end|>"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
