"""What the replay engine plays for each question, and what a client must then receive.

The texts are model-written, in SmolLM3's format. What to expect is worked out from their parts and
the tokenizer alone, never with the splitter under test.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from tokenizers import Tokenizer

from load_tests.reply import Call, Reply
from load_tests.traffic import SHARES, TOOL, VARIANTS, Ask, Json, Kind, question

MODEL = "HuggingFaceTB/SmolLM3-3B"
"""Only its tokenizer and chat template are fetched."""

_OPEN, _CLOSE, _END = "<think>\n", "\n</think>\n", "<|im_end|>"
_THINKING_IS_OFF = f"{_END}\n<|im_start|>assistant\n{_OPEN}{_CLOSE}"


@dataclass(frozen=True)
class _Turn:
    thought: str
    answer: str = ""
    calls: tuple[Call, ...] = ()

    @cached_property
    def text(self) -> str:
        block = f"{_OPEN}{self.thought}{_CLOSE}" if self.thought else ""
        calls = "\n".join(
            f'<tool_call>\n{{"name": "{call.name}", "arguments": {call.arguments}}}\n</tool_call>'
            for call in self.calls
        )
        return block + self.answer + calls


def _turn(kind: Kind, variant: int) -> _Turn:
    label = f"{kind} {variant}"
    thought = f"This is {label}. " + "Is 3 < 4? Прилив, 潮汐 and 🦀 agree. " * (1 + variant % 3)
    thought += "Finally, answer."
    answer = f"For {label}: the café's <b>tide</b> is 高い 🌊. Finally, cast off."
    if kind == "no thinking":
        return _Turn("", answer)
    if kind == "abandoned":
        return _Turn(" ".join(map(str, range(variant, 2000))), answer)
    if kind == "tools":
        ports = ("Oban", "Tórshavn </tool_call>")[: 1 + variant % 2]
        arguments = (json.dumps({"port": p, "days": variant}, ensure_ascii=False) for p in ports)
        return _Turn(thought, calls=tuple(Call(TOOL["name"], each) for each in arguments))
    return _Turn(thought, answer)


class Script:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._turns = {key: _turn(*key) for key in product(SHARES, range(VARIANTS))}
        self._ids = {key: self._encode(turn.text + _END) for key, turn in self._turns.items()}
        (self._close_id,) = self._encode("</think>")

    def recordings(self) -> list[Json]:
        # A request for no thinking finds its line only if the template did switch it off.
        return [
            {
                "match": question(kind, variant) + _THINKING_IS_OFF * (kind == "no thinking"),
                "token_ids": token_ids,
            }
            for (kind, variant), token_ids in self._ids.items()
        ]

    def expected(self, ask: Ask, is_raw: bool) -> Reply:
        turn, all_ids = self._turns[ask.kind, ask.variant], self._ids[ask.kind, ask.variant]
        ids = all_ids[: ask.max_tokens]
        text = self._decode(ids).removesuffix(_END)
        reply = Reply(is_raw, content=text, output_tokens=len(ids), reasoning_tokens=0)
        reply.finish = "stop" if ids == all_ids else "length"
        if turn.thought and not is_raw:
            block, _, after = text.partition("</think>")
            reply.reasoning = block.removeprefix("<think>").strip("\n")
            reply.content = after.lstrip("\n")
            reply.reasoning_tokens = min(len(ids), all_ids.index(self._close_id) + 1)
        if turn.calls:
            reply.content, reply.calls, reply.finish = "", list(turn.calls), "tool_calls"
        for stop in ask.stop:
            end = len(text) - len(reply.content) + reply.content.index(stop) + len(stop)
            reply.content = reply.content.partition(stop)[0]
            reply.output_tokens = len(self._encode(text[:end]))
        return reply

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _decode(self, ids: list[int]) -> str:
        """Without a character that the end cuts in two."""
        return str(self._tokenizer.decode(ids, skip_special_tokens=False)).rstrip("\ufffd")
