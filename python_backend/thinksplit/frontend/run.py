"""One job on its way through Triton: an ensemble request for each choice.

Triton's responses are always read at once and to their end, whatever the HTTP client does. To end
early, the engine is told to stop, and the rest is read and dropped.
"""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

import msgspec

from thinksplit.errors import GenerationError, UnavailableError
from thinksplit.frontend.job import Job
from thinksplit.frontend.models import ServedModel
from thinksplit.frontend.triton_client import Triton, Value
from thinksplit.protocol.messages import Update
from thinksplit.split.events import Finish

log = logging.getLogger("thinksplit")

MAX_BACKLOG_BYTES = 4 * 2**20
"""How far a streaming client may fall behind."""
_BYTES_PER_UPDATE = 300
"""Roughly what the objects of one waiting update weigh beside its text."""

_decode_update = msgspec.msgpack.Decoder(Update).decode


class Run:
    def __init__(self, triton: Triton, model: ServedModel, job: Job, job_id: str) -> None:
        if model.failure:
            raise UnavailableError(model.failure)
        self.ignored_fields: set[str] = set()
        """The sampling fields that the engine does not apply. Complete once `answered` returns."""
        self._triton = triton
        self._model = model
        self._is_streamed = job.stream
        self._error: Exception | None = None
        self._backlog: list[tuple[int, Update]] = []
        self._backlog_bytes = 0
        self._news = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

        requests = _ensemble_inputs(job)
        self._unadmitted = set(range(len(requests)))
        self._unfinished = {choice: f"{job_id}/{choice}" for choice in self._unadmitted}
        """Each with its cancel key."""
        model.runs.add(self)
        for choice, inputs in enumerate(requests):
            inputs["cancel_key"] = self._unfinished[choice]
            self._start(self._read(choice, inputs, job_id))

    @property
    def is_over(self) -> bool:
        return not self._unfinished and not self._backlog and self._error is None

    async def answered(self) -> None:
        """Wait until each choice has said something: its admission, or else its whole answer."""
        while self._unadmitted:
            if self._error:
                raise self._error
            await self._wait()

    async def updates(self) -> list[tuple[int, Update]]:
        """All that has come since the last call, which is nothing after a `nudge`."""
        if not self._backlog and not self._error:
            await self._wait()
        if self._error and not self._backlog:
            raise self._error
        backlog, self._backlog, self._backlog_bytes = self._backlog, [], 0
        return backlog

    def nudge(self) -> None:
        self._news.set()

    def abort(self, error: Exception, is_hopeless: bool = False) -> None:
        """End with this error, unless all is said. If `is_hopeless`, Triton is not waited for."""
        if is_hopeless:
            for task in self._tasks:
                task.cancel()
        if self._unfinished:
            self._error = error
            for cancel_key in self._unfinished.values():
                self._start(self._stop(cancel_key))
            self._unfinished.clear()
            self._news.set()

    async def _wait(self) -> None:
        self._news.clear()
        await self._news.wait()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not self._tasks:
            self._model.runs.discard(self)

    async def _read(self, choice: int, inputs: dict[str, Value], job_id: str) -> None:
        try:
            async for data in self._triton.infer(self._model.ensemble, inputs, "events", job_id):
                if choice in self._unfinished:
                    self._receive(choice, data)
            if choice in self._unfinished:
                raise GenerationError("Triton ended the stream before its last event")
        except Exception as error:
            self.abort(error)

    def _receive(self, choice: int, data: bytes) -> None:
        update = _decode_update(data)
        self._unadmitted.discard(choice)
        self.ignored_fields.update(update.ignored_fields)
        self._backlog.append((choice, update))
        self._backlog_bytes += len(data) + _BYTES_PER_UPDATE
        self._news.set()
        if update.events and type(update.events[-1]) is Finish:
            del self._unfinished[choice]
        elif self._backlog_bytes > MAX_BACKLOG_BYTES and self._is_streamed:
            self.abort(GenerationError("the client reads the stream too slowly"))

    async def _stop(self, cancel_key: str) -> None:
        try:
            await self._triton.stop(self._model.description.engine_step, cancel_key)
        except UnavailableError as error:
            log.debug("%s could not be stopped: %s", cancel_key, error)


def _ensemble_inputs(job: Job) -> list[dict[str, Value]]:
    split_config = msgspec.json.encode(job.split).decode()
    requests = []
    for prompt in job.prompts:
        for offset in range(job.choices_per_prompt):
            sampling = job.sampling
            if "seed" in sampling:
                sampling = sampling | {"seed": sampling["seed"] + offset}
            inputs: dict[str, Value] = {
                "text_input": prompt.text,
                "stream": job.stream,
                "return_events": True,
                "split_config": split_config,
                "sampling_config": msgspec.json.encode(sampling).decode(),
            }
            if prompt.literal_spans:
                inputs["literal_spans"] = list(prompt.literal_spans)
            requests.append(inputs)
    return requests
