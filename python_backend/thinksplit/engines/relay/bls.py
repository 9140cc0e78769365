"""Streaming calls to another model in the same Triton (BLS), for an event loop.

BLS blocks and cannot be cancelled, so each call has a thread, and is stopped by a second request.

A call also holds one of the Python backend's 32 threads until its first response. The same threads
carry this model's own responses and the stop requests. So only some calls may wait for a first
response at a time: otherwise a full queue in the engine would freeze the streams that it runs.
"""

import asyncio
import logging
import threading
import time
import uuid
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from thinksplit.engines.relay.tensors import Tensors, stop_tensors
from thinksplit.errors import GenerationError, SetupError

log = logging.getLogger("thinksplit")

_STOPS_AT_A_TIME = 4
_CLOSING_SECONDS = 10
_LINGER_SECONDS = 10
_LAST_LINGER_SECONDS = 0.2


class BlsClient:
    def __init__(self, model: str, max_starting: int) -> None:
        try:
            import triton_python_backend_utils
        except ImportError:
            raise SetupError("the relay engine runs only inside Triton") from None
        self._triton = triton_python_backend_utils
        self._model = model
        self._loop = asyncio.get_running_loop()
        self._starting = asyncio.Semaphore(max_starting)
        self._stopper = ThreadPoolExecutor(_STOPS_AT_A_TIME, "thinksplit-relay-stop")
        self._lingering: dict[int, Any] = {}
        self._live = 0
        self._ended = threading.Condition()

    async def stream(self, inputs: Tensors, outputs: list[str]) -> AsyncGenerator[Tensors, None]:
        """The model's responses. Closing this stops the request."""
        request_id = f"thinksplit-{uuid.uuid4().hex}"
        arrivals: asyncio.Queue[Tensors | Exception | None] = asyncio.Queue()
        is_abandoned = threading.Event()

        def read() -> None:
            try:
                try:
                    responses = self._call(request_id, inputs, outputs)
                finally:
                    self._on_loop(self._starting.release)
                if is_abandoned.is_set():
                    self._stop(request_id)  # Again, since the first may have overtaken the request.
                for tensors in responses:
                    self._on_loop(arrivals.put_nowait, tensors)
                self._on_loop(arrivals.put_nowait, None)
            except Exception as error:
                self._on_loop(arrivals.put_nowait, error)
            finally:
                self._count_live(-1)

        await self._starting.acquire()
        self._count_live(+1)
        threading.Thread(target=read, name="thinksplit-relay", daemon=True).start()
        try:
            while (arrival := await arrivals.get()) is not None:
                if isinstance(arrival, Exception):
                    raise GenerationError(f"the model {self._model} failed: {arrival}") from arrival
                yield arrival
        except (GeneratorExit, asyncio.CancelledError):
            is_abandoned.set()
            self._stopper.submit(self._stop, request_id)
            raise

    def close(self) -> None:
        """Waits for the stopped calls to end, since their threads must not outlive the stub."""
        self._stopper.shutdown()
        with self._ended:
            self._ended.wait_for(lambda: not self._live, _CLOSING_SECONDS)
        time.sleep(_LAST_LINGER_SECONDS)
        self._lingering.clear()  # Left to the interpreter's exit, they outlive their memory.

    def _call(self, request_id: str, inputs: Tensors, outputs: list[str]) -> Iterator[Tensors]:
        """Returns once the first response is there."""
        triton = self._triton
        request = triton.InferenceRequest(
            model_name=self._model,
            request_id=request_id,
            inputs=[triton.Tensor(name, array) for name, array in inputs.items()],
            requested_output_names=outputs,
            preferred_memory=triton.PreferredMemory(triton.TRITONSERVER_MEMORY_CPU, 0),
        )
        return self._read(request.exec(decoupled=True))

    def _read(self, responses: Any) -> Iterator[Tensors]:
        try:
            for response in responses:
                if response.has_error():
                    raise RuntimeError(response.error().message())
                # Copied, since the arrays are views of Triton's shared memory.
                if tensors := {it.name(): it.as_numpy().copy() for it in response.output_tensors()}:
                    yield tensors
        finally:
            # A thread of Triton's drops its own reference soon after the end. If that were the
            # last, it would free the arrays without the GIL, and corrupt the heap.
            key = id(responses)
            self._lingering[key] = responses
            self._on_loop(self._loop.call_later, _LINGER_SECONDS, self._lingering.pop, key, None)

    def _stop(self, request_id: str) -> None:
        try:
            list(self._call(request_id, stop_tensors(), []))
        except Exception as error:
            log.warning("could not stop a request to the model %s: %s", self._model, error)

    def _on_loop(self, callback: Any, *arguments: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *arguments)

    def _count_live(self, change: int) -> None:
        with self._ended:
            self._live += change
            self._ended.notify()
