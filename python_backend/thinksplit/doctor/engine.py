"""Checks of the engine and the model: TensorRT-LLM, MPI, and whether the release has the model."""

import importlib
import os
from collections.abc import Callable
from functools import wraps

from thinksplit.doctor.rows import Check, Finding, Start
from thinksplit.engines.registry import choose_engine, engine_setup, read_engine_options
from thinksplit.engines.tensorrt_llm import mpi
from thinksplit.engines.tensorrt_llm.loading import Load, count_gpus
from thinksplit.engines.tensorrt_llm.release import (
    check_openai,
    gpu_generation,
    import_release,
    one_line,
)
from thinksplit.errors import SetupError
from thinksplit.launch.repository import check_settings

Look = Callable[[Start], Finding]

_NO_MODEL = Finding("n/a", "no MODEL was given")
_OTHER_ENGINE = Finding("n/a", "only the tensorrt_llm engine needs it")
_WORKER_CODE = "tensorrt_llm._torch.pyexecutor.py_executor"


def _engine(start: Start) -> Finding:
    name = choose_engine(start.engine)
    count_gpus(read_engine_options(start.engine_options))
    is_fallback = start.engine == "auto" and not start.uses_tensorrt_llm
    return Finding("ok", f"{name}, as TensorRT-LLM is not installed" if is_fallback else name)


def _import(start: Start) -> Finding:
    if not start.uses_tensorrt_llm:
        return _OTHER_ENGINE
    release = import_release()
    check_openai()
    importlib.import_module(_WORKER_CODE)
    # This is the first call that needs the driver.
    return Finding("ok", f"{release}, on a GPU of SM {gpu_generation()}")


def _after_import(look: Look) -> Look:
    @wraps(look)
    def guarded(start: Start) -> Finding:
        if not start.uses_tensorrt_llm:
            return _OTHER_ENGINE
        try:
            import_release()
        except SetupError:
            return Finding("n/a", "TensorRT-LLM cannot be imported")
        return look(start)

    return guarded


@_after_import
def _names(_: Start) -> Finding:
    from thinksplit.doctor import names  # It needs llguidance, which comes with TensorRT-LLM.

    release = import_release()
    if missing := names.mismatches(release):
        raise SetupError("; ".join(missing))
    if doubts := names.doubts(release):
        return Finding("warn", "; ".join(doubts), "run scripts/smoke.py once it serves")
    return Finding("ok", "it has each name that the engine uses, and takes its requests")


def _spawn(start: Start) -> Finding:
    if not start.uses_tensorrt_llm:
        return _OTHER_ENGINE
    mpi.prepare_environment()
    pool = importlib.import_module("mpi4py.futures").MPIPoolExecutor(start.gpus, main=False)
    try:
        mpi.watching_workers(lambda: pool.submit(os.getpid).result())
    except mpi.WorkerError as error:
        return Finding("FAIL", error.problem, error.remedy)
    pool.shutdown()
    return Finding("ok", "1 worker starts" if start.gpus == 1 else f"{start.gpus} workers start")


def _family(start: Start) -> Finding:
    if start.model is None:
        return _NO_MODEL
    check_settings(start.model, logs_family=False)
    checkpoint, splitter = start.model.open_model()
    if not splitter.is_known:
        return Finding("warn", splitter.why, "give --family, if the model reasons or calls tools")
    if not checkpoint.chat_template:
        return Finding("warn", "it has no chat template", "give --chat-template FILE for chat")
    return Finding("ok", splitter.why)


@_after_import
def _release(start: Start) -> Finding:
    from thinksplit.doctor import names

    if start.model is None:
        return _NO_MODEL
    load = Load.plan(engine_setup(start.model, *start.model.open_model()))
    try:
        names.check_options(load.arguments())
    except (TypeError, ValueError) as error:
        return Finding("FAIL", one_line(error), "correct --engine-options")
    chosen = "".join(f"; {choice}" for choice in load.choices)
    is_limited = any(choice.is_loss for choice in load.choices)
    return Finding("warn" if is_limited else "ok", f"{load.release} has no objection{chosen}")


_USE_THE_IMAGE = "use a target of deploy/Dockerfile, as in docs/tensorrt-llm.md"

ENGINE = Check("engine", _engine, "correct --engine or --engine-options, or install its extra")
IMPORT = Check("TensorRT-LLM import", _import, f"see to the driver, and {_USE_THE_IMAGE}")
NAMES = Check("TensorRT-LLM names", _names, _USE_THE_IMAGE)
SPAWN = Check("MPI spawn", _spawn, "install Open MPI and mpi4py, and see docs/tensorrt-llm.md")
FAMILY = Check("model's family", _family, "correct MODEL or its flags; a gated one needs HF_TOKEN")
RELEASE = Check("model's release", _release, "docs/families.md says which release has a model")
