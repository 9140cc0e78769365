"""The twin of `TritonClient` for a Triton in this process, through the `tritonserver` bindings."""

import asyncio
import ctypes
import re
from collections.abc import AsyncGenerator, Callable
from typing import Any

import numpy as np
import tritonserver

from thinksplit.errors import UnavailableError
from thinksplit.frontend.triton_client import Inference, InputValue, Triton, refusal
from thinksplit.protocol.errors import Failure

_QUEUE_METRIC = re.compile(r'^nv_inference_queue_duration_us\{.*?\bmodel="(.+?)".*\} (\S+)$', re.M)

Outbox = asyncio.Queue[bytes | Exception | None]
"""A request's outputs, then its error if it failed, then `None`."""


class InProcessClient(Triton):
    def __init__(self, server: Any) -> None:
        self._server = server
        self._readers: set[asyncio.Task[None]] = set()

    async def infer(self, inference: Inference) -> AsyncGenerator[bytes, None]:
        # Triton uses a request's memory until its last response. So the reading has a task of its
        # own, which goes on when the caller is cancelled or runs out of time.
        outbox: Outbox = asyncio.Queue()
        reader = asyncio.create_task(self._read(inference, outbox))
        self._readers.add(reader)
        reader.add_done_callback(self._readers.discard)
        if (timeout := inference.timeout) is not None:
            late = UnavailableError(f"Triton did not answer in {timeout:g} seconds")
            timer = asyncio.get_running_loop().call_later(timeout, outbox.put_nowait, late)
            reader.add_done_callback(lambda _: timer.cancel())
        while (item := await outbox.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    async def _read(self, inference: Inference, outbox: Outbox) -> None:
        failure = ""
        try:
            responses = self._server.model(inference.model).async_infer(
                inputs={name: _array(value) for name, value in inference.inputs.items()},
                parameters=inference.parameters(),
                raise_on_error=False,
            )
            async for response in responses:
                if response.error is not None:
                    failure = failure or message_of(response.error)
                elif (tensor := response.outputs.get(inference.output)) is not None:
                    outbox.put_nowait(ctypes.string_at(tensor.data_ptr, tensor.size))
        except tritonserver.TritonError as error:
            failure = message_of(error)
        finally:
            outbox.put_nowait(_error_from_text(failure) if failure else None)

    async def load(self, ensemble: str) -> None:
        await _call(lambda: self._server.load(ensemble), refusal)

    async def queued_seconds(self) -> dict[str, float]:
        metrics = await _call(self._server.metrics, _error_from_text)
        return {name: float(value) / 1e6 for name, value in _QUEUE_METRIC.findall(metrics)}

    async def close(self) -> None:
        if self._readers:
            await asyncio.wait(self._readers, timeout=2)

    async def _begin_unload(self, model: str) -> None:
        await _call(lambda: self._server.unload(model), refusal)

    async def _input_names(self, model: str) -> list[str]:
        metadata = await _call(lambda: self._server.model(model).metadata(), _error_from_text)
        return [tensor["name"] for tensor in metadata["inputs"]]

    async def _states(self) -> dict[str, str]:
        index = await _call(self._server.models, _error_from_text)
        return {model.name: model.state for model in index.values()}


def message_of(error: Exception) -> str:
    """The bindings append the whole response to an error's arguments."""
    return str(error.args[0]) if error.args else type(error).__name__


async def _call(function: Callable[[], Any], as_error: Callable[[str], Exception]) -> Any:
    """The bindings block, and a load does so for minutes."""
    try:
        return await asyncio.to_thread(function)
    except tritonserver.TritonError as error:
        raise as_error(message_of(error)) from None


def _error_from_text(text: str) -> Exception:
    return Failure.from_text(text).exception()


def _array(value: InputValue) -> np.ndarray[Any, Any]:
    if isinstance(value, bytes):
        return np.array([bytearray(value)], np.uint8)
    if isinstance(value, bool):
        return np.array([[value]])
    return np.array([[value.encode()]], object)
