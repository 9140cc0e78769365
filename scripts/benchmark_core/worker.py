"""One contestant in a process of its own. It works only while the benchmark waits for it."""

import gc
import importlib
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from scripts.benchmark_core.case import Answer, Case

Mode = Literal["streamed", "whole"]

# Short runs are repeated for this long, or their best would be luckier than that of long ones.
_SHORTEST_SAMPLE = 0.03


class Sample(NamedTuple):
    outcome: Literal["timed", "over the cap", "wrong"]
    microseconds: float
    """Of CPU time a token. Over the cap it is a lower bound."""


class Worker:
    def __init__(self, name: str, python: str | Path) -> None:
        self._name = name
        self._process = subprocess.Popen(
            [python, "-m", __name__, name],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TOKENIZERS_PARALLELISM": "false", "HF_HUB_OFFLINE": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def sample(self, case: Case, mode: Mode, cap: float) -> Sample:
        pickle.dump((case, mode, cap), self._process.stdin)
        self._process.stdin.flush()
        try:
            return Sample(*pickle.load(self._process.stdout))
        except EOFError:
            raise SystemExit(f"{self._name} failed on {case.workload}, {mode}") from None

    def close(self) -> None:
        self._process.communicate()


class _OverTheCap(BaseException):
    """Not an Exception, which the peers' parsers would catch."""


@contextmanager
def _capped(seconds: float) -> Iterator[None]:
    """Polls on a wall-clock timer, because a CPU timer makes Linux's CPU clock coarse."""
    deadline = time.process_time() + seconds

    def check(*_: object) -> None:
        if time.process_time() > deadline:
            raise _OverTheCap

    signal.signal(signal.SIGALRM, check)
    signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _is_right(output: Answer | str, case: Case) -> bool:
    if isinstance(output, str):
        return output == case.text
    try:
        calls = [(name, json.loads(arguments)) for name, arguments in output.calls]
    except ValueError:
        return False
    # The parsers disagree on which newlines around a marker are framing.
    reasoning, content = ((text or "").strip() for text in output[:2])
    return (reasoning, content, calls) == case.expected


def _sample(contestant: Any, case: Case, mode: Mode, cap: float) -> Sample:
    run, seconds, runs = getattr(contestant, mode), 0.0, 0
    while seconds < _SHORTEST_SAMPLE:
        try:
            with _capped(cap):
                started = time.process_time()
                output = run()
                seconds += time.process_time() - started
        except _OverTheCap:
            return Sample("over the cap", cap * 1e6 / len(case.ids))
        if not runs and not _is_right(
            contestant.read(output) if mode == "streamed" else output, case
        ):
            return Sample("wrong", float("nan"))
        runs += 1
        del output  # Freeing it is no part of the next run.
    return Sample("timed", seconds * 1e6 / runs / len(case.ids))


def _serve(name: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The peers log to standard output.
    module = importlib.import_module(f"scripts.benchmark_core.contestants.{name}")
    gc.disable()  # As timeit does. Collecting would mostly measure the deltas that are kept.
    while sys.stdin.buffer.peek(1):
        case, mode, cap = pickle.load(sys.stdin.buffer)
        pickle.dump(tuple(_sample(module.Contestant(case), case, mode, cap)), replies)
        gc.collect(0)
        replies.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
