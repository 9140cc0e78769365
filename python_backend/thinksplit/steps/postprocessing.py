"""The third step: one splitter for each live stream.

Each chunk arrives as a request of its own. Failing one in mid-stream would make Triton hold the
ensemble request for ever, so a fault is kept, the engine is told to stop, and the fault is reported
at the stream's end.
"""

import threading
import time

import msgspec
import numpy as np

from thinksplit.errors import UnavailableError
from thinksplit.protocol.messages import (
    ChannelUpdate,
    Chunk,
    Description,
    ForPostprocessing,
    Health,
    Report,
    Update,
)
from thinksplit.steps import backend
from thinksplit.steps.accounts import Accounts
from thinksplit.steps.backend import Request, Sender, log
from thinksplit.steps.channel_state import (
    ChannelState,
    ChannelStates,
    fail_large_updates,
    pack_updates,
)
from thinksplit.system import calm_garbage_collector

_REPORT_SECONDS = 0.25
_MAX_FAILED_REPORTS = 20
"""They take five seconds at most, which is half of a private channel's lease."""

_decode = msgspec.msgpack.Decoder(ForPostprocessing).decode


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        settings = backend.read_settings(args)
        _, splitter = settings.open_model()
        backend.log_to_triton()
        self._step = backend.loaded_step(args)
        self._engine_step = settings.engine_step
        self._accounts = Accounts(backend.ensemble_name(args))
        self._channels = ChannelStates(splitter, self._accounts.record)
        self._lock = threading.Lock()
        self._is_closing = False
        self._reaches_engine = self._can_publish = True
        self._report_now = threading.Event()
        self._reporter = threading.Thread(target=self._keep_reporting, name="reporter", daemon=True)
        self._reporter.start()
        calm_garbage_collector()

    def is_ready(self) -> bool:
        """Triton asks this in its releases since March 2026."""
        return backend.readiness.failure is None

    def execute(self, requests: list[Request]) -> None:
        by_channel: dict[str, list[tuple[Sender, Chunk]]] = {}
        for request in requests:
            sender = request.get_response_sender()
            try:
                message = _decode(backend.read_input(request, "chunk").data)
                if isinstance(message, Chunk):
                    by_channel.setdefault(message.channel, []).append((sender, message))
                else:
                    self._answer_for_all_steps(sender, message)
            except Exception as error:
                backend.fail(sender, backend.failure_of(error))
        for arrivals in by_channel.values():
            *earlier, (sender, _) = arrivals
            try:
                for unanswered, _ in earlier:
                    backend.respond(unanswered, {})
                self._answer(sender, [chunk for _, chunk in arrivals])
            except Exception as error:  # One channel must not fail the others of its batch.
                if arrivals[-1][1].is_shared:
                    backend.readiness.lose("has lost the news of a frontend's streams", error)
                backend.fail(sender, backend.failure_of(error))

    def finalize(self) -> None:
        self._is_closing = True
        self._report_now.set()
        self._reporter.join(timeout=5)
        self._accounts.close()
        backend.release_calls()

    def _answer_for_all_steps(self, sender: Sender, message: Health | Description) -> None:
        backend.readiness.check()
        message.steps.append(self._step)
        if isinstance(message, Health):
            backend.respond(sender, {"events": backend.packed(message)})
        else:
            self._accounts.served_name = message.name
            text = msgspec.json.encode(message)
            backend.respond(sender, {"description": np.array([[text]], object)})

    def _answer(self, sender: Sender, chunks: list[Chunk]) -> None:
        with self._lock:
            state = self._channels.state_for(chunks[-1], time.monotonic())
            update = state.take(chunks)
        if state.unwanted or state.is_broken:
            self._report_now.set()
        if update and chunks[-1].is_shared:
            _answer_frontend(sender, update)
        elif update and update.updates:
            try:
                _answer_caller(sender, state, *update.updates.values())
            except Exception as error:
                if update.is_last:
                    raise
                with self._lock:
                    state.fail_streams(backend.failure_of(error))
                backend.respond(sender, {})
        else:
            backend.respond(sender, {})

    def _keep_reporting(self) -> None:
        """Renew leases, stop what nobody wants, reap what Triton dropped, and publish metrics."""
        published_at, failed_reports = 0.0, 0
        while True:
            self._report_now.wait(_REPORT_SECONDS)
            self._report_now.clear()
            if self._is_closing:
                return
            try:
                self._report()
                failed_reports = 0
            except Exception as error:
                failed_reports += 1
                if failed_reports == 1:
                    log.exception("postprocessing could not report")
                elif failed_reports == _MAX_FAILED_REPORTS:
                    backend.readiness.lose("cannot renew its streams' leases", error)
            if time.monotonic() - published_at >= _REPORT_SECONDS:
                published_at = time.monotonic()
                self._publish()

    def _publish(self) -> None:
        """No stream depends on the metrics, so their failure is only logged."""
        try:
            with self._lock:
                live, waiting = self._channels.live_streams, self._channels.waiting_streams
            self._accounts.publish(live, waiting)
            self._can_publish = True
        except Exception:
            if self._can_publish:
                log.exception("postprocessing could not publish its metrics")
            self._can_publish = False

    def _report(self) -> None:
        with self._lock:
            report = self._channels.take_report(time.monotonic())
        if report == Report():
            return
        try:
            closed = backend.send_report(self._engine_step, report)
        except UnavailableError as error:
            if self._reaches_engine:  # While Triton stops, every report fails.
                log.warning("%s", error)
            self._reaches_engine = False
            return
        self._reaches_engine = True
        with self._lock:
            self._channels.reap(closed, time.monotonic())


def _answer_frontend(sender: Sender, news: ChannelUpdate) -> None:
    try:
        backend.respond(sender, {"events": backend.packed(pack_updates(news))})
    except Exception as error:  # Most likely shared memory has no room for a long answer.
        fail_large_updates(news, backend.failure_of(error))
        backend.respond(sender, {"events": backend.packed(pack_updates(news))})


def _answer_caller(sender: Sender, state: ChannelState, update: Update) -> None:
    """On a private channel, a failure is Triton's own kind of error, after the text so far."""
    failure, update.failure = update.failure, None
    if state.plain_outputs:
        outputs = state.plain_outputs.of(update)
    else:
        outputs = {"events": backend.packed(update)} if update.events or not failure else {}
    if outputs or not failure:
        backend.respond(sender, outputs, final=not failure)
    if failure:
        backend.fail(sender, failure)
