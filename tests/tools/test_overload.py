"""The overload command: each of its verdicts can fail, and its faults reach a real server."""

from collections import Counter

import pytest

from scripts.overload.arrival_verdicts import Arrival, ArrivalRun, judge_arrival
from scripts.overload.fault_verdicts import Trial, judge_trials
from scripts.overload.faults import faults
from scripts.overload.flood_verdicts import FloodRun, judge_flood
from scripts.overload.generator import Load
from scripts.overload.live_streams import STREAMS, Stream
from scripts.overload.probes import Probe
from scripts.overload.stage import Options
from scripts.overload.tally import Tally

FLOOD = FloodRun(
    choices=1,
    steps={8: Load(100, 100, None, Tally())},
    load=Load(1000, 70, None, Tally()),
    most_connections=10,
    starts_at=1,
    ends_at=61,
    streams=[Stream([0, 62], True)] * STREAMS,
    health=[Probe(1, 0.1)],
    idle_median=0.1,
    recovery=[Probe(61, 5), Probe(62, 0.1)],
)


def missed(checks):
    return {each.name for each in checks if not each.is_met}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"load": Load(900, 70, None, Tally())}, "rate offered"),
        ({"load": Load(1000, 69, None, Tally())}, "rate served"),
        ({"load": Load(1000, 70, None, Tally(wrong=Counter(["a 500"])))}, "responses"),
        ({"load": Load(1000, 70, None, Tally(broken=Counter(["lost"])))}, "broken connections"),
        ({"streams": [*FLOOD.streams[1:], Stream([0, 62], False)]}, "streams live throughout"),
        ({"health": [Probe(1, 0.1, "with status 503")]}, "/health/ready"),
        ({"recovery": [Probe(62, 0.1), Probe(63, 1), Probe(64, 0.1)]}, "each request served"),
    ],
)
def test_a_flood_that_misses_one_target_fails_that_one(change, name):
    (found,) = missed(judge_flood(FLOOD._replace(**change))) - missed(judge_flood(FLOOD))
    assert found.startswith(name)


@pytest.mark.parametrize(("gap", "misses"), [(2, set()), (4, {"p95 gap between chunks"})])
def test_gaps_beside_the_conversations_are_held_against_those_alone(gap, misses):
    streams = [Stream([*range(20), *range(20, 80, gap)], False)] * STREAMS
    arrival = Arrival(20, 60, [Probe(20, 1)] * 24, [117_000] * 24)
    assert missed(judge_arrival(ArrivalRun((1, 19), arrival, streams, {}))) == misses


@pytest.mark.parametrize(
    ("change", "is_met"),
    [
        ({}, True),
        ({"outcomes": Counter(failed=2)}, False),
        ({"outcomes": Counter(failed=2), "turned_unready": True}, True),
        ({"outcomes": Counter(hung=1), "turned_unready": True}, False),
        ({"outcomes": Counter(wrong=1)}, False),
        ({"has_struck": False}, False),
        ({"was_logged": False}, False),
    ],
)
def test_what_a_fault_may_do(change, is_met):
    trial = Trial("a site", True, Counter(failed=1), False, True)._replace(**change)
    reached, tried, *_ = judge_trials(["a site"], [trial])
    assert tried.is_met == is_met and not reached.is_met


def test_a_fault_in_a_step_fails_one_request_of_a_real_server():
    """It also shows that every watched function still exists."""
    before, _, tried = faults(Options(1, 1, [], site="StreamState.feed"))
    assert before.is_met and (tried.result, tried.is_met) == ("1 failed one request", True)
