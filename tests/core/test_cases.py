"""The examples of the splitting rules. The cases are model-written."""

import json
from pathlib import Path

import pytest

from tests.core.models import Plain, model

FILES = [Path(__file__).parent / name for name in ("cases.jsonl", "damaged.jsonl")]
CASES = [json.loads(line) for file in FILES for line in file.read_text("utf-8").splitlines()]


def piece(spec):
    if isinstance(spec, str):
        return spec
    return Plain(spec["plain"]) if "plain" in spec else bytes.fromhex(spec["bytes"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    subject, expect = model(case["family"]), case["expect"]
    prompt = subject.encode(case["prompt"])
    output = subject.encode(*map(piece, case["output"]))
    ended = "stop" if case["ended"] == "eos" else "length"
    calls = [(call["name"], call["arguments"]) for call in expect["tool_calls"]]

    outcome = subject.split_ids(prompt, output, ended, **case["request"])
    assert outcome.parts == (expect["reasoning"], expect["content"], calls), case["why"]
    assert outcome.finish_reason == expect["finish_reason"]

    for end in subject.splitter.end_ids if ended == "stop" else ():
        with_end = subject.split_ids(prompt, [*output, end], ended, **case["request"])
        assert with_end._replace(output_tokens=0) == outcome._replace(output_tokens=0)
