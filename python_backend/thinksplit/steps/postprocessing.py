"""The third step: one splitter for each live stream.

Each chunk arrives as a request of its own. Failing one in mid-stream would make Triton hold the
ensemble request for ever, so a fault is kept, the engine is stopped, and the last chunk fails.
"""

import threading
import time

import msgspec
import numpy as np

from thinksplit.errors import GenerationError, UnavailableError
from thinksplit.protocol.messages import LEASE_SECONDS, Chunk, Report
from thinksplit.protocol.tensors import error_from_text
from thinksplit.steps import backend
from thinksplit.steps.backend import Request, Sender, log
from thinksplit.steps.metrics import Ledger
from thinksplit.steps.stream_state import Reply

_REPORT_SECONDS = 0.25
_ABANDONED_SECONDS = 2 * LEASE_SECONDS

_decode_chunk = msgspec.msgpack.Decoder(Chunk).decode


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        settings = backend.read_settings(args)
        _, self._splitter = settings.open_model()
        backend.log_to_triton()
        self._engine_step = settings.engine_step
        self._ledger = Ledger(args["model_name"].removesuffix("postprocessing") + "ensemble")
        self._lock = threading.Lock()
        self._replies: dict[str, Reply] = {}
        self._heard: set[str] = set()
        self._unwanted: set[str] = set()
        self._lag = 0.0
        self._is_closing = False
        self._report_now = threading.Event()
        self._keeper = threading.Thread(target=self._keep_house, name="keeper", daemon=True)
        self._keeper.start()

    def execute(self, requests: list[Request]) -> None:
        by_stream: dict[str, list[tuple[Request, Chunk]]] = {}
        for request in requests:
            try:
                chunk = _decode_chunk(backend.read_input(request, "chunk").data)
            except msgspec.MsgspecError as error:
                backend.fail(request.get_response_sender(), GenerationError(f"bad chunk: {error}"))
            else:
                by_stream.setdefault(chunk.key, []).append((request, chunk))
        for arrivals in by_stream.values():
            # A stream's chunks that waited together get one response together.
            *earlier, (request, chunk) = arrivals
            with self._lock:
                for each in arrivals:
                    reply = self._take(*each)
                if chunk.is_last:
                    self._replies.pop(chunk.key, None)
            for unanswered, _ in earlier:
                backend.respond(unanswered.get_response_sender(), {})
            self._answer(request.get_response_sender(), chunk, reply)

    def finalize(self) -> None:
        self._is_closing = True
        self._report_now.set()
        self._keeper.join(timeout=5)
        self._ledger.close()
        backend.release_calls()

    def _take(self, request: Request, chunk: Chunk) -> Reply | None:
        """None for a description, and for a stream that began before this process or was reaped."""
        if chunk.context and chunk.context.description:
            return None
        reply = self._replies.get(chunk.key)
        try:
            if chunk.context:
                reply = Reply(self._splitter, chunk.context, request.request_id())
                self._replies[chunk.key] = reply
            if reply:
                reply.take(chunk)
        except Exception as error:  # A bug in one stream must not fail its batch.
            log.exception("splitting failed")
            if reply:
                reply.error = GenerationError(f"splitting failed: {error!r}")
        if not chunk.is_last:
            self._heard.add(chunk.key)
            self._lag = time.monotonic() - chunk.sent_at
            if not (reply and reply.wants_tokens):
                self._unwanted.add(chunk.key)
                self._report_now.set()
        return reply

    def _answer(self, sender: Sender, chunk: Chunk, reply: Reply | None) -> None:
        if chunk.context and chunk.context.description:
            description = msgspec.json.encode(chunk.context.description)
            backend.respond(sender, {"description": np.array([[description]], object)})
        elif not chunk.is_last:
            backend.respond(sender, reply.outputs() if reply else {})
        elif reply is None:
            lost = GenerationError("postprocessing does not know this stream")
            backend.fail(sender, error_from_text(chunk.error) if chunk.error else lost)
        else:
            self._ledger.record_end(reply)
            outputs = reply.outputs()
            if outputs:
                backend.respond(sender, outputs, final=not reply.error)
            if reply.error:
                backend.fail(sender, reply.error)

    def _keep_house(self) -> None:
        """Renew leases, stop what nobody wants, reap what Triton dropped, and publish metrics."""
        swept_at = 0.0
        while not self._is_closing:
            self._report_now.wait(_REPORT_SECONDS)
            self._report_now.clear()
            with self._lock:
                report = Report(list(self._heard), list(self._unwanted), self._lag)
                self._heard, self._unwanted = set(), set()
            if report.heard and not self._is_closing:
                try:
                    backend.tell_engine(self._engine_step, report)
                except UnavailableError as error:
                    log.warning("%s", error)
            if time.monotonic() - swept_at >= _REPORT_SECONDS:
                swept_at = time.monotonic()
                self._sweep(swept_at)

    def _sweep(self, now: float) -> None:
        with self._lock:
            for key, reply in list(self._replies.items()):
                if now - reply.heard_at > _ABANDONED_SECONDS + self._lag:
                    self._ledger.record_end(self._replies.pop(key))
            live_streams = len(self._replies)
        self._ledger.publish(live_streams)
