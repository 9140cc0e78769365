"""Decides when `serve` gives up. Triton restarts nothing, so that is left to what started it."""

import re
import time

from thinksplit.launch.process import TritonProcess
from thinksplit.launch.step_watch import StepWatch

_UNHEALTHY_SECONDS = 3
_LONGEST_TURN_SECONDS = 0.5
"""Over a longer gap this process was paused or busy, and could not have seen a recovery."""
_GIVEN_UP = re.compile(r"Stub process '(.+)_\d+_\d+' is not healthy")


class Supervisor:
    """It runs on the frontend's event loop, so it waits for nothing and opens no file."""

    def __init__(self, triton: TritonProcess, steps: StepWatch) -> None:
        self._triton = triton
        self._steps = steps
        self._judged_at = time.monotonic()
        self._unhealthy_seconds = 0.0
        self._silent_step: str | None = None

    def judge(self, unhealthy: str | None) -> str | None:
        """Takes the frontend's reason for being unready, and returns one to give up."""
        now = time.monotonic()
        turn, self._judged_at = min(now - self._judged_at, _LONGEST_TURN_SECONDS), now
        self._unhealthy_seconds = self._unhealthy_seconds + turn if unhealthy else 0
        if not unhealthy:
            self._silent_step = None
        elif (found := _GIVEN_UP.search(unhealthy)) and self._steps.is_running(found[1]):
            self._silent_step = found[1]

        failure = self._steps.death or self._triton.failure()
        if not failure and self._unhealthy_seconds > _UNHEALTHY_SECONDS:
            failure = unhealthy
        # Triton frees what such a step still works on, so the step or Triton crashes afterwards.
        if failure and (step := self._steps.paused_step or self._silent_step):
            return (
                f"the process of the step {step} was paused or got no CPU time, and Triton "
                "gives up for good on a step that does not run for one second"
            )
        return failure
