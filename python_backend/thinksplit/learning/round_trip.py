"""The test of a family: what was written for a message, it must read back as that message."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder
from thinksplit.learning.markup import Markup, after_start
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
    "an integer": ("zckey", 7531),
    "a fraction": ("ratio", -1.5),
    "a boolean": ("force", False),
    "null": ("parent", None),
    "an array": ("words", ["true", "x}]"]),
    "an object": ("options", {"sizes": [1, 2]}),
}
_PLAIN = FIRST._replace(arguments={"zakey": "Zavalue", "zbkey": "Zbvalue"})
_OPTIONS = SplitOptions(tools=TOOLS)


class SampleTurn(NamedTuple):
    """A message, and the text that stands for it."""

    what: str
    prompt: str
    output: str
    reasoning: str = ""
    content: str = ""
    calls: Sequence[Call] = ()
    runs_on: bool = False
    """Whether the output may hold the start of the next turn, as a template's can."""
    look_alikes: Sequence[Call] = ()
    """Calls that are written just as this turn's is, so that either is a right reading."""


class RoundTrip:
    def __init__(self, checkpoint: Checkpoint, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._eos_ids = checkpoint.eos_ids
        self._encode = PromptEncoder(checkpoint).encode_piece
        self.end_tokens = [text for text, id in vocabulary.added.items() if id in self._eos_ids]

    def first_failure(self, family: Family, turns: Iterable[SampleTurn]) -> SampleTurn | None:
        return next(self.failures(family, turns), None)

    def failures(self, family: Family, turns: Iterable[SampleTurn]) -> Iterator[SampleTurn]:
        compiled = CompiledFamily(family, self._vocabulary, self._eos_ids)
        return (turn for turn in turns if not self._reads_back(compiled, turn))

    def _reads_back(self, compiled: CompiledFamily, turn: SampleTurn) -> bool:
        family, output = compiled.family, _up_to(turn.output, self.end_tokens)
        # A model whose first call ends its turn never writes a second.
        written = [call for call in turn.calls if call.name in output] or turn.calls
        next_turns = family.other_headers if turn.runs_on and not family.messages else ()
        output = _up_to(output, (*family.turn_ends, *next_turns))
        stream = Stream(compiled, self._encode(turn.prompt), _OPTIONS)
        result = collect([*stream.feed(self._encode(output)), *stream.finish("stop")])
        try:
            calls = [(call.name, json.loads(call.arguments)) for call in result.tool_calls]
        except ValueError:
            return False
        readings = [written, *([call] for call in turn.look_alikes)]
        are_calls_right = any(calls == [call[:2] for call in reading] for reading in readings)
        texts = result.reasoning.strip(), result.content.strip()
        return are_calls_right and texts == (turn.reasoning, turn.content)


def _up_to(output: str, ends: Iterable[str]) -> str:
    """As far as an engine would generate it."""
    for end in ends:
        output = output.partition(end.strip())[0]
    return output


def template_turns(probes: Probes, markup: Markup, prompt: str) -> list[SampleTurn]:
    """As much of the test as the template can write. `prompt` is the one for an answer."""
    # Nemotron Nano 2 takes a last answer for a prefill, so only an earlier one has the usual start.
    lead, has_answer, _ = probes.earlier_answer().partition(ANSWER)
    answer = lead + has_answer + probes.after_answer

    def written(what: str, reasoning: str, content: str, *calls: Call) -> SampleTurn | None:
        text = probes.turn(reasoning, content, calls) if reasoning or calls else answer
        values = (str([*call.arguments.values(), call.name][0]) for call in calls)
        places = [text.find(word) for word in (reasoning, content, *values) if word]
        if min(places) < 0 or places != sorted(places):
            return None
        # A template that writes no reasoning also leaves out the opener that it prompts with.
        start = markup.shared_start(prompt, text[: places[0]])
        output = after_start(text, start)
        is_opened = reasoning and output.lstrip().startswith(reasoning)
        before = prompt if is_opened else start
        return SampleTurn(what, before, output, reasoning, content, calls, runs_on=True)

    turns = [
        written("an answer", "", ANSWER),
        written("reasoning", THOUGHT, ANSWER),
        call := written("a call", "", "", _PLAIN),
    ]
    if call:
        turns += [
            written("reasoning before a call", THOUGHT, "", _PLAIN),
            written("text before a call", THOUGHT, ANSWER, _PLAIN),
            written("parallel calls", "", "", _PLAIN, SECOND),
        ]
        for what, awkward in _awkward_calls():
            if turn := written(what, "", "", awkward):
                turns.append(turn._replace(look_alikes=_look_alikes(probes, awkward)))
    return list(filter(None, turns))


def reasoning_turn(prompt: str, block: Block) -> SampleTurn:
    """What a model writes after a prompt that has opened its reasoning."""
    return SampleTurn("reasoning", prompt, THOUGHT + block.close + ANSWER, THOUGHT, ANSWER)


def own_turns(family: Family, syntax: Syntax | None) -> list[SampleTurn]:
    """Calls as the family itself writes them."""
    prompt = "".join(family.headers[:1])
    cases = [("a call", [_PLAIN]), ("parallel calls", [_PLAIN, SECOND])]
    cases += [(what, [call]) for what, call in _awkward_calls()]
    return [
        SampleTurn(what, prompt, family.write_calls(calls, syntax), calls=calls)
        for what, calls in cases
    ]


def _awkward_calls() -> Iterator[tuple[str, Call]]:
    yield "a call without arguments", FIRST._replace(arguments={})
    for what, (key, value) in _AWKWARD.items():
        yield f"an argument with {what}", FIRST._replace(arguments={"zakey": "Zavalue", key: value})


def _look_alikes(probes: Probes, call: Call) -> list[Call]:
    """A template may leave a value out, trim it or quote it. No family could undo that."""
    if not call.arguments:
        return []
    *kept, (key, value) = call.arguments.items()
    twins = [dict(kept), dict(kept) | {key: str(value).strip()}]
    calls = (call._replace(arguments=arguments) for arguments in twins)
    text = probes.turn(calls=[call])
    return [twin for twin in calls if probes.turn(calls=[twin]) == text]
