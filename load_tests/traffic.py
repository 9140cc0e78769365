"""The traffic mix: what is asked, and how often."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]
Kind = Literal["thinking", "no thinking", "cut off", "tools", "stop", "long prompt", "abandoned"]

SHARES: dict[Kind, int] = {
    "thinking": 6,
    "no thinking": 3,
    "cut off": 3,
    "tools": 3,
    "stop": 2,
    "long prompt": 1,
    "abandoned": 2,
}
VARIANTS = 8
"""Of each kind, with replies of their own, so that text in a neighbour's stream is noticed."""
STOP = "Finally"
LONG_PROMPT_WORDS = 3000

TOOL: Json = {
    "name": "tide_times",
    "description": "High tides at a port",
    "parameters": {
        "type": "object",
        "properties": {"port": {"type": "string"}, "days": {"type": "integer"}},
        "required": ["port"],
    },
}

_QUESTIONS: dict[Kind, str] = {
    "thinking": "What is 19 times 4{variant}?",
    "no thinking": "Describe harbour number {variant} in two sentences.",
    "cut off": "Is 9{variant}1 a prime number?",
    "tools": "When are the high tides at Oban in the next 1{variant} days?",
    "stop": f"Give steps to moor at berth {{variant}}. Begin the last with '{STOP}'.",
    "long prompt": "Sum up the log above for watch {variant}.",
    "abandoned": "Count from {variant} to 5000 without leaving out a number.",
}
_LOG_LINE = "The wind backed west and the tide rose two feet. "
_MAX_TOKENS = 512
_ABANDONED_MAX_TOKENS = 4000
_LONGEST_CUT = 90


@dataclass(frozen=True)
class Ask:
    kind: Kind
    variant: int
    stream: bool
    max_tokens: int
    preamble: str = ""
    leave_after: int | None = None
    """The chunks that a client reads before it leaves. Of a whole answer it awaits none."""

    @property
    def prompt(self) -> str:
        return self.preamble + question(self.kind, self.variant)

    @property
    def thinking(self) -> bool:
        return self.kind != "no thinking"

    @property
    def tools(self) -> list[Json]:
        return [{"type": "function", "function": TOOL}] if self.kind == "tools" else []

    @property
    def stop(self) -> list[str]:
        return [STOP] if self.kind == "stop" else []


def question(kind: Kind, variant: int) -> str:
    return _QUESTIONS[kind].format(variant=variant)


def asks(
    rng: random.Random,
    kinds: Sequence[Kind] = tuple(SHARES),
    long_prompt_words: int = LONG_PROMPT_WORDS,
) -> Iterator[Ask]:
    """Endless. The kinds are dealt from a shuffled deck, so even a short run has its shares."""
    deck = [kind for kind in kinds for _ in range(SHARES[kind])]
    log = _LOG_LINE * (long_prompt_words // len(_LOG_LINE.split()))
    limits: dict[Kind, int] = {"abandoned": _ABANDONED_MAX_TOKENS}
    while True:
        rng.shuffle(deck)
        for kind in deck:
            limits["cut off"] = rng.randint(1, _LONGEST_CUT)
            yield Ask(
                kind,
                variant=rng.randrange(VARIANTS),
                stream=rng.random() < 0.75,
                max_tokens=limits.get(kind, _MAX_TOKENS),
                # The number keeps a long prompt out of the engine's prefix cache.
                preamble=f"Log {rng.getrandbits(32)}. {log}\n" if kind == "long prompt" else "",
                leave_after=rng.randint(1, 5) if kind == "abandoned" else None,
            )
