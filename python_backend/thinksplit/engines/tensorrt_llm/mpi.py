"""The workers that TensorRT-LLM starts through MPI, one for each GPU.

TensorRT-LLM waits for ever both for workers that could not be started and for one that has died.
"""

import os
import shutil
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

from thinksplit.processes import is_alive

Built = TypeVar("Built")

_ENVIRONMENT = {
    # Open MPI wants a core, or a Slurm task, for each worker and one for their parent. These lift
    # that limit in its versions 4 and 5.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    # Open MPI 5 cannot start workers on a host whose name is as long as a Kubernetes pod's.
    "PMIX_HOSTNAME": "thinksplit",
}
_WORKER_MODULE = "mpi4py.futures.server"
_SPAWN_REMEDY = (
    "Open MPI's own message says why, and docs/tensorrt-llm.md lists the usual causes; "
    "under Slurm or mpirun, put trtllm-llmapi-launch before the command"
)
_DEATH_REMEDY = "if it printed no reason, it was probably killed for lack of the host's memory"
_LAST_WORD_SECONDS = 5


class WorkerError(RuntimeError):
    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}: {remedy}")
        self.problem, self.remedy = problem, remedy


def prepare_environment() -> None:
    """Call this before MPI is imported. What the operator has set stays."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if not (shutil.which("ssh") or shutil.which("rsh")):
        # Open MPI 4 aborts without a program to reach other hosts, although it never runs it here.
        os.environ.setdefault("OMPI_MCA_plm_rsh_agent", "/bin/false")
    # The workers are started with `sys.executable`, which Triton's embedded Python can only guess.
    if not Path(sys.executable or "").name.startswith("python"):
        name = f"python{sys.version_info.major}.{sys.version_info.minor}"
        sys.executable = str(Path(sys.prefix, "bin", name))


def watching_workers(build: Callable[[], Built]) -> Built:
    """Return what `build` does, or raise a `WorkerError` if its workers do not start, or die.

    A failed spawn only ends a thread of mpi4py's. In both cases `build` would never return, so it
    runs on a thread that can be left behind.
    """
    outcome: Future[Built] = Future()
    usual_hook = threading.excepthook

    def run() -> None:
        with suppress(InvalidStateError):  # The hook may have settled the outcome.
            try:
                outcome.set_result(build())
            except BaseException as error:
                outcome.set_exception(error)

    def hook(death: threading.ExceptHookArgs) -> None:
        if not death.exc_type.__module__.startswith("mpi4py"):
            usual_hook(death)
            return
        with suppress(InvalidStateError):
            problem = f"MPI cannot start the workers ({death.exc_value})"
            outcome.set_exception(WorkerError(problem, _SPAWN_REMEDY))

    threading.excepthook = hook
    try:
        threading.Thread(target=run, name="load", daemon=True).start()
        workers = Workers()
        while not wait([outcome], 0.5).done:
            workers.look()
            # Workers also end when `build` gives up, and its own error says more.
            if (failure := workers.failure()) and not wait([outcome], _LAST_WORD_SECONDS).done:
                raise WorkerError(failure, _DEATH_REMEDY)
        return outcome.result()
    finally:
        threading.excepthook = usual_hook


class Workers:
    """The workers that this process has started. Those of an outside launcher are not watched."""

    def __init__(self) -> None:
        self._processes: set[psutil.Process] = set()
        self.look()

    def look(self) -> None:
        """Add the workers that have started since the last look."""
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                # A worker's own forks, such as a compiler's pool, look the same and may end.
                is_worker = _WORKER_MODULE in process.cmdline()
                if is_worker and _WORKER_MODULE not in psutil.Process(process.ppid()).cmdline():
                    self._processes.add(process)

    def failure(self) -> str | None:
        for process in self._processes:
            if not is_alive(process):
                return f"a worker of TensorRT-LLM has died (process {process.pid})"
        return None
