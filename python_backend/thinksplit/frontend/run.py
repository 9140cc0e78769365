"""One job on its way through Triton: a stream on the channel for each of its choices."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from thinksplit.chat import Prompt
from thinksplit.frontend.channel import Channel
from thinksplit.frontend.job import Job
from thinksplit.protocol.messages import Submission, Update
from thinksplit.protocol.options import Defaults
from thinksplit.split.events import Finish

Write = Callable[[int, Update], None]
"""Takes a choice's index, and an update that has events."""


class Run:
    """Its updates wait in `backlog` until `pass_to` says where they go."""

    def __init__(
        self, channel: Channel, job: Job, request_id: str, defaults: Defaults, response_id: str = ""
    ) -> None:
        self.ignored_fields: set[str] = set()
        """The sampling fields that the engine does not apply. Complete once it is admitted."""
        self.unenforced = ""
        self.input_tokens = 0
        self.backlog: list[tuple[int, Update]] = []
        self._channel = channel
        self._spellings = job.spellings
        self._unsubmitted = list(submissions_of(job, request_id, defaults, response_id))
        self._write: Write | None = None
        self._on_end: Callable[[Run], None] | None = None
        self._on_admission: Callable[[], None] | None = None
        self._unadmitted: set[int] = set()
        self._unfinished: dict[int, int] = {}
        """Each with its stream's number."""
        self._error: Exception | None = None
        self._is_decided = asyncio.Event()
        self._has_ended = asyncio.Event()

    def start(
        self, on_end: Callable[["Run"], None], on_admission: Callable[[], None] | None = None
    ) -> None:
        self._on_end, self._on_admission = on_end, on_admission
        # A run lasts for minutes, and must not keep its prompts in memory for that long.
        submissions, self._unsubmitted = self._unsubmitted, []
        choices = range(sum(each.choices for each in submissions))
        self._unadmitted.update(choices)
        receivers = [partial(self._receive, choice) for choice in choices]
        self._unfinished.update(enumerate(self._channel.submit(submissions, receivers)))

    async def admitted(self) -> None:
        """Waits until all choices are admitted. Raises if the run has ended before that."""
        await self._is_decided.wait()
        if self._unadmitted and self._error:
            raise self._error

    def pass_to(self, write: Write) -> None:
        for choice, update in self.backlog:
            write(choice, update)
        self.backlog, self._write = [], write if self._unfinished else None

    async def ended(self) -> None:
        """Waits until all choices have finished. Raises if one has failed instead."""
        await self._has_ended.wait()
        if self._error:
            raise self._error

    def abort(self, error: Exception) -> None:
        """Ends with this error and stops the engine, unless all choices have finished."""
        if self._unfinished:
            self._error = error
            for number in self._unfinished.values():
                self._channel.cancel(number)
            self._unfinished.clear()
            self._end()

    def _receive(self, choice: int, update: Update) -> None:
        events = update.events
        if self._unadmitted and (events or not update.failure):
            self._admit(choice, update)
        if events:
            if self._write:
                self._write(choice, update)
            else:
                self.backlog.append((choice, update))
            if type(events[-1]) is Finish and self._unfinished:
                del self._unfinished[choice]
                if not self._unfinished:
                    self._end()
        if failure := update.failure:
            param = failure.param and self._spellings.get(failure.param, failure.param)
            self.abort(msgspec.structs.replace(failure, param=param).exception())

    def _admit(self, choice: int, update: Update) -> None:
        self._unadmitted.discard(choice)
        self.ignored_fields.update(update.ignored_fields)
        self.unenforced = update.unenforced or self.unenforced
        self.input_tokens = update.input_tokens
        if not self._unadmitted:
            self._is_decided.set()
            if self._on_admission:
                self._on_admission()

    def _end(self) -> None:
        self._is_decided.set()
        self._has_ended.set()
        if self._on_end:
            self._on_end(self)
        # They lead back to this run. Left to the garbage collector, that would stall all streams.
        self._write = self._on_end = self._on_admission = None


def submissions_of(
    job: Job, request_id: str, defaults: Defaults, response_id: str = ""
) -> Iterator[Submission]:
    split_config = msgspec.json.encode(job.split).decode()
    sampling_config = msgspec.json.encode(job.sampling).decode()
    for prompt in job.prompts:
        text, ids = (prompt, []) if isinstance(prompt, Prompt) else (Prompt(""), prompt)
        yield Submission(
            choices=job.choices_per_prompt,
            request_id=request_id,
            response_id="" if response_id == request_id else response_id,
            is_streamed=job.stream,
            text_input=text.text,
            literal_spans=list(text.literal_spans),
            prompt_ids=ids,
            token_options=job.token_options,
            split_config=split_config,
            sampling_config=sampling_config,
            defaults=defaults,
        )
