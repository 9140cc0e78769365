"""The first step: refuse a bad request before any GPU work, tokenize, and cut the prompt's tail."""

import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from thinksplit.chat import ChatFormat
from thinksplit.encoding import PromptEncoder
from thinksplit.errors import ContextLengthError, RequestError
from thinksplit.protocol.messages import Context, Description, Report
from thinksplit.steps import backend
from thinksplit.steps.backend import Array, Request, Sender
from thinksplit.steps.inputs import Inputs, sampling_config, split_options

_LONG_PROMPT_BYTES = 8192
"""Longer prompts are tokenized aside, so that short ones never queue behind them."""
_SLICE_CHARACTERS = 2**16


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # The library's own threads would escape the lowered priority of ours.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        backend.log_to_triton()
        self._settings = settings = backend.read_settings(args)
        split_options(settings.split_defaults)
        sampling_config(settings.sampling_defaults)
        checkpoint, self._splitter = settings.open_model(logs_family=True)
        self._encoder = PromptEncoder(checkpoint)
        family = self._splitter.family
        self._description = Description(
            name=settings.served_name or settings.tokenizer,
            family=family.name,
            engine_step=settings.engine_step,
            chat=ChatFormat(
                template=checkpoint.chat_template,
                special_tokens=checkpoint.special_tokens,
                control_tokens=self._encoder.control_tokens,
                history_markers=family.history_markers,
                call_ids=family.call_ids,
            ),
        )
        # On Linux, a nice value belongs to one thread.
        workers = max(1, min(8, len(os.sched_getaffinity(0)) // 2))
        self._aside = ThreadPoolExecutor(workers, "long-prompts", os.nice, (10,))

    def execute(self, requests: list[Request]) -> None:
        for request in requests:
            inputs = Inputs(backend.read_inputs(request))
            job = (request.get_response_sender(), inputs, time.monotonic())
            if len(inputs.values("text_input")[0]) > _LONG_PROMPT_BYTES:
                self._aside.submit(self._answer, *job)
            else:
                self._answer(*job)

    def finalize(self) -> None:
        self._aside.shutdown()
        backend.release_calls()

    def _answer(self, sender: Sender, inputs: Inputs, received_at: float) -> None:
        try:
            outputs = self._prepare(inputs, received_at)
        except Exception as error:  # One request must not fail its batch.
            backend.fail(sender, error)
        else:
            backend.respond(sender, outputs)

    def _prepare(self, inputs: Inputs, received_at: float) -> dict[str, Array]:
        context = Context(version=1, key=uuid.uuid4().hex, received_at=received_at)
        if inputs.flag("describe"):
            context.description = self._description
            return {"context": backend.packed(context)}

        inputs.refuse_ignored(self._splitter.end_ids)
        context.split = inputs.split_options(self._settings.split_defaults)
        context.sampling = inputs.sampling_config(self._settings.sampling_defaults)
        context.cancel_key = inputs.text("cancel_key")
        context.stream = inputs.flag("stream")
        context.return_events = inputs.flag("return_events")

        text = inputs.text("text_input")
        self._refuse_oversized(text)
        prompt_ids = self._encoder.encode(text, inputs.literal_spans())
        if not prompt_ids:
            raise RequestError("the prompt (text_input) is empty")
        context.input_tokens = len(prompt_ids)
        context.prompt_tail = self._splitter.prompt_tail(prompt_ids)
        context.echo = "" if inputs.flag("exclude_input_in_output", default=True) else text
        try:
            packed = backend.packed(context)
        except OverflowError:
            raise RequestError("an integer in the tools does not fit in 64 bits") from None
        return {"context": packed, "input_ids": np.array([prompt_ids], np.int32)}

    def _refuse_oversized(self, text: str) -> None:
        """Tokenizing takes a hundred times a text's size, so a huge one is counted in slices."""
        if len(text) <= 16 * _SLICE_CHARACTERS:
            return
        context_length = backend.tell_engine(self._settings.engine_step, Report())
        count = 0
        for start in range(0, len(text), _SLICE_CHARACTERS):
            count += len(self._encoder.encode_piece(text[start : start + _SLICE_CHARACTERS]))
            if count > 1.1 * context_length:  # Cutting adds a few tokens.
                raise ContextLengthError(
                    f"This model's maximum context length is {context_length} tokens, "
                    f"and the prompt of {len(text)} characters is longer."
                )
