"""The four HTTP routes, without I/O: a request's body, and the reading of what comes back."""

import json
from abc import ABC, abstractmethod
from typing import ClassVar

from load_tests.reply import BadReplyError, Call, Reply
from load_tests.traffic import SHARES, Ask, Json, Kind

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
}
"""For each of Anthropic's stop reasons."""


class Exchange(ABC):
    """One request and its reply."""

    name: ClassVar[str]
    path: ClassVar[str]
    weight: ClassVar[int]
    kinds: ClassVar[tuple[Kind, ...]] = tuple(SHARES)

    def __init__(self, ask: Ask, model: str) -> None:
        self.ask = ask
        self.reply = Reply()
        self.body = {"model": model, "stream": ask.stream} | self._fields()

    @property
    def has_read_enough(self) -> bool:
        limit = self.ask.leave_after
        return limit is not None and len(self.reply.chunk_times) >= limit and not self.reply.finish

    def take_line(self, line: bytes) -> None:
        if line.startswith(b"data: ") and not line.startswith(b"data: [DONE]"):
            self._take_event(_parse(line[6:]))

    def take_whole(self, body: bytes) -> None:
        self._take_whole(_parse(body))

    @abstractmethod
    def _fields(self) -> Json: ...

    @abstractmethod
    def _take_event(self, event: Json) -> None: ...

    @abstractmethod
    def _take_whole(self, whole: Json) -> None: ...


class Chat(Exchange):
    name, path, weight = "chat", "/v1/chat/completions", 6

    def _fields(self) -> Json:
        return self._limits() | {
            "messages": [{"role": "user", "content": self.ask.prompt}],
            "tools": self.ask.tools or None,
            "enable_thinking": self.ask.thinking,
        }

    def _limits(self) -> Json:
        usage = {"stream_options": {"include_usage": True}} if self.ask.stream else {}
        return {"max_tokens": self.ask.max_tokens, "stop": self.ask.stop or None} | usage

    def _take_event(self, event: Json) -> None:
        for choice in event["choices"]:
            self._take_choice(choice)
            self.reply.finish = choice["finish_reason"] or self.reply.finish
        if usage := event.get("usage"):
            self.reply.output_tokens = usage["completion_tokens"]
            self.reply.reasoning_tokens = usage["completion_tokens_details"]["reasoning_tokens"]

    def _take_whole(self, whole: Json) -> None:
        self._take_event(whole)

    def _take_choice(self, choice: Json) -> None:
        said = choice["delta" if self.ask.stream else "message"]
        self.reply.add(
            said.get("reasoning_content") or said.get("reasoning") or "",
            said.get("content") or "",
            call_pieces(said.get("tool_calls") or []),
        )


class Completions(Chat):
    name, path, weight = "completions", "/v1/completions", 1
    kinds = tuple(kind for kind in SHARES if kind not in ("no thinking", "tools"))

    def __init__(self, ask: Ask, model: str) -> None:
        super().__init__(ask, model)
        self.reply.is_raw = True

    def _fields(self) -> Json:
        return self._limits() | {"prompt": self.ask.prompt}

    def _take_choice(self, choice: Json) -> None:
        self.reply.add(content=choice["text"])


