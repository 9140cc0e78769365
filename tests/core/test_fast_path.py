"""The fast path changes nothing but the speed: each token has the same effect without it."""

import pytest

from tests.core.fuzzing import SUBJECTS, Generation, trace
from thinksplit.split.scanner import Scanner
from thinksplit.split.sinks import FastPath

GENERATIONS = 100
"""For each subject."""


def traces(first, *, fast):
    """The traces of one subject's generations by their numbers, and how often the parser ran."""
    numbers = range(first, GENERATIONS * len(SUBJECTS), len(SUBJECTS))
    write, writes = Scanner.write, []

    def counted_write(scanner, text):
        writes.append(text)
        write(scanner, text)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Scanner, "write", counted_write)
        return {number: trace(Generation(number), fast) for number in numbers}, len(writes)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(len(SUBJECTS)), ids=[str(each) for each in SUBJECTS])
def test_the_fast_path_changes_no_event_and_no_count(first):
    fast, fast_writes = traces(first, fast=True)
    slow, slow_writes = traces(first, fast=False)
    assert fast_writes < slow_writes, "the fast path was never taken"
    for number in slow:
        assert fast[number] == slow[number], f"generation {number}"


@pytest.mark.parametrize(
    "faulty_unless",
    [
        lambda path, triggers: path,
        lambda path, triggers: FastPath(path.make, path.triggers | triggers),
    ],
    ids=["forgets its triggers", "holds no whitespace"],
)
def test_the_comparison_notices_a_faulty_fast_path(monkeypatch, faulty_unless):
    monkeypatch.setattr(FastPath, "unless", faulty_unless)
    first = SUBJECTS.index(("qwen3", "smollm2"))
    assert traces(first, fast=True)[0] != traces(first, fast=False)[0]
