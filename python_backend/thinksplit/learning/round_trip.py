"""The test of a family: what was written for a message, it must read back as that message."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder
from thinksplit.learning.markup import Markup
from thinksplit.learning.probes import ANSWER, FIRST, SECOND, THOUGHT, TOOLS, Probes
from thinksplit.split.compiled_family import CompiledFamily
from thinksplit.split.events import collect
from thinksplit.split.family import Block, Family
from thinksplit.split.options import SplitOptions
from thinksplit.split.stream import Stream
from thinksplit.split.syntax import Call, Syntax
from thinksplit.split.vocabulary import Vocabulary

_AWKWARD: dict[str, tuple[str, Any]] = {
    "quotes": ("zbkey", 'say "hi", it\'s {a: [1]}, x=(2)'),
    "backslashes": ("zbkey", "C:\\dir\\sub"),
    "whitespace": ("zbkey", "\n  two\n\n\tlines \n"),
    "markup": ("zbkey", "<b>1 < 2 && é 日本語</b> ``` x"),
    "digits as a string": ("zbkey", "123"),
    "an empty string": ("zbkey", ""),
    "a fraction": ("ratio", -1.5),
    "a boolean": ("force", False),
    "null": ("parent", None),
    "an array": ("words", ["true", "x}]"]),
    "an object": ("options", {"sizes": [1, 2]}),
}
_OPTIONS = SplitOptions(tools=TOOLS)


class Turn(NamedTuple):
    """A message, and the text that stands for it."""

    what: str
    prompt: str
    output: str
    reasoning: str = ""
    content: str = ""
    calls: Sequence[Call] = ()
    is_awkward: bool = False


class RoundTrip:
    def __init__(self, checkpoint: Checkpoint, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._eos_ids = checkpoint.eos_ids
        self._encode = PromptEncoder(checkpoint).encode_piece
        self.end_tokens = [text for text, id in vocabulary.added.items() if id in self._eos_ids]

    def first_failure(self, family: Family, turns: Iterable[Turn]) -> Turn | None:
        compiled = CompiledFamily(family, self._vocabulary, self._eos_ids)
        return next((turn for turn in turns if not self._reads_back(compiled, turn)), None)

    def _reads_back(self, compiled: CompiledFamily, turn: Turn) -> bool:
        output, family = turn.output, compiled.family
        next_turns = () if family.messages else family.other_headers
        for end in (*self.end_tokens, *family.turn_ends, *next_turns):
            output = output.partition(end.strip())[0]  # The engine would stop there.
        stream = Stream(compiled, self._encode(turn.prompt), _OPTIONS)
        result = collect([*stream.feed(self._encode(output)), *stream.finish("stop")])
        try:
            calls = [(call.name, json.loads(call.arguments)) for call in result.tool_calls]
        except ValueError:
            return False
        expected = turn.reasoning, turn.content, [call[:2] for call in turn.calls]
        return (result.reasoning.strip(), result.content.strip(), calls) == expected


def template_turns(probes: Probes, markup: Markup, prompt: str) -> list[Turn]:
    """As much of the test as the template can write. `prompt` is the one for an answer."""
    # Nemotron Nano 2 takes a last answer for a prefill, so only an earlier one has the usual start.
    lead, has_answer, _ = probes.earlier_answer().partition(ANSWER)
    answer = lead + has_answer + probes.turn(content=ANSWER).partition(ANSWER)[2]

    def written(what: str, reasoning: str = "", content: str = "", *calls: Call) -> Turn | None:
        text = probes.turn(reasoning, content, calls) if reasoning or calls else answer
        values = (str([*call.arguments.values(), call.name][0]) for call in calls)
        places = [text.find(word) for word in (reasoning, content, *values) if word]
        if min(places) < 0 or places != sorted(places):
            return None
        # A template that writes no reasoning also leaves out the opener that it prompts with.
        start = markup.shared_start(prompt, text[: places[0]])
        is_opened = reasoning and not text[len(start) : places[0]].strip()
        output = text[len(start) :]
        return Turn(what, prompt if is_opened else start, output, reasoning, content, calls)

    turns = [
        written("an answer", "", ANSWER),
        written("reasoning", THOUGHT, ANSWER),
        call := written("a call", "", "", FIRST),
    ]
    if call:
        turns += [
            written("reasoning before a call", THOUGHT, "", FIRST),
            written("text before a call", THOUGHT, ANSWER, FIRST),
            written("parallel calls", "", "", FIRST, SECOND),
        ]
        for what, awkward in _awkward_calls():
            if _is_told_apart(probes, awkward) and (turn := written(what, "", "", awkward)):
                turns.append(turn._replace(is_awkward=True))
    return list(filter(None, turns))


def reasoning_turn(prompt: str, block: Block) -> Turn:
    """What a model writes after a prompt that has opened its reasoning."""
    return Turn("reasoning", prompt, THOUGHT + block.close + ANSWER, THOUGHT, ANSWER)


def own_turns(family: Family, syntax: Syntax | None) -> list[Turn]:
    """Calls as the family itself writes them."""
    prompt = "".join(family.headers[:1])
    cases = [("a call", [FIRST]), ("parallel calls", [FIRST, SECOND])]
    cases += [(what, [call]) for what, call in _awkward_calls()]
    return [
        Turn(what, prompt, family.write_calls(calls, syntax), calls=calls) for what, calls in cases
    ]


def _awkward_calls() -> Iterator[tuple[str, Call]]:
    yield "a call without arguments", FIRST._replace(arguments={})
    for what, (key, value) in _AWKWARD.items():
        yield f"an argument with {what}", FIRST._replace(arguments={"zakey": "Zavalue", key: value})


def _is_told_apart(probes: Probes, call: Call) -> bool:
    """No family can read a value that the template trims or leaves out."""
    if not call.arguments:
        return True
    *kept, (key, value) = call.arguments.items()
    twins = [
        dict(kept),
        {**call.arguments, key: value.strip() if isinstance(value, str) else value},
    ]
    text = probes.turn(calls=[call])
    others = (twin for twin in twins if twin != call.arguments)
    return all(probes.turn(calls=[call._replace(arguments=twin)]) != text for twin in others)
