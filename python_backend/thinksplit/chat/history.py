"""OpenAI's messages, rewritten into the shape that one template expects."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from thinksplit.chat.calls import match_results, mistral_id, shaped_arguments
from thinksplit.chat.format import ChatFormat
from thinksplit.chat.sandbox import Message
from thinksplit.chat.tool_text import Call
from thinksplit.chat.traits import TemplateTraits
from thinksplit.errors import RequestError

_INSTRUCTING_ROLES = ("system", "developer")
_THINK_TAGS = ("<think>", "</think>")


class History:
    """`seal` protects the request's strings. The markup that is added here stays unsealed."""

    def __init__(
        self, format: ChatFormat, traits: TemplateTraits, seal: Callable[[Any], Any]
    ) -> None:
        self._traits = traits
        self._seal = seal
        self._markers = format.history_markers
        self._call_id = mistral_id if format.call_ids == "mistral" else seal

    def rewrite(self, messages: Sequence[Message]) -> list[Message]:
        last_question = max((n for n, m in enumerate(messages) if m["role"] == "user"), default=-1)
        rewritten = []
        for position, message, results in _with_results(messages):
            if message["role"] == "assistant":
                rewritten += self._assistant(message, results, position > last_question)
            else:
                rewritten.append(self._plain(message))
        return rewritten if self._traits.keeps_later_system else _one_system_message(rewritten)

    def reasoning_and_text(self, message: Message) -> tuple[str | None, str | None]:
        """An assistant message's two parts. The text is `None` if the reasoning never closed."""
        reasoning, content = message.get("reasoning_content") or None, message.get("content") or ""
        if not (self._markers or self._traits.reasoning_field):
            return reasoning, content  # For a model that does not reason, tags are just text.
        for opener, closer in (self._markers or _THINK_TAGS, _THINK_TAGS):
            before, closed, after = content.partition(closer.strip())
            is_opened = before.lstrip().startswith(opener.strip())
            # Raw output has no opener where the prompt wrote it.
            if is_opened or (closed and not reasoning and opener.strip() not in before):
                inline = before.partition(opener.strip())[2] if is_opened else before
                if not closed:
                    return reasoning or inline.lstrip("\n"), None
                return reasoning or inline.strip("\n"), after.lstrip("\n")
        return reasoning, content if content or not reasoning else None

    def _plain(self, message: Message, tool_name: str | None = None) -> Message:
        role = message["role"]
        if role == "developer" and not self._traits.knows_developer:
            role = "system"
        if role in self._traits.lost_roles:
            raise RequestError(f"messages: this model's chat template cannot show {role} messages")
        plain = {"role": role, "content": self._seal(message.get("content") or "")}
        if name := tool_name or message.get("name"):
            plain["name"] = self._seal(name)
        if call_id := message.get("tool_call_id"):
            plain["tool_call_id"] = self._call_id(call_id)
        return plain

    def _assistant(
        self, message: Message, results: list[Message], is_current_turn: bool
    ) -> list[Message]:
        reasoning, text = self.reasoning_and_text(message)
        said = self._plain(message | {"content": text})
        if reasoning and (field := self._traits.reasoning_field):
            said[field] = self._seal(reasoning)
        elif (
            reasoning and is_current_turn and self._markers and self._traits.keeps_inline_reasoning
        ):
            opener, closer = self._markers
            said["content"] = f"{opener}\n{self._seal(reasoning)}\n{closer}\n{said['content']}"

        calls = message.get("tool_calls") or []
        matched, unmatched = match_results(calls, results)
        answers = [
            [self._plain(result, call["function"]["name"])] if result else []
            for call, result in zip(calls, matched, strict=True)
        ]
        rounds = self._calling(said, list(map(self._call, calls)), answers) if calls else [said]
        return [*rounds, *map(self._plain, unmatched)]

    def _call(self, call: Call) -> Call:
        function = call["function"]
        arguments = shaped_arguments(function.get("arguments"), self._traits.calls)
        return {
            "id": self._call_id(call.get("id") or ""),
            "type": "function",
            "function": {"name": self._seal(function["name"]), "arguments": self._seal(arguments)},
        }

    def _calling(
        self, said: Message, calls: list[Call], answers: list[list[Message]]
    ) -> Iterator[Message]:
        """One assistant message with calls, and their results, in as many messages as it takes."""
        shape = self._traits.calls
        if shape is None:
            yield self._with_written_calls(said, calls)
            yield from (result for answer in answers for result in answer)
            return

        silent: Message = {"role": "assistant", "content": shape.no_text}
        field = self._traits.reasoning_field
        if not said["content"].strip():
            said = said | silent
        elif shape.text_place == "apart":
            yield said
            said = silent
        elif shape.text_place == "reasoning" and field:
            joined = "\n".join(filter(None, (said.get(field), said["content"])))
            said = said | silent | {field: joined}

        step = len(calls) if shape.keeps_several else 1
        for start in range(0, len(calls), step):
            yield (silent if start else said) | {"tool_calls": calls[start : start + step]}
            yield from (result for answer in answers[start : start + step] for result in answer)

    def _with_written_calls(self, said: Message, calls: list[Call]) -> Message:
        if not self._traits.write_calls:
            raise RequestError("messages: this model's chat template cannot show tool_calls")
        text = said["content"]
        gap = "\n" if text and not text.endswith("\n") else ""
        return said | {"content": text + gap + self._traits.write_calls(calls)}


def _with_results(messages: Sequence[Message]) -> list[tuple[int, Message, list[Message]]]:
    """Each message with its position, and an assistant's with the tool messages that follow."""
    groups: list[tuple[int, Message, list[Message]]] = []
    for position, message in enumerate(messages):
        if message["role"] == "tool" and groups and groups[-1][1]["role"] == "assistant":
            groups[-1][2].append(message)
        else:
            groups.append((position, message, []))
    return groups


def _one_system_message(messages: list[Message]) -> list[Message]:
    """For templates that refuse or drop instructions anywhere but at the start."""
    instructions = [message for message in messages if message["role"] in _INSTRUCTING_ROLES]
    if not instructions:
        return messages
    joined = "\n\n".join(message["content"] for message in instructions)
    others = (message for message in messages if message["role"] not in _INSTRUCTING_ROLES)
    return [instructions[0] | {"content": joined}, *others]
