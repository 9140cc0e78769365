"""Random generations, well-formed and damaged, and what must hold for each of them.

`scripts/fuzz.py` runs as many as wanted. A generation follows from its number alone.
"""

import random
import re
from functools import cache
from unittest.mock import patch

import msgspec

from tests.core.models import FAMILY_FILES, Outcome, model, random_groups, tool
from tests.core.writing import write_turn
from thinksplit import CallStart, collect
from thinksplit.split.scanner import Scanner
from thinksplit.split.syntax import ElementSyntax, JsonSyntax

SUBJECTS = [
    *((name, None) for name in ("qwen3", "qwen3_5", "nanbeige", "gpt_oss", "gemma4", "lfm2")),
    *((name, None) for name in ("llama3", "deepseek_r1", "deepseek_v4", "glm", "mistral")),
    # On a vocabulary without their tokens, all markers are matched on text.
    *((name, "smollm2") for name in ("qwen3", "gpt_oss", "gemma4", "deepseek_v3_1", "mistral")),
    ("qwen3_5", "llama2"),
    *((name, None) for name in ("kimi_k2", "minimax_m2")),
    *((name, None) for name in FAMILY_FILES),
    *((name, "smollm2") for name in ("apertus", "minimax_m3", "id_first", "bare_recipients")),
]
TOOLS = [
    tool("save", text="string", count="integer", flag="boolean", items="array", meta="object"),
    tool("ring"),
]
_AWKWARD = [*"\"'\\{}[](),:=<>\n\t ", "\n\n", "é", "🦀", "漢字", "\\n", "</", "```", "null", "7"]
_SCRAPS = [*_AWKWARD, "save", "ring", '"name"', '"arguments"', "to=", "analysis", "True", "\\u00"]
_SCRAPS += ["`", "\n```\n", "\n~~~", "text", "count", ', "text": ', ", count=", "functions.", "</p"]
_PHRASE = re.compile(r"q(\d+)a q\1b")


class Generation:
    def __init__(self, number: int) -> None:
        self.rng = rng = random.Random(number)
        self.subject = model(*SUBJECTS[number % len(SUBJECTS)])
        family = self.subject.family
        self._phrases = 0
        self.syntax = rng.choice(family.calls) if family.calls else None
        calls = [self._call() for _ in range(rng.choice((0, 1, 1, 2)))]
        is_bare = calls and self.syntax and not (self.syntax.open or self.syntax.call_open)
        self.parts = (
            self._prose() if family.reasons and rng.random() < 0.6 else "",
            self._prose() if not is_bare and rng.random() < 0.6 else "",
            calls,
        )
        text = write_turn(family, *self.parts, self.syntax)
        self.prompt = self.subject.encode(self.subject.header)
        self.options = {"tools": TOOLS}
        self.ended = "stop"
        self.is_well_formed = rng.random() < 0.2
        if self.is_well_formed:
            self.ids = self.subject.encode(text)
        else:
            self._damage(text)

    def _phrase(self):
        """Two words that occur nowhere else, so that their loss or doubling shows."""
        self._phrases += 1
        return f"q{self._phrases}a q{self._phrases}b"

    def _text(self):
        return "".join(self.rng.choices(_AWKWARD, k=self.rng.randrange(4)))

    def _prose(self):
        """It leaves no code open, in which a call would be an example."""
        return self._phrase() + self._text().replace("```", "`x`") + " " + self._phrase()

    def _call(self):
        values = {
            "text": self._text() + self._phrase() + self._text(),
            "count": self.rng.randrange(-99, 99),
            "flag": self.rng.random() < 0.5,
            "items": [None, 1.5, [], self._text()],
            "meta": {"name": {"k": self._text()}},
        }
        if isinstance(self.syntax, ElementSyntax):  # It cannot say what type an untyped value has.
            values |= {"items": [None, 1.5, [True]], "meta": {"name": {"k": self._phrase()}}}
        keys = self.rng.sample(sorted(values), self.rng.randrange(3))
        return ("save", {key: values[key] for key in keys}) if keys else ("ring", {})

    def _damage(self, text):
        rng, subject = self.rng, self.subject
        markers = _markers(subject)
        if subject.family.reasoning and rng.random() < 0.3:
            text = text.replace(subject.family.reasoning.close, "\n")
        ids = subject.encode(text) if rng.random() < 0.85 else []
        for _ in range(rng.randrange(5 if ids else 25)):
            at = rng.randint(0, len(ids))
            match rng.randrange(9):
                case 0 | 1 | 2:
                    ids[at:at] = _encoded(subject, rng.choice(markers))
                case 3 | 4:
                    ids[at:at] = _encoded(subject, rng.choice(_SCRAPS))
                case 5:
                    ids[at:at] = _encoded(subject, f" {self._phrase()} ")
                case 6:
                    ids[at:at] = subject.encode(rng.randbytes(3).translate(_high_bytes(subject)))
                case 7:
                    ids.insert(at, rng.choice((-1, 2**40, 999_999, *subject.splitter.end_ids)))
                case 8:
                    del ids[at : at + rng.randrange(1, 4)]
        if rng.random() < 0.4:
            del ids[rng.randint(0, len(ids)) :]
        prefilled = rng.randint(0, len(ids)) if rng.random() < 0.15 else 0
        self.prompt += ids[:prefilled]
        self.ids, self.is_prefilled = ids[prefilled:], bool(prefilled)
        self.ended = rng.choice(("stop", "length"))
        choices = {
            "tool_choice": ["none"],
            "parallel_tool_calls": [False],
            "stop": [["\n"], ["b q", "a "], ["2b", "🦀"], ["<"], [" q3a q3b", "}"]],
            "reasoning_format": ["inline", "inline", "hidden", "raw"],
            "unclosed_reasoning": ["content"],
            "start_state": ["reasoning", "content"],
        }
        for name, values in choices.items():
            if rng.random() < 0.15:
                self.options[name] = rng.choice(values)


