"""Holds what the injected faults did against their targets."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scripts.overload.checks import Check, counted
from scripts.overload.fault_traffic import PATIENCE_SECONDS, Outcome
from scripts.overload.injection import LOOPS, METRICS, SENDS, site_prefix


class Trial(NamedTuple):
    site: str
    has_struck: bool
    outcomes: Counter[Outcome]
    turned_unready: bool
    was_logged: bool

    @property
    def fault(self) -> str | None:
        """How it missed the target, if it did."""
        if not self.has_struck:
            return "never reached"
        if hung := self.outcomes["hung"]:
            return f"{hung} hung for {PATIENCE_SECONDS} s"
        if wrong := self.outcomes["wrong"]:
            return f"{wrong} wrong without an error"
        if (failed := self.outcomes["failed"]) > 1 and not self.turned_unready:
            return f"{failed} failed while it stayed ready"
        return None if self.was_logged else "not in the log"

    @property
    def summary(self) -> str:
        if self.fault or self.turned_unready:
            return self.fault or "turned unready"
        return "failed one request" if self.outcomes["failed"] else "failed no request"


def judge_trials(sites: Sequence[str], trials: Sequence[Trial]) -> Iterator[Check]:
    watched = {
        site_prefix(process, function)
        for kind in (SENDS, METRICS, LOOPS)
        for process, functions in kind.items()
        for function in functions
    }
    missed = sorted(watched - {site.partition(" from ")[0] for site in sites})
    yield Check("functions that no request reached", ", ".join(missed) or "0", "0", not missed)
    target = "at most one fails, or it turns unready"
    met = Counter(each.summary for each in trials if not each.fault)
    is_met = 0 < met.total() == len(trials)
    yield Check(f"an exception at each of {len(trials)} sites", counted(met), target, is_met)
    for trial in trials:
        if trial.fault:
            yield Check(trial.site, trial.fault, target, False)
