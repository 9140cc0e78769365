"""Triton's Python API, as the three steps use it. Importable only inside Triton."""

import atexit
import json
import logging
import os
import shutil
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import triton_python_backend_utils as pb_utils

from thinksplit.errors import UnavailableError
from thinksplit.protocol.errors import EXPECTED_ERRORS, Failure, Kind
from thinksplit.protocol.messages import (
    LARGE_NEWS_BYTES,
    ContextLengthQuery,
    Control,
    LoadedStep,
    Report,
    StopQuery,
)
from thinksplit.protocol.settings import Settings
from thinksplit.steps.inputs import size_of

Request = Any
Sender = Any
Array = np.ndarray[Any, Any]

log = logging.getLogger("thinksplit")

_FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
# By name, because Triton adds its classes to `pb_utils` only after it has imported a model.
_STATUS: dict[Kind, str] = {
    "invalid_request": "INVALID_ARG",
    "context_length_exceeded": "INVALID_ARG",
    "unavailable": "UNAVAILABLE",
}


# A thread of Triton's drops its reference to a BLS iterator a moment after the last response. If
# that were the last one, it would free the arrays without the GIL, and corrupt the heap.
_lingering: deque[Any] = deque(maxlen=1024)


class Readiness:
    """Whether the step in this process can serve. Once it cannot, only a new load helps."""

    def __init__(self) -> None:
        self.failure: str | None = None

    def lose(self, what: str, error: BaseException) -> None:
        if not self.failure:
            self.failure = f"a step {what}: {Failure.of(error).message}"
            log.error("%s", self.failure, exc_info=error)

    def check(self) -> None:
        if self.failure:
            raise UnavailableError(self.failure)


readiness = Readiness()


class _TritonLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write = pb_utils.Logger.log_info
        if record.levelno >= logging.WARNING:
            is_error = record.levelno >= logging.ERROR
            write = pb_utils.Logger.log_error if is_error else pb_utils.Logger.log_warn
        # Triton's logger raises on a lone surrogate, which a file's name in an error can hold.
        try:
            write(f"thinksplit: {self.format(record)}".encode(errors="backslashreplace").decode())
        except Exception:  # The log travels through shared memory too. This prints the record.
            self.handleError(record)


def read_settings(args: Mapping[str, str]) -> Settings:
    parameters = json.loads(args["model_config"]).get("parameters", {})
    texts = {name: value["string_value"] for name, value in parameters.items()}
    for name in texts.keys() & {"model", "tokenizer"}:
        texts[name] = _ascii_alias(texts[name])
    return Settings.from_parameters(texts, Path(args["model_repository"]))


def loaded_step(args: Mapping[str, str]) -> LoadedStep:
    return LoadedStep(args["model_name"], uuid.uuid4().hex)


def ensemble_name(args: Mapping[str, str]) -> str:
    """All four models have the prefix that `init --name` gave them."""
    prefix = args["model_name"].removesuffix("postprocessing").removesuffix("tensorrt_llm")
    return f"{prefix}ensemble"


def _ascii_alias(model: str) -> str:
    """Triton's Python encodes file names as ASCII whatever the locale, so it cannot open others."""
    folder = Path(os.fsdecode(model.encode()))
    if model.isascii() or not folder.is_dir():
        return model
    alias = tempfile.mkdtemp(prefix="thinksplit-")
    atexit.register(shutil.rmtree, alias)
    for entry in folder.iterdir():
        Path(alias, entry.name).symlink_to(entry)
    return alias


def log_to_triton() -> None:
    log.addHandler(_TritonLogHandler())
    log.setLevel(logging.INFO)
    log.propagate = False


def read_inputs(request: Request) -> dict[str, Array]:
    return {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}


def read_input(request: Request, name: str) -> Array:
    array: Array = pb_utils.get_input_tensor_by_name(request, name).as_numpy()
    return array


def packed(message: object) -> Array:
    return np.frombuffer(msgspec.msgpack.encode(message), np.uint8).reshape(1, -1)


def respond(sender: Sender, outputs: Mapping[str, Array], *, final: bool = True) -> None:
    """Without outputs, the next step and the client see nothing.

    If this raises, nothing was sent, and the request is still open.
    """
    tensors = [pb_utils.Tensor(name, array) for name, array in outputs.items()]
    response = pb_utils.InferenceResponse(tensors) if tensors else None
    # A response that may not fit in shared memory goes ahead of the final flag.
    if not final or sum(map(size_of, outputs.values())) > LARGE_NEWS_BYTES:
        try:
            sender.send(response, 0)
        except pb_utils.TritonModelException as error:
            raise UnavailableError(f"a step could not send its response: {error}") from error
        response = None
    if final:
        _end(sender, response)


def failure_of(error: BaseException) -> Failure:
    if not isinstance(error, EXPECTED_ERRORS):
        log.error("a request failed unexpectedly", exc_info=error)
    elif isinstance(error.__cause__, pb_utils.TritonModelException):
        log.error("%s", error)
    return Failure.of(error)


def fail(sender: Sender, failure: Failure) -> None:
    status = getattr(pb_utils.TritonError, _STATUS.get(failure.kind, "INTERNAL"))
    reason = pb_utils.TritonError(failure.text()[:LARGE_NEWS_BYTES], status)
    _end(sender, pb_utils.InferenceResponse([], error=reason))


def _end(sender: Sender, response: Any) -> None:
    """Triton closes a sender before it tries a final send, so one that fails cannot be repeated.

    The request's caller then waits for ever, and only a restart frees it.
    """
    try:
        sender.send(response, _FINAL)
    except Exception as error:
        readiness.lose("could not end a request", error)


def was_stopped(engine_step: str, cancel_key: str) -> bool:
    answer = _call_engine(engine_step, StopQuery(cancel_key), "chunk")
    return msgspec.msgpack.decode(answer.data, type=bool)


def ask_context_length(engine_step: str) -> int:
    return int(_call_engine(engine_step, ContextLengthQuery(), "context_length").item())


def send_report(engine_step: str, report: Report) -> list[str]:
    """Returns those of the report's silent channels that are closed."""
    return msgspec.msgpack.decode(_call_engine(engine_step, report, "chunk").data, type=list[str])


def _call_engine(engine_step: str, message: Control, output: str) -> Array:
    request = pb_utils.InferenceRequest(
        model_name=engine_step,
        inputs=[pb_utils.Tensor("report", packed(message))],
        requested_output_names=[output],
    )
    try:
        responses = request.exec(decoupled=True)
        _lingering.append(responses)
        response, *_ = responses
    except pb_utils.TritonModelException as error:
        raise UnavailableError(f"{engine_step} cannot be reached: {error}") from error
    if response.has_error():
        raise UnavailableError(f"{engine_step} cannot be reached: {response.error().message()}")
    array: Array = pb_utils.get_output_tensor_by_name(response, output).as_numpy()
    return array


def release_calls() -> None:
    """For `finalize`. Left to the interpreter's exit, the iterators would outlive their memory."""
    if _lingering:
        time.sleep(0.2)
        _lingering.clear()
