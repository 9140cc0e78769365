"""What the checks are given, and what they report."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

from thinksplit.engines.registry import read_engine_options, resolve_engine
from thinksplit.engines.tensorrt_llm.loading import count_gpus
from thinksplit.engines.tensorrt_llm.release import one_line
from thinksplit.errors import SetupError
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.launch.serve import TritonOptions
from thinksplit.protocol.settings import Settings

Verdict = Literal["ok", "warn", "FAIL", "n/a"]


@dataclass(frozen=True)
class Start:
    """The start that is checked: what `serve` would make of the same arguments."""

    engine: str
    engine_options: str
    model: Settings | None
    frontend: FrontendSettings
    triton: TritonOptions

    @property
    def uses_tensorrt_llm(self) -> bool:
        return resolve_engine(self.engine) == "tensorrt_llm"

    @property
    def gpus(self) -> int:
        with suppress(SetupError):  # The engine's row reports that.
            return count_gpus(read_engine_options(self.engine_options))
        return 1


class Finding(NamedTuple):
    result: Verdict
    seen: str
    remedy: str = ""


class Check(NamedTuple):
    name: str
    look: Callable[[Start], Finding]
    remedy: str
    """For a failure that brings no remedy of its own."""

    def run(self, start: Start) -> Finding:
        try:
            return self.look(start)
        except SetupError as error:
            return Finding("FAIL", str(error), self.remedy)
        except Exception as error:  # What cannot be checked has not passed.
            return Finding("FAIL", f"{type(error).__name__}: {one_line(error)}", self.remedy)


def row(name: str, finding: Finding) -> str:
    remedy = f". Remedy: {finding.remedy}" if finding.remedy else ""
    return f"{finding.result:<6}{name:<21}{' '.join(finding.seen.split()).rstrip('.')}{remedy}"