class Responses(Exchange):
    name, path, weight = "responses", "/v1/responses", 2

    def _fields(self) -> Json:
        return {
            "input": self.ask.prompt,
            "max_output_tokens": self.ask.max_tokens,
            "tools": [{"type": "function"} | tool["function"] for tool in self.ask.tools],
            "stop": self.ask.stop or None,
            "enable_thinking": self.ask.thinking,
        }

    def _take_event(self, event: Json) -> None:
        reply = self.reply
        match event["type"].removeprefix("response."):
            case "reasoning_text.delta":
                reply.add(reasoning=event["delta"])
            case "output_text.delta":
                reply.add(content=event["delta"])
            case "output_item.added" if event["item"]["type"] == "function_call":
                reply.add(calls=[(len(reply.calls), Call(event["item"]["name"]))])
            case "function_call_arguments.delta":
                reply.add(calls=[(len(reply.calls) - 1, Call(arguments=event["delta"]))])
            case "failed":
                raise BadReplyError(f"error: {event['response']['error']['message']}")
            case "completed" | "incomplete":
                if _output(event["response"]) != (reply.reasoning, reply.content, reply.calls):
                    raise BadReplyError("wrong split: the deltas do not add up to the response")
                self._end(event["response"])

    def _take_whole(self, whole: Json) -> None:
        reasoning, content, calls = _output(whole)
        self.reply.add(reasoning, content, list(enumerate(calls)))
        self._end(whole)

    def _end(self, response: Json) -> None:
        reply, usage = self.reply, response["usage"]
        ending = "tool_calls" if reply.calls else "stop"
        reply.finish = "length" if response["status"] == "incomplete" else ending
        reply.output_tokens = usage["output_tokens"]
        reply.reasoning_tokens = usage["output_tokens_details"]["reasoning_tokens"]


class Messages(Exchange):
    name, path, weight = "messages", "/v1/messages", 2

    def _fields(self) -> Json:
        functions = [tool["function"] for tool in self.ask.tools]
        return {
            "messages": [{"role": "user", "content": self.ask.prompt}],
            "max_tokens": self.ask.max_tokens,
            "stop_sequences": self.ask.stop,
            "thinking": {"type": "adaptive" if self.ask.thinking else "disabled"},
            "tools": [{"name": it["name"], "input_schema": it["parameters"]} for it in functions],
        }

    def _take_event(self, event: Json) -> None:
        reply = self.reply
        match event:
            case {"content_block": {"type": "tool_use", "name": name}}:
                reply.add(calls=[(len(reply.calls), Call(name))])
            case {"delta": {"partial_json": text}}:
                reply.add(calls=[(len(reply.calls) - 1, Call(arguments=text))])
            case {"type": "content_block_delta", "delta": delta}:
                reply.add(delta.get("thinking", ""), delta.get("text", ""))
            case {"type": "message_delta"}:
                self._end(event["delta"]["stop_reason"], event["usage"])

    def _take_whole(self, whole: Json) -> None:
        blocks = whole["content"]
        reasoning, content = ("".join(b.get(k, "") for b in blocks) for k in ("thinking", "text"))
        calls = [
            Call(block["name"], json.dumps(block["input"], ensure_ascii=False))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        self.reply.add(reasoning, content, list(enumerate(calls)))
        self._end(whole["stop_reason"], whole["usage"])

    def _end(self, stop_reason: str, usage: Json) -> None:
        self.reply.finish = _FINISH_REASONS.get(stop_reason, stop_reason)
        self.reply.output_tokens = usage["output_tokens"]
        self.reply.reasoning_tokens = usage["output_tokens_details"]["thinking_tokens"]


ROUTES: tuple[type[Exchange], ...] = (Chat, Responses, Messages, Completions)


def call_pieces(calls: list[Json]) -> list[tuple[int, Call]]:
    """From OpenAI's whole calls or their deltas."""
    return [
        (call.get("index", place), Call(function.get("name", ""), function.get("arguments", "")))
        for place, call in enumerate(calls)
        for function in [call["function"]]
    ]


def _output(response: Json) -> tuple[str, str, list[Call]]:
    def text(kind: str) -> str:
        return "".join(p["text"] for item in items if item["type"] == kind for p in item["content"])

    items = response["output"]
    calls = [Call(i["name"], i["arguments"]) for i in items if i["type"] == "function_call"]
    return text("reasoning"), text("message"), calls


def _parse(data: bytes) -> Json:
    value: Json = json.loads(data)
    if value.get("error"):
        raise BadReplyError(f"error: {value['error']['message']}")
    return value
