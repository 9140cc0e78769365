"""Earlier tool calls: their arguments, their ids, and the results that belong to them."""

import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

import msgspec

from thinksplit.chat.samples import CallShape
from thinksplit.chat.sandbox import Message
from thinksplit.chat.tool_text import Call
from thinksplit.encoding import without_lone_escapes


def shaped_arguments(text: str | None, shape: CallShape | None) -> str | dict[str, Any]:
    """Arguments that are no JSON object were cut short or garbled, and the model should see how."""
    text = text if text and text.strip() else "{}"
    if shape and not shape.takes_mapping:
        return text
    try:
        return msgspec.json.decode(without_lone_escapes(text.encode(errors="replace")), type=dict)
    except (ValueError, RecursionError):
        return text if shape and shape.takes_string else {"arguments": text}


def mistral_id(call_id: str) -> str:
    """Nine letters and digits. A hash, so that a call keeps its id from request to request."""
    if re.fullmatch("[A-Za-z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def with_distinct_ids(calls: Sequence[Call]) -> Sequence[Call]:
    """Templates that look a result's call up by its id would confuse calls that share one."""
    if len({call.get("id") for call in calls}) == len(calls):
        return calls
    return [call | {"id": f"{call.get('id') or 'call'}_{n}"} for n, call in enumerate(calls)]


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
