"""Events as the items of a response. The whole response is the one that its stream ends with."""

import time
import uuid
from typing import NamedTuple

from thinksplit.frontend.apis.failure import if_possible, take_lines, writable_error
from thinksplit.frontend.apis.fields import Json
from thinksplit.frontend.apis.packed_reasoning import pack
from thinksplit.frontend.apis.responses.tools import OfferedTool, free_text
from thinksplit.frontend.job import COMMENT_LINE, event_lines
from thinksplit.protocol.messages import Update
from thinksplit.split.events import CallArguments, CallStart, Content, Event, Finish, Reasoning


class ReasoningForms(NamedTuple):
    """Each holds the whole reasoning. Clients differ in which they read."""

    text: bool = True
    summary: bool = False
    packed: bool = False


class ResponseWriter:
    keep_alive = COMMENT_LINE

    def __init__(self, echoed: Json, tools: dict[str, OfferedTool], forms: ReasoningForms) -> None:
        self.id = _new_id("resp")
        self._tools = tools
        self._forms = forms
        self.is_stored: bool = echoed["store"]
        self.output: list[Json] = []
        self._response: Json = echoed | {
            "id": self.id,
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "status": "in_progress",
            "output": self.output,
            "error": None,
            "incomplete_details": None,
            "background": False,
            "service_tier": "default",
            "truncation": "disabled",
            "usage": None,
        }
        self._lines: list[bytes] = []
        self._sequence_number = 0
        self._open_item: Json | None = None
        self._texts: list[str] = []
        self._logprobs: list[Json] = []
        self._unsent_logprobs: list[Json] = []

    def begin(self, input_tokens: int = 0) -> bytes:
        self._emit("created", response=self._response)
        self._emit("in_progress", response=self._response)
        return take_lines(self._lines)

    def write(self, choice: int, update: Update) -> bytes:
        self._unsent_logprobs += update.logprobs
        for event in update.events:
            self._handle(event, update)
        return take_lines(self._lines)

    def end(self) -> bytes:
        self._emit(self._response["status"], response=self._response)
        return take_lines(self._lines)

    def fail(self, error: Exception) -> bytes:
        """Says it twice, since each of the two events is passed over by some clients."""
        with if_possible("the open item"):
            self._close_item("incomplete")
        cause = writable_error(error)
        # The API has these fields at the top, but the `openai` package raises only on nested ones.
        self._emit_event(
            "error",
            {"code": cause.code, "message": str(cause), "param": cause.param} | cause.body(),
        )
        code = "server_error" if cause.status >= 500 else "invalid_prompt"
        self._response |= {
            "status": "failed",
            "error": {"code": code, "message": str(cause)},
            "completed_at": None,
            "incomplete_details": None,
        }
        with if_possible("the response"):
            self._emit("failed", response=self._response)
        return take_lines(self._lines)

    def whole(self, updates: list[Update]) -> Json:
        self.write(0, *updates)
        return self._response

    def _handle(self, event: Event, update: Update) -> None:
        match event:
            case Reasoning():
                if not self._is_open("reasoning"):
                    self._open_reasoning()
                self._add_reasoning(event.text)
            case Content():
                if not self._is_open("message"):
                    self._open_message()
                self._add_text(event.text)
            case CallStart():
                self._open_call(event)
            case CallArguments():
                self._add_text(event.text)
            case Finish():
                self._finish(event, update)

    def _open(self, item: Json) -> None:
        self._close_item("completed")
        self._open_item = item | {"status": "in_progress"}
        self._emit("output_item.added", output_index=len(self.output), item=self._open_item)

    def _is_open(self, kind: str) -> bool:
        return self._open_item is not None and self._open_item["type"] == kind

    def _open_message(self) -> None:
        self._open({"type": "message", "id": _new_id("msg"), "role": "assistant", "content": []})
        self._emit_of_item("content_part.added", part=self._part(""))

    def _open_reasoning(self) -> None:
        self._open({"type": "reasoning", "id": _new_id("rs"), "content": [], "summary": []})
        if self._forms.text:
            self._emit_of_item("content_part.added", part=self._part(""))
        if self._forms.summary:
            self._emit_of_summary("part.added", part=_summary_part(""))

    def _open_call(self, call: CallStart) -> None:
        item = {"call_id": call.id, "name": call.name}
        offered = self._tools.get(call.name)  # A model may make a name up.
        if offered and offered.namespace:
            item |= {"name": offered.tool.name, "namespace": offered.namespace}
        if offered and offered.tool.type == "custom":
            self._open({"type": "custom_tool_call", "id": _new_id("ctc"), "input": ""} | item)
        else:
            self._open({"type": "function_call", "id": _new_id("fc"), "arguments": ""} | item)

    @property
    def _item(self) -> Json:
        assert self._open_item is not None
        return self._open_item

    def _add_text(self, text: str) -> None:
        kind = self._item["type"]
        if kind == "message":
            self._emit_of_item("output_text.delta", delta=text, logprobs=self._take_logprobs())
        elif kind == "function_call":  # A custom call's input is known once its JSON is whole.
            self._emit_of_item("function_call_arguments.delta", delta=text)
        # This comes last, so that text which cannot be written does not spoil the whole item.
        self._texts.append(text)

    def _add_reasoning(self, text: str) -> None:
        if self._forms.text:
            self._emit_of_item("reasoning_text.delta", delta=text)
        if self._forms.summary:
            self._emit_of_summary("text.delta", delta=text)
        self._texts.append(text)

    def _take_logprobs(self) -> list[Json]:
        taken, self._unsent_logprobs = self._unsent_logprobs, []
        self._logprobs += taken
        return taken

    def _close_item(self, status: str) -> None:
        if self._open_item is None:
            return
        item, text = self._open_item, "".join(self._texts)
        if item["type"] == "function_call":
            item["arguments"] = text
            self._emit_of_item("function_call_arguments.done", name=item["name"], arguments=text)
        elif item["type"] == "custom_tool_call":
            item["input"] = free_text(text)
            self._emit_of_item("custom_tool_call_input.delta", delta=item["input"])
            self._emit_of_item("custom_tool_call_input.done", input=item["input"])
        elif item["type"] == "message":
            self._take_logprobs()  # Its last tokens may have added no text.
            self._close_content("output_text.done", text, logprobs=self._logprobs)
        else:
            self._close_reasoning(text)
        item["status"] = status
        self._emit("output_item.done", output_index=len(self.output), item=item)
        self.output.append(item)
        self._open_item, self._texts, self._logprobs = None, [], []

    def _close_reasoning(self, text: str) -> None:
        if self._forms.packed:
            self._item["encrypted_content"] = pack(text)
        if self._forms.text:
            self._close_content("reasoning_text.done", text)
        if self._forms.summary:
            self._item["summary"] = [part := _summary_part(text)]
            self._emit_of_summary("text.done", text=text)
            self._emit_of_summary("part.done", part=part)

    def _close_content(self, event: str, text: str, **fields: object) -> None:
        self._item["content"] = [part := self._part(text)]
        self._emit_of_item(event, text=text, **fields)
        self._emit_of_item("content_part.done", part=part)

    def _part(self, text: str) -> Json:
        if self._item["type"] == "reasoning":
            return {"type": "reasoning_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": self._logprobs}

    def _finish(self, finish: Finish, update: Update) -> None:
        status = "incomplete" if finish.reason == "length" else "completed"
        self._close_item(status)
        self._response["status"] = status
        cached = {"cached_tokens": update.cached_tokens, "cache_write_tokens": 0}
        self._response["usage"] = {
            "input_tokens": update.input_tokens,
            "input_tokens_details": cached,
            "output_tokens": finish.output_tokens,
            "output_tokens_details": {"reasoning_tokens": finish.reasoning_tokens},
            "total_tokens": update.input_tokens + finish.output_tokens,
        }
        if status == "incomplete":
            self._response["incomplete_details"] = {"reason": "max_output_tokens"}
        else:
            self._response["completed_at"] = int(time.time())

    def _emit_of_item(self, name: str, /, **fields: object) -> None:
        place = {"item_id": self._item["id"], "output_index": len(self.output)}
        if "content" in self._item:
            place["content_index"] = 0
        self._emit(name, **place, **fields)

    def _emit_of_summary(self, name: str, /, **fields: object) -> None:
        place = {"item_id": self._item["id"], "output_index": len(self.output), "summary_index": 0}
        self._emit(f"reasoning_summary_{name}", **place, **fields)

    def _emit(self, name: str, /, **fields: object) -> None:
        self._emit_event(f"response.{name}", fields)

    def _emit_event(self, kind: str, fields: Json) -> None:
        event = {"type": kind, "sequence_number": self._sequence_number} | fields
        self._lines.append(event_lines(event))
        self._sequence_number += 1


def _summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"
