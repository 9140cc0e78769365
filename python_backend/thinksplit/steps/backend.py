"""Triton's Python API, as the three steps use it. Importable only inside Triton."""

import atexit
import json
import logging
import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import triton_python_backend_utils as pb_utils

from thinksplit.errors import ContextLengthError, GenerationError, RequestError, UnavailableError
from thinksplit.protocol.messages import Report
from thinksplit.protocol.settings import Settings
from thinksplit.protocol.tensors import error_text

Request = Any
Sender = Any
Array = np.ndarray[Any, Any]

log = logging.getLogger("thinksplit")

_FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
# By name, because Triton adds its classes to `pb_utils` only after it has imported a model.
_STATUS: dict[type[BaseException], str] = {
    RequestError: "INVALID_ARG",
    ContextLengthError: "INVALID_ARG",
    UnavailableError: "UNAVAILABLE",
    GenerationError: "INTERNAL",
}


# A thread of Triton's drops its reference to a BLS iterator a moment after the last response. If
# that were the last one, it would free the arrays without the GIL, and corrupt the heap.
_lingering: deque[Any] = deque(maxlen=1024)


class _TritonLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write = pb_utils.Logger.log_info
        if record.levelno >= logging.WARNING:
            is_error = record.levelno >= logging.ERROR
            write = pb_utils.Logger.log_error if is_error else pb_utils.Logger.log_warn
        write(f"thinksplit: {self.format(record)}")


def read_settings(args: Mapping[str, str]) -> Settings:
    parameters = json.loads(args["model_config"]).get("parameters", {})
    texts = {name: value["string_value"] for name, value in parameters.items()}
    for name in texts.keys() & {"model", "tokenizer"}:
        texts[name] = _ascii_alias(texts[name])
    return Settings.from_parameters(texts, Path(args["model_repository"]))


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
    log.addHandler(_TritonLog())
    log.setLevel(logging.INFO)
    log.propagate = False


def read_inputs(request: Request) -> dict[str, Array]:
    return {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}


def read_input(request: Request, name: str) -> Array:
    array: Array = pb_utils.get_input_tensor_by_name(request, name).as_numpy()
    return array


def packed(message: msgspec.Struct) -> Array:
    return np.frombuffer(msgspec.msgpack.encode(message), np.uint8).reshape(1, -1)


def respond(sender: Sender, outputs: Mapping[str, Array], *, final: bool = True) -> None:
    """Without outputs, the next step and the client see nothing."""
    tensors = [pb_utils.Tensor(name, array) for name, array in outputs.items()]
    response = pb_utils.InferenceResponse(tensors) if tensors else None
    sender.send(response, _FINAL if final else 0)


def fail(sender: Sender, error: BaseException) -> None:
    if type(error) not in _STATUS:
        log.error("a request failed unexpectedly", exc_info=error)
    status = getattr(pb_utils.TritonError, _STATUS.get(type(error), "INTERNAL"))
    reason = pb_utils.TritonError(error_text(error), status)
    sender.send(pb_utils.InferenceResponse([], error=reason), _FINAL)


def tell_engine(engine_step: str, report: Report) -> int:
    """Send a report through BLS. The engine step answers with its context length."""
    request = pb_utils.InferenceRequest(
        model_name=engine_step,
        inputs=[pb_utils.Tensor("report", packed(report))],
        requested_output_names=["context_length"],
    )
    try:
        responses = request.exec(decoupled=True)
        _lingering.append(responses)
        response, *_ = responses
    except pb_utils.TritonModelException as error:
        raise UnavailableError(f"{engine_step} cannot be reached: {error}") from None
    if response.has_error():
        raise UnavailableError(f"{engine_step} cannot be reached: {response.error().message()}")
    return int(pb_utils.get_output_tensor_by_name(response, "context_length").as_numpy().item())


def release_calls() -> None:
    """For `finalize`. Left to the interpreter's exit, the iterators would outlive their memory."""
    if _lingering:
        time.sleep(0.2)
        _lingering.clear()
