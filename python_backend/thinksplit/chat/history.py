"""OpenAI's messages, rewritten into the shape that one template expects."""

from collections.abc import Iterator, Sequence

from thinksplit.chat.calls import mistral_id, shaped_arguments, with_distinct_ids
from thinksplit.chat.format import ChatFormat
from thinksplit.chat.inline import THINK_TAGS, Parts, leading_block, rest_of_block
from thinksplit.chat.order import INSTRUCTING_ROLES
from thinksplit.chat.protection import Protection
from thinksplit.chat.sandbox import Message, Verbatim
from thinksplit.chat.tool_text import Call, plain_calls, plain_result
from thinksplit.chat.traits import TemplateTraits
from thinksplit.chat.turns import HistoryTurn, turns_of
from thinksplit.split import syntax


class History:
    """The request's strings are sealed. The markup that is added here stays unsealed."""

    def __init__(self, format: ChatFormat, traits: TemplateTraits, protection: Protection) -> None:
        self._traits = traits
        self._order = traits.order
        self._seal = protection.seal
        self._hide = protection.hide
        self._markers = format.history_markers
        self._call_id = mistral_id if format.call_ids == "mistral" else protection.seal
        self._postponed: list[Message] = []
        """Text that led up to calls, and that the template can show only after the last of them."""

    def rewrite(self, messages: Sequence[Message], *, is_prefilled: bool = False) -> list[Message]:
        """With `is_prefilled`, the caller adds the start of an answer."""
        turns = turns_of(messages)
        roles = list(self._roles(turns))
        last = {role: n for n, role in enumerate(roles) if not turns[n].calls}
        if is_prefilled:
            last["assistant"] = len(turns)
        next_roles = [*roles[1:], "assistant" if is_prefilled else None]
        rewritten = []
        for position, (turn, role) in enumerate(zip(turns, roles, strict=True)):
            if not turn.calls:
                rewritten += self._take_postponed()
            if role == "assistant":
                later_roles = {each for each, n in last.items() if n > position}
                rewritten += self._assistant(turn, next_roles[position], later_roles)
            else:
                rewritten.append(self._plain(turn.message, role))
        return rewritten + self._take_postponed()

    def reasoning_and_text(
        self, message: Message, *, is_prefill: bool = False
    ) -> tuple[str | None, str | None]:
        """An assistant message's two parts. The text is `None` if the reasoning never closed."""
        reasoning, content = message.get("reasoning_content") or None, message.get("content") or ""
        if not (self._markers or self._traits.reasoning_field):
            return reasoning, content  # For a model that does not reason, tags are just text.
        if not (parts := self._inline(content, bool(reasoning), is_prefill)):
            return reasoning, content if content or not reasoning else None
        inline, text = parts
        if reasoning and inline.strip() not in reasoning:
            return f"{reasoning}\n{inline}", text
        return reasoning or inline, text

    def _take_postponed(self) -> list[Message]:
        taken, self._postponed = self._postponed, []
        return taken

    def _inline(self, content: str, has_reasoning: bool, is_prefill: bool) -> Parts | None:
        own = self._markers or THINK_TAGS
        for markers in (own, THINK_TAGS):
            if parts := leading_block(content, markers, is_prefill=is_prefill):
                return parts
        if has_reasoning or not (is_prefill or self._traits.opens_reasoning):
            return None
        return rest_of_block(content, own, is_prefill=is_prefill)

    def _roles(self, turns: list[HistoryTurn]) -> Iterator[str]:
        """A message that the template cannot show in its place becomes the user's."""
        order, has_begun = self._order, False
        for turn in turns:
            role = turn.message["role"]
            if role in INSTRUCTING_ROLES:
                is_shown = order.shows_late_system if has_begun else order.shows_system
                role = role if self._traits.knows_developer else "system"
            else:
                is_shown = role != "tool" or (has_begun and order.shows_stray_results)
                has_begun = True
            yield role if is_shown else "user"

    def _plain(self, message: Message, role: str) -> Message:
        name, content = message.get("name"), message.get("content") or ""
        if message["role"] == "tool" and role != "tool":
            return {"role": role, "content": self._seal(plain_result(name, content))}
        plain = {"role": role, "content": self._seal(content)}
        if role == "tool":
            name = name or "tool"  # Some templates fail on a result that they cannot name.
            if self._traits.encodes_results:
                plain["content"] = Verbatim(plain["content"])
        if name:
            plain["name"] = self._seal(name)
        if role == "tool" and (call_id := message.get("tool_call_id")):
            plain["tool_call_id"] = self._call_id(call_id)
        return plain

    def _assistant(
        self, turn: HistoryTurn, next_role: str | None, later_roles: set[str]
    ) -> list[Message]:
        shape = self._traits.calls
        # Reasoning that had to stand apart from its calls would be a turn with no answer.
        has_room = not turn.calls or not shape or shape.text_place == "beside"
        said = self._said(turn.message, may_inline=has_room and "user" not in later_roles)
        if not turn.calls:
            return [said]
        calls, given = with_distinct_ids(turn.calls), turn.results
        if not given and next_role == "assistant" and self._order.needs_results_before_answer:
            given = [{}] * len(calls)
        results = list(map(self._result, calls, given))
        return list(self._calling(said, list(map(self._call, calls)), results, later_roles))

    def _said(self, message: Message, may_inline: bool) -> Message:
        reasoning, text = self.reasoning_and_text(message)
        said = self._plain(message | {"content": text}, "assistant")
        # Many templates drop whatever stands before a close marker.
        markers = {marker.strip() for marker in (*(self._markers or ()), *THINK_TAGS)}
        said["content"] = self._hide(said["content"], markers)
        reasoning = self._hide(self._seal(reasoning or ""), markers)
        if reasoning and (field := self._traits.reasoning_field):
            said[field] = reasoning
        elif reasoning and may_inline and self._markers and self._traits.keeps_inline_reasoning:
            opener, closer = self._markers
            said["content"] = f"{opener}\n{reasoning}\n{closer}\n{said['content']}"
        return said

    def _result(self, call: Call, result: Message) -> Message:
        of_call = {"role": "tool", "name": call["function"]["name"], "tool_call_id": call.get("id")}
        role = "tool" if self._order.shows_results else "user"
        return self._plain(result | of_call, role)

    def _call(self, call: Call) -> Call:
        function = call["function"]
        arguments = shaped_arguments(function.get("arguments"), self._traits.calls)
        return {
            "id": self._call_id(call.get("id") or ""),
            "type": "function",
            "function": {"name": self._seal(function["name"]), "arguments": self._seal(arguments)},
        }

    def _calling(
        self, said: Message, calls: list[Call], results: list[Message], later_roles: set[str]
    ) -> Iterator[Message]:
        """One assistant message with calls, and their results, in as many messages as it takes."""
        shape = self._traits.calls
        if shape is None:
            yield self._with_written_calls(said, calls)
            yield from results
            return

        silent: Message = {"role": "assistant", "content": shape.no_text}
        field = self._traits.reasoning_field
        if not said["content"].strip():
            said = said | silent
        elif (
            shape.text_place == "reasoning" and field and not later_roles & shape.reasoning_ends_at
        ):
            joined = "\n".join(filter(None, (said.get(field), said["content"])))
            said = said | silent | {field: joined}
        elif shape.text_place != "beside" and "assistant" in self._order.joined_roles:
            self._postponed.append({"role": "assistant", "content": said["content"]})
            said = said | silent
        elif shape.text_place != "beside":
            yield said
            said = silent

        step = len(calls) if shape.keeps_several else 1
        for start in range(0, len(calls), step):
            yield (silent if start else said) | {"tool_calls": calls[start : start + step]}
            yield from results[start : start + step]

    def _with_written_calls(self, said: Message, calls: list[Call]) -> Message:
        text = said["content"]
        gap = "\n" if text and not text.endswith("\n") else ""
        if write := self._traits.write_calls:
            written = write([syntax.Call(**call["function"], id=call["id"]) for call in calls])
        else:
            written = plain_calls(calls)
        return said | {"content": text + gap + written}
