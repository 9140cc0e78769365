"""The first step: refuse a bad request before any GPU work, tokenize, and cut the prompt's tail."""

import os
import time
import uuid
from collections.abc import Callable, Collection
from functools import partial

import msgspec
import numpy as np

from thinksplit.chat import ChatFormat
from thinksplit.encoding import PromptEncoder
from thinksplit.errors import ContextLengthError, RequestError, StoppedError
from thinksplit.protocol.errors import STOPPED
from thinksplit.protocol.limits import LARGE_REQUEST_SIZE
from thinksplit.protocol.messages import (
    COMMAND_PARAMETER,
    Batch,
    Command,
    Description,
    Health,
    ReadChannel,
    RequestContext,
    SplitContext,
    Submission,
    Submit,
    Tokenize,
    Tokens,
)
from thinksplit.protocol.options import Defaults, check_split, merge_split
from thinksplit.protocol.sampling import Given, check_sampling
from thinksplit.steps import backend
from thinksplit.steps.backend import Request, Sender
from thinksplit.steps.inputs import Inputs
from thinksplit.steps.long_prompts import LongPrompts

_SLICE_CHARACTERS = 2**16
_NOTICEABLE_WAIT_SECONDS = 0.05
"""Asking whether a request is still wanted takes a millisecond, and pays only after a wait."""

_decode_command = msgspec.json.Decoder(Command).decode
_decode_submissions = msgspec.json.Decoder(list[Submission]).decode

