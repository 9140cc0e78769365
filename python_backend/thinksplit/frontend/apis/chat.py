"""`/v1/chat/completions`."""

from collections import defaultdict
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from thinksplit.chat import ChatTemplate
from thinksplit.errors import RequestError
from thinksplit.frontend.apis.choices import ChoicesWriter, StreamOptions, check_best_of, extras_of
from thinksplit.frontend.apis.common import MAX_CHOICES, MAX_MESSAGES, ConversationRequest
from thinksplit.frontend.apis.fields import (
    Arguments,
    Fields,
    Json,
    Many,
    ReasoningText,
    TextPart,
    TokenIds,
    all_text,
    at_most,
    first_given,
    joined,
    thought,
    without_nulls,
)
from thinksplit.frontend.apis.guides import ResponseFormat
from thinksplit.frontend.job import Job, data_line, json_in_line
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.protocol.messages import Update
from thinksplit.protocol.openai_shapes import call_delta, whole_calls
from thinksplit.protocol.sampling import MAX_ALTERNATIVES
from thinksplit.split.events import Content, Finish, Reasoning, collect


class CalledFunction(Fields):
    name: str
    arguments: Arguments = ""


class EarlierCall(Fields):
    id: str = ""
    function: CalledFunction

    def plain(self) -> Json:
        return {"id": self.id, "type": "function", "function": self.function.model_dump()}


class Message(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Many[TextPart] = ""
    refusal: str = ""
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: Many[EarlierCall] = []
    function_call: CalledFunction | None = None
    """With the role `function`, this is how OpenAI's API first had calls and results."""
    reasoning_content: ReasoningText = ""
    reasoning: ReasoningText = ""
    thinking: ReasoningText = ""
    reasoning_details: ReasoningText = ""
    thinking_blocks: ReasoningText = ""
    tools: Many[Json] = []
    """Kimi's clients offer further tools in a system message."""

    def plain(self) -> Json:
        role = "tool" if self.role == "function" else self.role
        plain = without_nulls({"role": role, "name": self.name, "tool_call_id": self.tool_call_id})
        if role != "assistant":
            return plain | {"content": all_text(self.content)}
        calls = self.tool_calls
        if self.function_call and not calls:
            calls = [EarlierCall(function=self.function_call)]
        # Clients that fill several of these put the same reasoning into each.
        reasoning = (
            (self.reasoning_content or self.reasoning or self.thinking or thought(self.content))
            or self.reasoning_details
            or self.thinking_blocks
        )
        return plain | without_nulls(
            {
                "content": "\n".join(filter(None, (joined(self.content), self.refusal))),
                "tool_calls": [call.plain() for call in calls] or None,
                "reasoning_content": reasoning or None,
            }
        )


class ChatPrompt(ConversationRequest):
    refused: ClassVar[dict[str, str]] = ConversationRequest.refused | {
        "functions": "use tools",
        "function_call": "use tool_choice",
        "audio": "answers are text",
        "web_search_options": "there are no hosted tools",
    }

    messages: Annotated[Many[Message], Field(min_length=1), at_most(MAX_MESSAGES, "messages")]
    tools: Many[Json] | None = None
    tool_choice: Literal["none", "auto", "required"] | Json | None = None
    response_format: ResponseFormat = ResponseFormat()
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)] = 0
    stream_options: StreamOptions = StreamOptions()
    stream_reasoning: bool = True
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    best_of: int | None = None
    echo: bool = False
    prompt_token_ids: TokenIds = []
    """trtllm-serve's, in place of the rendered messages."""

    def job(self, template: ChatTemplate, settings: FrontendSettings) -> Job:
        if self.top_logprobs and not self.logprobs:
            raise RequestError(
                "`top_logprobs` can only be used when `logprobs` is True", param="top_logprobs"
            )
        check_best_of(self.best_of, self.n)
        if self.echo and self.messages[-1].role == "assistant":  # vLLM repeats no other message.
            raise RequestError("echo is not supported: only new text is returned", param="echo")
        return self.conversation_job(
            template,
            settings,
            [message.plain() for message in self.messages],
            tools=[*(self.tools or []), *(tool for each in self.messages for tool in each.tools)],
            tool_choice=self.tool_choice,
            sampling={
                "max_tokens": first_given(self.max_completion_tokens, self.max_tokens),
                "logprobs": self.top_logprobs if self.logprobs else None,
                "guide": self.response_format.guide(),
            },
            choices=self.n,
            prompt_ids=self.prompt_token_ids,
            add_generation_prompt=self.add_generation_prompt and not self.continue_final_message,
            continue_final_message=self.continue_final_message,
        )


class ChatRequest(ChatPrompt):
    def writer(self, model: str, settings: FrontendSettings) -> "ChatWriter":
        return ChatWriter(self, model, settings.reasoning_field)


