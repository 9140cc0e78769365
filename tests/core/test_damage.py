"""One damaged piece of framing never makes a call that runs with other arguments."""

from collections import Counter

import pytest

from tests.core.damage import GRAMMARS, Case

CASES = 600
"""For each grammar."""


@pytest.mark.slow
@pytest.mark.parametrize("grammar", GRAMMARS)
def test_a_damaged_call_is_recovered_or_refused(grammar):
    verdicts = Counter()
    for number in range(CASES):
        case = Case(grammar, number)
        verdict = case.verdict()
        assert verdict != "wrong" or case.is_well_formed_all_the_same, f"{number}: {case.text}"
        if case.may_be_recovered:
            verdicts[verdict] += 1
    assert verdicts["recovered"] / verdicts.total() >= 0.95


def test_the_verdict_notices_other_arguments_and_a_lost_call():
    case = next(case for n in range(99) if (case := Case("json", n)).verdict() == "recovered")
    [(name, arguments), *_] = calls = case.calls
    for case.calls in ([(name, arguments | {"other": 1})], [*calls, (name, arguments)]):
        assert case.verdict() == "wrong"
