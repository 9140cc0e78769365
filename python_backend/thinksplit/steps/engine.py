"""The second step, named `tensorrt_llm` whatever its engine: it streams chunks of token ids.

The engine and the dispatcher live on an event loop in their own thread. `execute` only hands
requests over, so a `stop` is never stuck behind a generation.
"""

import asyncio
import signal
import threading
from concurrent.futures import wait

import msgspec
import numpy as np
import uvloop

from thinksplit.engines.registry import build_engine, engine_setup
from thinksplit.errors import RequestError, SetupError
from thinksplit.generation.planner import Planner
from thinksplit.generation.scheduler import Dispatcher
from thinksplit.protocol.messages import Chunk, Context, Report
from thinksplit.protocol.settings import START_TIMEOUT_VARIABLE, Settings, start_timeout
from thinksplit.steps import backend
from thinksplit.steps.backend import Request, Sender
from thinksplit.steps.inputs import Inputs

_EXIT_SECONDS = 3


class _Outlet:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender

    def send(self, chunk: Chunk) -> None:
        backend.respond(self._sender, {"chunk": backend.packed(chunk)}, final=chunk.is_last)

    def refuse(self, error: Exception) -> None:
        backend.fail(self._sender, error)


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="engine", daemon=True)
        self._thread.start()
        try:
            self._load(backend.read_settings(args), start_timeout())
        except Exception:
            # Triton reports the error only once this process has ended, and at its exit MPI waits
            # for ever for workers that hang or have died. This alarm ends it all the same.
            signal.alarm(_EXIT_SECONDS)
            raise

    def is_ready(self) -> bool:
        """Triton asks this in its releases since March 2026."""
        return not self._dispatcher.is_broken

    def execute(self, requests: list[Request]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            try:
                self._hand_over(backend.read_inputs(request), sender)
            except Exception as error:
                backend.fail(sender, error)

    def finalize(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _load(self, settings: Settings, seconds: float) -> None:
        starting = asyncio.run_coroutine_threadsafe(self._start(settings), self._loop)
        if not wait([starting], min(seconds, threading.TIMEOUT_MAX)).done:
            raise SetupError(
                f"{settings.model or settings.tokenizer} did not load in {seconds:g} seconds; "
                f"if it was only slow, raise {START_TIMEOUT_VARIABLE}"
            )
        starting.result()

    async def _start(self, settings: Settings) -> None:
        checkpoint, splitter = settings.open_model()
        backend.log_to_triton()
        setup = engine_setup(settings, checkpoint, splitter)
        self._engine = build_engine(settings.engine, setup, splitter)
        planner = Planner(self._engine, setup, splitter, settings.default_max_tokens)
        self._dispatcher = Dispatcher(planner, settings)

    async def _close(self) -> None:
        await self._dispatcher.close()
        self._engine.close()

    def _hand_over(self, arrays: dict[str, backend.Array], sender: Sender) -> None:
        inputs, on_loop = Inputs(arrays), self._loop.call_soon_threadsafe
        if "context" in arrays:
            context = msgspec.msgpack.decode(arrays["context"].data, type=Context)
            on_loop(self._dispatcher.submit, context, inputs.values("input_ids"), _Outlet(sender))
            return
        if "report" in arrays:
            report = msgspec.msgpack.decode(arrays["report"].data, type=Report)
            on_loop(self._dispatcher.hear, report)
        elif inputs.flag("stop") and (cancel_key := inputs.text("cancel_key")):
            on_loop(self._dispatcher.stop, cancel_key)
        else:
            raise RequestError("this step takes only `stop` with a `cancel_key`; call the ensemble")
        length = np.array([[self._engine.context_length]], np.int32)
        backend.respond(sender, {"context_length": length})