class ChatWriter(ChoicesWriter):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, request: ChatRequest, model: str, reasoning_field: str) -> None:
        super().__init__(model, request.n, request.stream_options)
        self._choices = request.n
        self._wants_logprobs = request.logprobs
        self._wants_ids = request.return_token_ids
        self._has_extras = self._wants_logprobs or self._wants_ids
        self._streams_reasoning = request.stream_reasoning
        self._reasoning_field = reasoning_field
        self._has_answered: set[int] = set()
        self._held_reasoning: defaultdict[int, list[str]] = defaultdict(list)
        self._held_logprobs: defaultdict[int, list[Json]] = defaultdict(list)
        self._frames: dict[tuple[int, type], tuple[bytes, bytes]] = {}
        """The bytes around a chunk's text, for each choice and kind of text that has come."""

    def write(self, choice: int, update: Update) -> bytes:
        """Nearly every update is one more piece of text, for which the rest need not be encoded."""
        events = update.events
        if len(events) != 1 or self._has_extras:
            return super().write(choice, update)
        event: Any = events[0]
        kind = type(event)
        if frame := self._frames.get((choice, kind)):
            return json_in_line(event.text).join(frame)
        if kind is Content or kind is Reasoning:
            self._make_frame(choice, kind)
        return super().write(choice, update)

    def _make_frame(self, choice: int, kind: type) -> None:
        if self._streams_reasoning:  # Otherwise any text may have to release the held reasoning.
            field = "content" if kind is Content else self._reasoning_field
            before, _, after = self.chunk(_delta(choice, {field: ""})).rpartition(b'""')
            self._frames[choice, kind] = before, after

    def whole(self, updates: list[Update]) -> Json:
        prompt = {"prompt_token_ids": updates[0].prompt_ids} if self._wants_ids else {}
        return super().whole(updates) | prompt

    def chunk(self, choice: Json) -> bytes:
        if prompt_ids := choice.pop("prompt_token_ids", None):  # In chat, they are the chunk's own.
            return data_line({**self._head, "choices": [choice], "prompt_token_ids": prompt_ids})
        return super().chunk(choice)

    def begin(self, input_tokens: int = 0) -> bytes:
        roles = (_delta(choice, {"role": "assistant"}) for choice in range(self._choices))
        return b"".join(map(self.chunk, roles))

    def chunk_choices(self, choice: int, update: Update) -> list[Json]:
        chunks: list[Json] = []
        if update.logprobs:
            self._held_logprobs[choice] += update.logprobs
        for event in update.events:
            if isinstance(event, Reasoning):
                if self._streams_reasoning:
                    chunks.append(_delta(choice, {self._reasoning_field: event.text}))
                else:
                    self._held_reasoning[choice].append(event.text)
                continue
            if held := self._held_reasoning.pop(choice, None):
                chunks.append(_delta(choice, {self._reasoning_field: "".join(held)}))
            if isinstance(event, Content):
                chunks.append(self._with_logprobs(_delta(choice, {"content": event.text})))
            elif not isinstance(event, Finish):
                chunks.append(_delta(choice, {"tool_calls": [call_delta(event)]}))
            else:
                if choice not in self._has_answered:  # So that it adds up to the whole answer's.
                    chunks.append(_delta(choice, {"content": ""}))
                chunks.append(self._with_logprobs(_delta(choice, {}, event.reason)))
            self._has_answered.add(choice)
        if extras := extras_of(update):
            chunks = chunks or [_delta(choice, {})]
            chunks[0]["prompt_token_ids"] = update.prompt_ids
            chunks[-1] |= extras
        return chunks

    def held_choices(self) -> list[Json]:
        reasoning = [
            _delta(choice, {self._reasoning_field: "".join(held)})
            for choice, held in self._held_reasoning.items()
        ]
        logprobs = [
            _delta(choice, {"content": ""}) | {"logprobs": {"content": held}}
            for choice, held in self._held_logprobs.items()
        ]
        return reasoning + logprobs

    def whole_choice(self, choice: int, update: Update) -> Json:
        result = collect(update.events)
        return {
            "index": choice,
            "message": {
                "role": "assistant",
                "content": result.content or (None if result.tool_calls else ""),
                self._reasoning_field: result.reasoning or None,
                "tool_calls": whole_calls(result),
            },
            "logprobs": {"content": update.logprobs} if self._wants_logprobs else None,
            "finish_reason": result.finish_reason,
        } | extras_of(update)

    def _with_logprobs(self, chunk: Json) -> Json:
        if held := self._held_logprobs.pop(chunk["index"], None):
            chunk["logprobs"] = {"content": held}
        return chunk


def _delta(choice: int, delta: Json, finish_reason: str | None = None) -> Json:
    return {"index": choice, "delta": delta, "finish_reason": finish_reason}