_Prepared = tuple[RequestContext | Batch | Tokens, list[int]]
"""For the tensors `context` and `input_ids`."""


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        # The library's own threads would escape the lowered priority of ours.
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        backend.log_to_triton()
        self._settings = settings = backend.read_settings(args)
        self._step = backend.loaded_step(args)
        check_split(settings.split_defaults)
        split = {name: it for name, it in settings.split_defaults.items() if it is not None}
        self._defaults = Defaults(split, check_sampling(settings.sampling_defaults))
        checkpoint, self._splitter = settings.open_model(logs_family=True)
        self._encoder = PromptEncoder(checkpoint)
        self._tokenizer = checkpoint.tokenizer
        self._highest_id = max(self._splitter.compiled.lexicon.vocabulary.pieces)
        family = self._splitter.family
        self._description = Description(
            name=settings.served_name or settings.tokenizer,
            family=family.name,
            engine_step=settings.engine_step,
            max_waiting_bytes=settings.max_waiting_bytes,
            steps=[self._step],
            sampling_defaults=self._defaults.sampling,
            chat=ChatFormat.of(checkpoint, family),
        )
        self._long_prompts = LongPrompts(settings.max_waiting_bytes)

    def is_ready(self) -> bool:
        """Triton asks this in its releases since March 2026."""
        return backend.readiness.failure is None

    def execute(self, requests: list[Request]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            try:
                self._take(request, sender)
            except BaseException as error:  # A panic in the tokenizer's Rust is no `Exception`.
                backend.fail(sender, backend.failure_of(error))

    def finalize(self) -> None:
        self._long_prompts.close()
        backend.release_calls()

    def _take(self, request: Request, sender: Sender) -> None:
        backend.readiness.check()
        inputs, command = Inputs(backend.read_inputs(request)), _read_command(request)
        if isinstance(command, Health):
            backend.respond(sender, {"context": backend.packed(Health([self._step]))})
        elif isinstance(command, ReadChannel):
            backend.respond(sender, {"context": backend.packed(command)})
        elif inputs.flag("describe"):
            backend.respond(sender, {"context": backend.packed(self._description)})
        elif isinstance(command, Tokenize):
            self._answer_aside(sender, partial(self._tokenize, command, inputs), inputs.size, "")
        elif isinstance(command, Submit):
            work = partial(self._prepare_batch, command.channel, inputs, time.monotonic())
            if command.is_large:
                self._answer_aside(sender, work, inputs.size, command.cancel_key)
            else:
                _answer(sender, work)
        else:
            request_id = request.request_id() or uuid.uuid4().hex
            work = partial(self._prepare_alone, inputs, request_id, time.monotonic())
            if (size := inputs.size) > LARGE_REQUEST_SIZE:
                self._answer_aside(sender, work, size, inputs.text("cancel_key"))
            else:
                _answer(sender, work)

    def _answer_aside(
        self, sender: Sender, work: Callable[[], _Prepared], size: int, cancel_key: str
    ) -> None:
        queued_at = time.monotonic()

        def answer_if_wanted() -> None:
            try:
                has_waited = time.monotonic() - queued_at > _NOTICEABLE_WAIT_SECONDS
                if has_waited and self._is_abandoned(sender, cancel_key):
                    raise StoppedError(STOPPED)
                _answer(sender, work)
            except BaseException as error:
                backend.fail(sender, backend.failure_of(error))

        self._long_prompts.submit(size, answer_if_wanted)

    def _is_abandoned(self, sender: Sender, cancel_key: str) -> bool:
        """Stops go to the engine step, which remembers those that find no stream."""
        if sender.is_cancelled():
            return True
        return bool(cancel_key) and backend.was_stopped(self._settings.engine_step, cancel_key)

    def _prepare_alone(self, inputs: Inputs, request_id: str, received_at: float) -> _Prepared:
        return self._prepare(inputs, [self._defaults], request_id, received_at)

    def _prepare_batch(self, channel: str, inputs: Inputs, received_at: float) -> _Prepared:
        batch = Batch(channel)
        all_ids: list[int] = []
        for each in _decode_submissions(inputs.values("text_input")[0]):
            defaults = [each.defaults, self._defaults]
            try:
                context, ids = self._prepare(
                    Inputs.of(each), defaults, each.request_id, received_at
                )
            except Exception as error:
                # Triton's own errors are only text, and would fail the whole batch.
                batch.refusals |= dict.fromkeys(each.numbers, backend.failure_of(error))
            else:
                context.choices, context.split.response_id = each.choices, each.response_id
                batch.contexts[each.first_number] = context
                all_ids += ids
        return batch, all_ids

    def _prepare(
        self, inputs: Inputs, defaults: list[Defaults], request_id: str, received_at: float
    ) -> tuple[RequestContext, list[int]]:
        inputs.refuse_ignored(self._splitter.end_ids)
        options = merge_split(inputs.split(), defaults, inputs.stop_words())
        sampling = inputs.sampling()
        if token_options := inputs.token_options:
            self._check_stop_ids(token_options.stop_ids, sampling)

        text = inputs.text("text_input")
        prompt_ids = self._prompt_ids(text, inputs)
        if not prompt_ids:
            raise RequestError("the prompt (text_input) is empty")
        split = SplitContext(
            request_id=request_id,
            served_name=self._description.name,
            received_at=received_at,
            is_streamed=inputs.flag("stream"),
            returns_events=inputs.flag("return_events"),
            input_tokens=len(prompt_ids),
            prompt_tail=self._splitter.prompt_tail(prompt_ids),
            echo="" if inputs.flag("exclude_input_in_output", default=True) else text,
            options=options,
            token_options=token_options,
            prompt_ids=tuple(prompt_ids) if token_options and token_options.returns_ids else (),
        )
        context = RequestContext(
            split=split, sampling=sampling, defaults=defaults, cancel_key=inputs.text("cancel_key")
        )
        try:
            msgspec.msgpack.encode(context)  # Any later, an error would fail the whole batch.
        except OverflowError:
            message = "an integer in the tools does not fit in 64 bits"
            raise RequestError(message, param="tools") from None
        return context, prompt_ids

    def _tokenize(self, command: Tokenize, packed: Inputs) -> _Prepared:
        inputs = Inputs.of(msgspec.json.decode(packed.values("text_input")[0], type=Submission))
        tokens = Tokens(self._prompt_ids(inputs.text("text_input"), inputs))
        if command.with_pieces:
            tokens.pieces = [self._tokenizer.id_to_token(each) or "" for each in tokens.ids]
        if command.with_text:
            tokens.text = self._encoder.decode(tokens.ids)
        return tokens, []

    def _prompt_ids(self, text: str, inputs: Inputs) -> list[int]:
        if inputs.prompt_ids:
            self._check_ids(inputs.prompt_ids, "the list of token ids")
            return inputs.prompt_ids
        self._refuse_oversized(text)
        adds_bos = not inputs.token_options or inputs.token_options.adds_bos
        return self._encoder.encode(text, inputs.literal_spans(), adds_bos)

    def _check_stop_ids(self, stop_ids: frozenset[int], sampling: Given) -> None:
        self._check_ids(stop_ids, "stop_token_ids")
        if sampling.get("min_tokens") and not stop_ids.issubset(self._splitter.end_ids):
            message = "min_tokens holds back only the model's end tokens, and no stop_token_ids"
            raise RequestError(message, param="stop_token_ids")

    def _check_ids(self, token_ids: Collection[int], what: str) -> None:
        """On a GPU, an id out of range would take the whole process down."""
        if (highest := max(token_ids, default=0)) > self._highest_id:
            raise RequestError(f"{what} has {highest}, and the ids end at {self._highest_id}")

    def _refuse_oversized(self, text: str) -> None:
        """Tokenizing takes a hundred times a text's size, so a huge one is counted in slices."""
        if len(text) <= 16 * _SLICE_CHARACTERS:
            return
        context_length = backend.ask_context_length(self._settings.engine_step)
        count = 0
        for start in range(0, len(text), _SLICE_CHARACTERS):
            count += len(self._encoder.encode_piece(text[start : start + _SLICE_CHARACTERS]))
            if count > 1.1 * context_length:  # Cutting adds a few tokens.
                raise ContextLengthError(
                    f"This model's maximum context length is {context_length} tokens, "
                    f"and the prompt of {len(text)} characters is longer."
                )


def _answer(sender: Sender, work: Callable[[], _Prepared]) -> None:
    message, prompt_ids = work()
    outputs = {"context": backend.packed(message)}
    if prompt_ids:
        outputs["input_ids"] = np.array([prompt_ids], np.int32)
    backend.respond(sender, outputs)


def _read_command(request: Request) -> Command | None:
    text = msgspec.json.decode(request.parameters() or "{}").get(COMMAND_PARAMETER)
    try:
        command: Command | None = None if text is None else _decode_command(text)
    except (msgspec.DecodeError, TypeError) as error:
        raise RequestError(
            f"the parameter {COMMAND_PARAMETER} is for the frontend: {error}"
        ) from None
    return command
