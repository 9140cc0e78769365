"""The second step, named `tensorrt_llm` whatever its engine: it streams chunks of token ids.

The engine and the dispatcher live on an event loop in their own thread. `execute` only hands
requests over, so a `stop` is never stuck behind a generation.
"""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any

import msgspec
import numpy as np
import uvloop

from thinksplit.engines.base import EngineSetup
from thinksplit.engines.choice import build_engine, read_engine_options
from thinksplit.errors import RequestError
from thinksplit.steps import backend
from thinksplit.steps.backend import Request, Sender
from thinksplit.steps.dispatcher import Dispatcher
from thinksplit.steps.inputs import Inputs
from thinksplit.steps.messages import Chunk, Context, Report
from thinksplit.steps.planner import Planner
from thinksplit.steps.settings import Settings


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
        self._wait_for(self._start(backend.read_settings(args)))

    def execute(self, requests: list[Request]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            try:
                self._hand_over(backend.read_inputs(request), sender)
            except Exception as error:
                backend.fail(sender, error)

    def finalize(self) -> None:
        self._wait_for(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _wait_for(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self, settings: Settings) -> None:
        checkpoint, splitter = settings.open_model()
        backend.log_to_triton()
        options = read_engine_options(settings.engine_options)
        if settings.engine == "replay":
            options |= {"file": settings.replay, "rate": settings.replay_rate or None}
        setup = EngineSetup(
            model=settings.model or settings.tokenizer,
            checkpoint=checkpoint,
            end_ids=splitter.end_ids,
            options=options,
            trust_remote_code=settings.trust_remote_code,
        )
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
