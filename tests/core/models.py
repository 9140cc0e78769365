"""Splitters on real vocabularies, with ways to write and to run a generation."""

import json
import random
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests import assets
from thinksplit import Splitter, collect
from thinksplit.checkpoint import Checkpoint

FAMILY_FILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("family_files/*"))}
"""The shapes of turns and calls that no built-in family has."""


class Plain(str):
    """Text that is spelled with ordinary tokens, whatever markers it looks like."""


class Outcome(NamedTuple):
    """A result without its random ids."""

    reasoning: str
    content: str
    calls: list
    finish_reason: str
    output_tokens: int
    reasoning_tokens: int
    repairs: tuple = ()
    kept_as_text: tuple = ()

    @classmethod
    def of(cls, result):
        calls = [(call.name, call.arguments) for call in result.tool_calls]
        counts = result.output_tokens, result.reasoning_tokens
        notes = result.repairs, result.kept_as_text
        return cls(result.reasoning, result.content, calls, result.finish_reason, *counts, *notes)

    @property
    def parts(self):
        """Reasoning, content and calls, with the arguments parsed where they are whole."""
        return self.reasoning, self.content, [(name, _parsed(text)) for name, text in self.calls]


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


class Model:
    def __init__(self, files, family=None):
        checkpoint = files if isinstance(files, Checkpoint) else _checkpoint(files)
        self.tokenizer = checkpoint.tokenizer
        self.splitter = Splitter(checkpoint, family)
        self.family = self.splitter.family
        self.header = self.family.headers[0]
        added = self.tokenizer.get_added_tokens_decoder()
        ordinary = (id for id in range(self.tokenizer.get_vocab_size()) if id not in added)
        pieces = ((self.splitter.token_bytes(id), id) for id in ordinary)
        self.byte_ids = {piece[0]: id for piece, id in pieces if len(piece) == 1}

    def encode(self, *pieces):
        """A string has its marker tokens recognised. `Plain` and bytes take one token a byte."""
        ids = []
        for piece in pieces:
            if isinstance(piece, Plain | bytes):
                data = piece if isinstance(piece, bytes) else piece.encode()
                ids += [self.byte_ids[byte] for byte in data]
            else:
                ids += self.tokenizer.encode(piece, add_special_tokens=False).ids
        return ids

    def run(self, prompt, groups, ended="stop", **options):
        stream = self.splitter.stream(prompt, **options)
        events = [event for group in groups for event in stream.feed(group)]
        return Outcome.of(collect(events + stream.finish(ended)))

    def split_ids(self, prompt, ids, ended="stop", **options):
        """The outcome, which must be the same whole, token by token and in random groups."""
        whole = Outcome.of(self.splitter.split(prompt, ids, ended, **options))
        tail = self.splitter.prompt_tail(prompt)
        assert self.run(tail, [[id] for id in ids], ended, **options) == whole
        for seed in range(3):
            groups = random_groups(ids, random.Random(seed))
            assert self.run(prompt, groups, ended, **options) == whole
        return whole

    def split(self, *output, tail="", ended="stop", **options):
        """Split an output that follows the assistant's header and `tail`."""
        prompt = self.encode(self.header + tail)
        return self.split_ids(prompt, self.encode(*output), ended, **options)


def random_groups(ids, rng):
    groups, start = [], 0
    while start < len(ids):
        size = rng.choice((0, 1, 1, 2, 3, 5, 9, 30))
        groups.append(ids[start : start + size])
        start += size
    return groups


def tool(name, /, **properties):
    """Each property is a schema, or just the name of a type."""
    schemas = {
        key: {"type": value} if isinstance(value, str) else value
        for key, value in properties.items()
    }
    parameters = {"type": "object", "properties": schemas}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


_checkpoint = cache(Checkpoint.open)


@cache
def model(family, vocabulary=None):
    """By default on a vocabulary that has the family's marker tokens."""
    if family not in FAMILY_FILES:
        folder = assets.vocabulary(vocabulary) if vocabulary else assets.family_folder(family)
        return Model(folder, family)
    tokens = sorted(set(re.findall(r"<\|[^<>]+\|>", FAMILY_FILES[family].read_text())))
    folder = (
        assets.vocabulary(vocabulary) if vocabulary else assets.with_markers("smollm2", [], tokens)
    )
    return Model(folder, FAMILY_FILES[family])
