"""Earlier uses of OpenAI's built-in tools, as plain calls and results.

None of these tools can be offered here, but a conversation that began elsewhere holds them.
"""

import json

from thinksplit.frontend.apis.fields import Json, without_nulls

_HOSTED_CALLS = (
    *("web_search_call", "file_search_call", "code_interpreter_call"),
    *("mcp_call", "mcp_list_tools"),
)
"""A tool that ran at the provider has its result, if any, in the item of its call."""
_CALLS = (*_HOSTED_CALLS, "tool_search_call", "shell_call", "local_shell_call", "apply_patch_call")
_RESULTS = (
    *("tool_search_output", "shell_call_output"),
    *("local_shell_call_output", "apply_patch_call_output"),
)
_BOOKKEEPING = ("type", "id", "call_id", "status", "execution", "created_by")
_RESULT_FIELDS = ("output", "outputs", "results", "tools", "error")


def as_plain_item(item: Json) -> Json:
    """Any other item stays as it is."""
    if item.get("type") not in (*_CALLS, *_RESULTS):
        return item
    item = without_nulls(item)
    kind, call_id = item["type"], item.get("call_id") or item.get("id")
    if item.keys() <= {"type", "id"}:
        raise ValueError(f"no {kind} is stored here, so send all of it and not only its id")
    fields = {name: value for name, value in item.items() if name not in _BOOKKEEPING}
    if kind in _RESULTS:
        return {
            "type": "function_call_output",
            "call_id": call_id,
            "output": _result(fields or {"status": item.get("status")}),
            "tools": _loaded_tools(item.get("tools")),
        }
    outcome = {name: fields.pop(name) for name in _RESULT_FIELDS if name in fields}
    if kind in _HOSTED_CALLS and not outcome:
        # Without a result, the answer that follows would be shown as leading up to the call.
        outcome = {"status": item.get("status", "completed")}
    call = {
        "type": "function_call",
        "call_id": call_id,
        "name": fields.pop("name", kind.removesuffix("_call")),
        "arguments": _text(fields.get("arguments", fields)),
        "own_result": _result(outcome) if outcome else None,
    }
    return without_nulls(call)


def _result(fields: Json) -> str:
    return _text(fields["output"] if fields.keys() == {"output"} else fields)


def _loaded_tools(found: object) -> list[Json]:
    """What a search has found may be called from then on, unless it too is built in."""
    return [
        tool
        for tool in (found if isinstance(found, list) else [])
        if isinstance(tool, dict) and tool.get("type") in ("function", "custom", "namespace")
    ]


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