@cache
def _markers(subject):
    return [text for _, text in subject.family.markers()]


@cache
def _encoded(subject, text):
    return subject.encode(text)


@cache
def _high_bytes(subject):
    """A table that makes bytes of the upper half, of those that the vocabulary has tokens for."""
    known = [byte for byte in range(0x80, 0x100) if byte in subject.byte_ids]
    return bytes(known[byte % len(known)] for byte in range(256))


def check(number: int) -> None:
    """Raises if this generation is split wrongly, or if splitting it raises."""
    case = Generation(number)
    splitter = case.subject.splitter
    whole = Outcome.of(splitter.split(case.prompt, case.ids, case.ended, **case.options))
    assert _streamed(case) == whole, "the stream differs from the whole"
    assert trace(case) == trace(case, is_fast=False), "the fast path changes the result"
    assert 0 <= whole.reasoning_tokens <= whole.output_tokens <= len(case.ids)
    texts = [whole.reasoning, whole.content, *(text for call in whole.calls for text in call)]
    returned = "\0".join(texts)
    returned.encode()  # No code of a control token has escaped.
    if case.is_well_formed:
        assert (whole.parts, whole.repairs) == (case.parts, ())
    else:
        _check_nothing_is_lost(case, whole, returned)


def trace(case, is_fast=True):
    """All that a caller sees after each token, and at the end."""
    find = Scanner.find_fast_path if is_fast else lambda scanner: None
    with patch.object(Scanner, "find_fast_path", find):
        stream = case.subject.splitter.stream(case.prompt, **case.options)
        seen = []
        for id in case.ids:
            events = _without_call_ids(stream.feed([id]))
            counts = stream.output_tokens, stream.reasoning_tokens
            seen.append((events, counts, stream.phase, stream.place, stream.stopped))
        return [*seen, _without_call_ids(stream.finish(case.ended))]


def _without_call_ids(events):
    return [
        msgspec.structs.replace(event, id="") if isinstance(event, CallStart) else event
        for event in events
    ]


def _streamed(case):
    singly = case.rng.random() < 0.6
    groups = [[id] for id in case.ids] if singly else random_groups(case.ids, case.rng)
    splitter = case.subject.splitter
    stream = splitter.stream(splitter.prompt_tail(case.prompt), **case.options)
    events, counts = [], [0]
    for group in groups:
        events += stream.feed(group)
        counts.append(stream.reasoning_tokens)
    events += stream.finish(case.ended)
    counts.append(events[-1].reasoning_tokens)
    assert counts == sorted(counts), "the reasoning count went down"
    assert all(getattr(event, "text", True) for event in events), "an event is empty"
    return Outcome.of(collect(events))


def _check_nothing_is_lost(case, whole, returned):
    options, splitter = case.options, case.subject.splitter
    if {"stop", "parallel_tool_calls"} & set(options) or "hidden" in options.values():
        return
    text = _text(splitter, case.ids)
    for phrase in _PHRASE.finditer(f"{whole.reasoning}\0{whole.content}"):
        assert phrase[0] in text or phrase[0] not in _text(splitter, case.prompt), "from the prompt"
    # A call object's members other than its name and arguments are dropped by design.
    may_drop = any(isinstance(each, JsonSyntax) for each in case.subject.family.calls) and (
        whole.calls or case.is_prefilled
    )
    for phrase in _PHRASE.finditer(text):
        for word in phrase[0].split():
            count = returned.count(word)
            assert count <= text.count(word) or case.is_prefilled, f"{word} is doubled"
            is_in_call = case.is_prefilled or "{" in text[: phrase.start()]
            assert count or (may_drop and is_in_call), f"{word} is lost"


def _text(splitter, ids):
    pieces = (splitter.token_bytes(id) for id in ids if id not in splitter.end_ids)
    return b"".join(pieces).decode(errors="replace")
