"""Triton's output: what of it operators see, and the cause of a start that failed."""

import json
import logging
import re
from collections import deque
from contextlib import suppress

log = logging.getLogger("thinksplit")

_LOG_LINE = re.compile(r"([IWE])\d{4} [\d:.]+ \d+ (\S+?)(?::\d+)?\] ?(.*)", re.DOTALL)
_LEVELS = {"I": logging.INFO, "W": logging.WARNING, "E": logging.ERROR}
_SETUP_ERROR = re.compile(r"SetupError: (.*?)(?:\\n|\n|$)")
_NO_SHARED_MEMORY = re.compile(r"shared memory.*No space left on device")
_LOADING = re.compile(r"loading: (.+):\d+")
_LOADED = re.compile(r"successfully loaded '(.+?)'")
# What Triton says of a machine without a GPU, and of being stopped. This goes by where a line comes
# from, since an engine that fails for its driver uses the very same words.
_NOISY_SOURCES = ("pinned_memory_manager.cc", "cuda_memory_manager.cc", "metrics.cc")
_NOISY_STARTS = (
    "CudaDriverHelper has not been initialized.",
    "Error: Failed to initialize NVML",
    "Signal (15) received.",
    "unable to create stream for ",
)
_KEPT_LINES = 30


class TritonLog:
    def __init__(self, is_verbose: bool = False) -> None:
        self.is_serving = False
        """Until this is set, Triton's errors are kept for `cause` and not shown."""
        self.failed_load: str | None = None
        """Triton's message about the first model that failed to load."""
        self.lacks_shared_memory = False
        self._is_verbose = is_verbose
        self._first_error: str | None = None
        self._loading: list[str] = []
        self._printed: deque[str] = deque(maxlen=_KEPT_LINES)

    def take(self, line: str) -> None:
        """Of Triton's many lines, operators see thinksplit's, the models' and real problems."""
        level, source, message = "", "", line
        if found := _LOG_LINE.match(line):
            level, source, message = found[1], found[2], _unquoted(found[3])
        is_table = not level and message[:1] in ("", "+", "|")
        is_noise = source in _NOISY_SOURCES or message.startswith(_NOISY_STARTS)
        is_routine = level == "I" or is_table or is_noise
        is_error = level == "E" or (not level and message.startswith("error: "))
        is_kept = is_error and not is_routine and not self.is_serving

        severity = _LEVELS.get(level, logging.INFO)
        if message.startswith("thinksplit: "):
            log.log(severity, "%s", message.removeprefix("thinksplit: "))
        elif self._is_verbose or not (is_routine or is_kept):
            log.log(severity, "triton: %s", message)

        if is_kept:
            self._first_error = self._first_error or message
            self.lacks_shared_memory |= bool(_NO_SHARED_MEMORY.search(message))
            if message.startswith("failed to load '"):
                self.failed_load = self.failed_load or message
        elif level:
            self._follow_loads(message)
        elif not is_routine:
            self._printed.append(message)

    def cause(self, otherwise: str) -> str:
        """Why Triton did not start. Later errors only repeat the first for the models after it."""
        error = self.failed_load or self._first_error or otherwise
        if found := _SETUP_ERROR.search(error):
            return found[1]
        return f"Triton did not start: {error.strip()}{self._last_words()}"

    def activity(self) -> str:
        loading = ", ".join(self._loading)
        return f"Triton is still loading {loading}" if loading else "Triton is still starting"

    def progress(self) -> str:
        """How far a start has come."""
        loading = f"It was still loading {', '.join(self._loading)}." if self._loading else ""
        return (loading or "No model was loading.") + self._last_words()

    def _last_words(self) -> str:
        """Of a process that aborted or hangs, as MPI's do, Triton itself knows no cause."""
        lines = "".join(f"\n  {line}" for line in list(self._printed))
        return f"\nThe last that its models printed:{lines}" if lines else ""

    def _follow_loads(self, message: str) -> None:
        if found := _LOADING.match(message):
            self._loading.append(found[1])
        elif found := _LOADED.match(message):
            self._loading = [name for name in self._loading if name != found[1]]


def _unquoted(message: str) -> str:
    with suppress(ValueError):
        if message.startswith('"'):
            return str(json.loads(message))
    return message
