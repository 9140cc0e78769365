"""Ids give the same split in any container, and what is not ids raises before text is lost."""

import array
from collections import deque

import numpy
import pytest
import torch

from tests.core.models import Outcome, model
from thinksplit import Content, SplitOptions, collect

ROWS = {
    "tuple": tuple,
    "deque": deque,
    "array": lambda ids: array.array("i", ids),
    "numpy": numpy.array,
    "numpy uint32": lambda ids: numpy.array(ids, numpy.uint32),
    "numpy batch of one": lambda ids: numpy.array([ids]),
    "numpy scalars": lambda ids: list(numpy.array(ids)),
    "torch": torch.tensor,
    "torch int32": lambda ids: torch.tensor(ids, dtype=torch.int32),
    "torch batch of one": lambda ids: torch.tensor([ids]),
    "torch scalars": lambda ids: list(torch.tensor(ids)),
    "a scalar after integers": lambda ids: [*ids[:-1], torch.tensor(ids[-1])],
}
SCALARS = [int, numpy.int64, numpy.array, torch.tensor]
NOT_IDS = {
    "text": ("Hello", "tokenize"),
    "one letter": ("a", "tokenize"),
    "empty text": ("", "tokenize"),
    "bytes": (b"Hello", "tokenize"),
    "one byte": (b"a", "tokenize"),
    "bytearray": (bytearray(b"ab"), "tokenize"),
    "numpy text": (numpy.str_("ab"), "tokenize"),
    "words": (["a", "b"], "not the str 'a'"),
    "none": (None, "None"),
    "none among ids": ([64, None], "None"),
    "float": (64.0, "float"),
    "one float": ([64.0], "not the float 64.0"),
    "a float after ids": ([64, 65, 66.0], "not the float 66.0"),
    "numpy floats": (numpy.array([64.0, 65.0]), "float"),
    "torch floats": (torch.tensor([64.0, 65.0]), "float"),
    "torch float": (torch.tensor(64.0), "float"),
    "bool": (True, "bool"),
    "one bool": ([True], "bool"),
    "a bool after ids": ([64, True], "bool"),
    "numpy mask": (numpy.array([True, False]), "bool"),
    "torch mask": (torch.tensor([[True, False]]), "bool"),
    "torch bools": ([torch.tensor(True)], "bool"),
    "nested list": ([[64, 65]], "flat"),
    "list of rows": ([torch.tensor([64]), torch.tensor([65])], "flat"),
    "numpy batch": (numpy.array([[64, 65], [66, 67]]), r"shape \[2, 2\]"),
    "torch column": (torch.tensor([[64], [65]]), r"shape \[2, 1\]"),
    "three dimensions": (torch.tensor([[[64]]]), r"shape \[1, 1, 1\]"),
    "set": ({64, 65}, "set"),
    "mapping": ({0: 64}, "dict"),
    "iterator": (iter([64]), "iterator"),
}


@pytest.fixture
def qwen():
    return model("qwen3")


@pytest.fixture
def prompt(qwen):
    return qwen.encode("word " * 100 + qwen.header + "\n<think>\n" + "So " * 30)


@pytest.fixture
def output(qwen):
    return qwen.encode("it is 🦀.\n</think>\n\nA crab 🦀 it is.<|im_end|>")


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_any_row_of_ids_splits_as_a_list_does(qwen, prompt, output, row):
    splitter = qwen.splitter
    expected = Outcome.of(splitter.split(prompt, output))
    assert expected.parts == ("it is 🦀.", "A crab 🦀 it is.", [])
    assert Outcome.of(splitter.split(row(prompt), row(output))) == expected
    assert qwen.run(row(prompt), [row([id]) for id in output]) == expected
    tail = splitter.prompt_tail(row(prompt))
    assert tail == splitter.prompt_tail(prompt)
    assert {type(id) for id in tail} == {int}


@pytest.mark.parametrize("scalar", SCALARS)
def test_a_scalar_is_one_id(qwen, prompt, output, scalar):
    assert qwen.run(prompt, map(scalar, output)) == qwen.run(prompt, [output])
    (opener,) = qwen.encode("<think>")
    assert qwen.splitter.split(scalar(opener), scalar(output[0])).reasoning == "it"
    assert qwen.splitter.token_bytes(scalar(output[0])) == b"it"


@pytest.mark.parametrize("empty", [(), numpy.array([]), torch.tensor([]), torch.tensor([[]])])
def test_an_empty_row_holds_no_ids_whatever_its_type(qwen, empty):
    assert qwen.splitter.split(empty, empty) == qwen.splitter.split([], [])


@pytest.mark.parametrize(("given", "named"), NOT_IDS.values(), ids=NOT_IDS)
def test_what_is_not_ids_raises_at_every_entry(qwen, given, named):
    splitter = qwen.splitter
    for entry in (
        splitter.stream,
        splitter.prompt_tail,
        splitter.stream([]).feed,
        lambda ids: splitter.open(ids, SplitOptions()),
        lambda ids: splitter.split(ids, []),
        lambda ids: splitter.split([], ids),
    ):
        with pytest.raises(TypeError, match=named):
            entry(given)
    with pytest.raises(TypeError, match="token id"):
        splitter.token_bytes(given)


@pytest.mark.parametrize(("given", "named"), NOT_IDS.values(), ids=NOT_IDS)
def test_a_feed_that_raises_changes_nothing(qwen, prompt, output, given, named):
    stream, events = qwen.splitter.stream(prompt), []
    for id in output:
        events += stream.feed([id])
        with pytest.raises(TypeError, match=named):
            stream.feed(given)
    assert collect(events + stream.finish("stop")) == qwen.splitter.split(prompt, output)


@pytest.mark.parametrize("row", [list, numpy.array, torch.tensor])
def test_an_id_outside_the_vocabulary_is_a_token_without_text(qwen, row):
    stream = qwen.splitter.stream(row([-1, *qwen.encode(qwen.header)]))
    assert stream.feed(row([-100, *qwen.encode("Hi"), 2**40])) == [Content("Hi")]
    assert stream.output_tokens == 3


def test_only_the_end_of_a_long_tensor_is_converted(qwen, prompt):
    class Watched(numpy.ndarray):
        def tolist(self):
            assert self.size < 300
            return super().tolist()

    long = numpy.array([prompt * 100]).view(Watched)
    assert qwen.splitter.prompt_tail(long) == qwen.splitter.prompt_tail(prompt)
