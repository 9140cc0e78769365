"""The second step, named `tensorrt_llm` whatever its engine: it streams chunks of token ids.

The engine and the scheduler live on an event loop in their own thread. `execute` only hands
requests over, so a `stop` is never stuck behind a generation.
"""

import asyncio
import signal
import threading
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from typing import Any

import msgspec
import numpy as np
import uvloop

from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import HasCachePool, PlaysRecordings
from thinksplit.engines.registry import build_engine, engine_setup
from thinksplit.errors import RequestError, SetupError, UnavailableError
from thinksplit.generation.planner import Planner
from thinksplit.generation.recorder import Recorder, RecordFile
from thinksplit.generation.scheduler import Scheduler
from thinksplit.protocol.messages import (
    Batch,
    Chunk,
    Control,
    Description,
    ForEngine,
    Health,
    Presence,
    ReadChannel,
    Report,
    RequestContext,
    StopQuery,
)
from thinksplit.protocol.settings import START_TIMEOUT_VARIABLE, Settings, start_timeout
from thinksplit.steps import backend
from thinksplit.steps.backend import Request, Sender
from thinksplit.steps.cache_gauge import CacheGauge
from thinksplit.steps.inputs import Inputs
from thinksplit.system import calm_garbage_collector

_EXIT_SECONDS = 3

_decode_context = msgspec.msgpack.Decoder(ForEngine).decode
_decode_control = msgspec.msgpack.Decoder(Control).decode


class _TritonRequest:
    """The scheduler's `ChunkSender` and `OpenRequest`."""

    def __init__(self, sender: Sender) -> None:
        self._sender = sender

    def send(self, chunk: Chunk, *, is_final: bool) -> None:
        backend.respond(self._sender, {"chunk": backend.packed(chunk)}, final=is_final)

    def is_cancelled(self) -> bool:
        try:
            return bool(self._sender.is_cancelled())
        except Exception:  # It is asked again before the next chunk.
            backend.log.exception("Triton could not tell whether a frontend lives")
            return False

    def end(self) -> None:
        backend.respond(self._sender, {})


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self._step = backend.loaded_step(args)
        self._loop = uvloop.new_event_loop()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run_loop, name="engine", daemon=True)
        self._thread.start()
        try:
            self._load(backend.read_settings(args), start_timeout())
        except Exception:
            # Triton reports the error only once this process has ended, and at its exit MPI waits
            # for ever for workers that hang or have died. This alarm ends it all the same.
            signal.alarm(_EXIT_SECONDS)
            raise
        self._gauge = None
        if isinstance(self._engine, HasCachePool) and self._engine.reports_cache_use:
            self._gauge = CacheGauge(self._engine, backend.ensemble_name(args))

    def is_ready(self) -> bool:
        """Triton asks this in its releases since March 2026."""
        return not (self._scheduler.failure or backend.readiness.failure)

    def execute(self, requests: list[Request]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            try:
                self._hand_over(backend.read_inputs(request), sender)
            except Exception as error:
                backend.fail(sender, backend.failure_of(error))

    def finalize(self) -> None:
        if self._gauge:
            self._gauge.close()
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._is_closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _run_loop(self) -> None:
        self._loop.set_exception_handler(_log_unheard_error)
        while not self._is_closed:
            try:
                self._loop.run_forever()
            except BaseException as error:  # An engine's `SystemExit` gets past every handler.
                backend.readiness.lose("was interrupted in its event loop", error)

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
        self._recorder = None
        if settings.record:
            (file := RecordFile(settings.record, settings.record_bytes)).check()
            self._recorder = Recorder(file, PromptEncoder(checkpoint).decode)
        setup = engine_setup(settings, checkpoint, splitter)
        self._engine = build_engine(settings.engine, setup, splitter)
        planner = Planner(self._engine, setup, splitter, settings.default_max_tokens)
        self._scheduler = Scheduler(planner, settings, self._recorder)
        self._bans_calls = planner.bans_calls
        self._model_defaults = planner.model_defaults
        self._adapters = list(settings.lora)
        self._max_live_requests = settings.max_live_requests
        calm_garbage_collector()

    async def _close(self) -> None:
        await self._scheduler.close()
        if self._recorder:
            self._recorder.close()
        self._engine.close()

    def _hand_over(self, arrays: dict[str, backend.Array], sender: Sender) -> None:
        inputs = Inputs(arrays)
        if "context" in arrays:
            message = _decode_context(arrays["context"].data)
            prompt_ids = inputs.values("input_ids")
            self._on_loop(sender, lambda: self._take(message, prompt_ids, sender))
        elif "report" in arrays:
            control = _decode_control(arrays["report"].data)
            self._on_loop(sender, lambda: self._take_control(control, sender))
        elif inputs.flag("stop") and (cancel_key := inputs.text("cancel_key")):
            stop = partial(self._scheduler.stop, cancel_key)
            self._loop.call_soon_threadsafe(self._scheduler.run, stop)
            # Triton's clients wait for a response, and do not see one that has no output.
            self._send_context_length(sender)
        else:
            raise RequestError("this step takes only `stop` with a `cancel_key`; call the ensemble")

    def _on_loop(self, sender: Sender, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                backend.fail(sender, backend.failure_of(error))

        self._loop.call_soon_threadsafe(guarded)

    def _take(self, message: ForEngine, prompt_ids: list[int], sender: Sender) -> None:
        scheduler = self._scheduler
        match message:
            case RequestContext():
                backend.readiness.check()
                self._note_name(message.split.served_name)
                scheduler.submit(message, prompt_ids, _TritonRequest(sender))
            case Batch():
                # All that there is to say goes through the channel. An error on this request
                # tells the frontend that none of the batch was taken.
                backend.readiness.check()
                backend.respond(sender, {})
                scheduler.run(partial(scheduler.submit_batch, message, prompt_ids))
            case ReadChannel():
                scheduler.send_through(message.channel, _TritonRequest(sender))
            case Health() | Description():
                backend.readiness.check()
                if scheduler.failure:
                    raise UnavailableError(scheduler.failure)
                message.steps.append(self._step)
                if isinstance(message, Description):
                    message.context_length = self._engine.context_length
                    message.max_live_requests = self._max_live_requests
                    message.sampling_defaults = self._model_defaults | message.sampling_defaults
                    message.adapters = self._adapters
                    message.plays_recordings = isinstance(self._engine, PlaysRecordings)
                    self._note_name(message.name)
                    message.chat = msgspec.structs.replace(
                        message.chat, bans_calls=self._bans_calls
                    )
                backend.respond(sender, {"chunk": backend.packed(message)})

    def _note_name(self, served_name: str) -> None:
        if self._gauge:
            self._gauge.served_name = served_name

    def _take_control(self, control: Control, sender: Sender) -> None:
        if isinstance(control, Report):
            backend.respond(sender, {"chunk": backend.packed(self._scheduler.take_report(control))})
        elif isinstance(control, Presence):
            self._scheduler.watch(control.channel, _TritonRequest(sender))
        elif isinstance(control, StopQuery):
            was_stopped = self._scheduler.take_early_stop(control.cancel_key)
            backend.respond(sender, {"chunk": backend.packed(was_stopped)})
        else:
            self._send_context_length(sender)

    def _send_context_length(self, sender: Sender) -> None:
        length = np.array([[self._engine.context_length]], np.int32)
        backend.respond(sender, {"context_length": length})


def _log_unheard_error(_: object, context: dict[str, Any]) -> None:
    """It comes from an engine's own task or timer. The watchdog shows whether that matters."""
    backend.log.error("%s", context["message"], exc_info=context.get("exception"))
