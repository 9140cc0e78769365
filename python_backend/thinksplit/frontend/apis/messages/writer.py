"""Events as the blocks of a message. The whole message is what its stream adds up to."""

import uuid

from pydantic_core import from_json

from thinksplit.frontend.apis.failure import take_lines, writable_error
from thinksplit.frontend.apis.fields import Json
from thinksplit.frontend.apis.packed_reasoning import pack
from thinksplit.frontend.job import event_lines
from thinksplit.protocol.messages import Update
from thinksplit.split.events import CallArguments, CallStart, Content, Event, Finish, Reasoning

_DELTAS = {
    "thinking": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "tool_use": ("input_json_delta", "partial_json"),
}
"""For each type of block, the type of its deltas and the field that has their text."""
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}


class MessageWriter:
    keep_alive = event_lines({"type": "ping"})

    def __init__(self, model: str, omits_thinking: bool) -> None:
        self.id = f"msg_{uuid.uuid4().hex}"
        self._omits_thinking = omits_thinking
        self._message: Json = {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
        }
        self._blocks: list[tuple[Json, list[str]]] = []
        """Each as it began, with the texts that it has got. The last is open until the finish."""
        self._lines: list[bytes] = []

    def begin(self, input_tokens: int = 0) -> bytes:
        usage = {"input_tokens": input_tokens, "output_tokens": 0}
        self._emit("message_start", message=self._message | {"usage": usage})
        return take_lines(self._lines)

    def write(self, choice: int, update: Update) -> bytes:
        for event in update.events:
            self._handle(event, update)
        return take_lines(self._lines)

    def end(self) -> bytes:
        return event_lines({"type": "message_stop"})

    def fail(self, error: Exception) -> bytes:
        """The open block stays open, or a client would run a call that is only half there."""
        return take_lines(self._lines) + event_lines(writable_error(error).anthropic_body())

    def whole(self, updates: list[Update]) -> Json:
        self.write(0, *updates)
        blocks = [self._filled(block, "".join(texts)) for block, texts in self._blocks]
        return self._message | {"content": blocks}

    def _handle(self, event: Event, update: Update) -> None:
        match event:
            case Reasoning():
                self._open_unless_open({"type": "thinking", "thinking": "", "signature": ""})
                self._add(event.text, is_shown=not self._omits_thinking)
            case Content():
                self._open_unless_open({"type": "text", "text": ""})
                self._add(event.text)
            case CallStart():
                self._open({"type": "tool_use", "id": event.id, "name": event.name, "input": {}})
            case CallArguments():
                self._add(event.text)
            case Finish():
                self._close()
                self._finish(event, update)

    def _open_unless_open(self, block: Json) -> None:
        if not self._blocks or self._blocks[-1][0]["type"] != block["type"]:
            self._open(block)

    def _open(self, block: Json) -> None:
        self._close()
        self._blocks.append((block, []))
        self._emit_of_block("start", content_block=block)

    def _add(self, text: str, is_shown: bool = True) -> None:
        block, texts = self._blocks[-1]
        if is_shown:
            kind, field = _DELTAS[block["type"]]
            self._emit_of_block("delta", delta={"type": kind, field: text})
        texts.append(text)

    def _close(self) -> None:
        if not self._blocks:
            return
        block, texts = self._blocks[-1]
        if block["type"] == "thinking":
            signature = self._signature("".join(texts))
            self._emit_of_block("delta", delta={"type": "signature_delta", "signature": signature})
        self._emit_of_block("stop")

    def _signature(self, reasoning: str) -> str:
        """It is never empty, since some clients drop a block that has none."""
        return pack(reasoning if self._omits_thinking else "")

    def _finish(self, finish: Finish, update: Update) -> None:
        stop = {"stop_reason": _STOP_REASONS[finish.reason], "stop_sequence": None}
        if finish.reason == "stop" and isinstance(update.stop_reason, str):
            stop = {"stop_reason": "stop_sequence", "stop_sequence": update.stop_reason}
        usage = {
            "input_tokens": update.input_tokens - update.cached_tokens,
            "cache_read_input_tokens": update.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": finish.output_tokens,
            "output_tokens_details": {"thinking_tokens": finish.reasoning_tokens},
        }
        self._message |= stop | {"usage": usage}
        self._emit("message_delta", delta=stop, usage=usage)

    def _filled(self, block: Json, text: str) -> Json:
        if block["type"] == "thinking":
            shown = "" if self._omits_thinking else text
            return block | {"thinking": shown, "signature": self._signature(text)}
        if block["type"] == "text":
            return block | {"text": text}
        return block | {"input": _as_object(text, self._message["stop_reason"] == "max_tokens")}

    def _emit_of_block(self, name: str, /, **fields: object) -> None:
        self._emit(f"content_block_{name}", index=len(self._blocks) - 1, **fields)

    def _emit(self, kind: str, /, **fields: object) -> None:
        self._lines.append(event_lines({"type": kind} | fields))


def _as_object(arguments: str, may_be_cut: bool) -> Json:
    """Of cut arguments, it keeps what Anthropic's packages keep of their stream."""
    try:
        value = from_json(arguments or "{}", allow_partial=may_be_cut, allow_inf_nan=False)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"INVALID_JSON": arguments}
