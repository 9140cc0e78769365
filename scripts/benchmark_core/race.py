"""Every contestant on every case, taking turns so that a slow moment hits them all."""

import sys
from contextlib import ExitStack, closing

from scripts.benchmark_core.case import Case
from scripts.benchmark_core.environments import interpreter
from scripts.benchmark_core.worker import Mode, Sample, Worker

OURS, BARE = "thinksplit", "tokenizers"
MODES: tuple[Mode, ...] = ("streamed", "whole")

Results = dict[tuple[str, int, Mode], dict[str, Sample]]
"""The best sample of each contestant, by workload, length and mode."""


def race(cases: list[Case], peers: list[str], rounds: int, cap: float) -> Results:
    pythons = {OURS: sys.executable, BARE: sys.executable} | {p: interpreter(p) for p in peers}
    results: Results = {}
    with ExitStack() as stack:
        workers = {n: stack.enter_context(closing(Worker(n, p))) for n, p in pythons.items()}
        for _ in range(rounds):
            for case in cases:
                for mode in MODES:
                    best = results.setdefault((case.workload, case.length, mode), {})
                    for name, worker in workers.items():
                        if name not in best or best[name].outcome == "timed":
                            best[name] = _better(best.get(name), worker.sample(case, mode, cap))
                    if best[OURS].outcome != "timed":
                        raise SystemExit(f"{OURS} is {best[OURS].outcome} on {case.workload}")
                print(".", end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    return results


def _better(old: Sample | None, new: Sample) -> Sample:
    if old is None or new.outcome == "wrong":
        return new
    return min(old, new, key=lambda sample: sample.microseconds)
