"""The real planner and scheduler on an engine that does as its prompt says."""

import asyncio
from functools import cache

import msgspec
import numpy as np

from tests import assets
from thinksplit.chat import ChatFormat
from thinksplit.checkpoint import Checkpoint
from thinksplit.engines.base import EngineSetup, Output
from thinksplit.errors import GenerationError, RequestError
from thinksplit.generation.planner import Planner
from thinksplit.generation.scheduler import Scheduler
from thinksplit.protocol.messages import (
    Batch,
    Chunk,
    Description,
    LoadedStep,
    RequestContext,
    SplitContext,
)
from thinksplit.protocol.sampling import TokenLogprobs
from thinksplit.protocol.settings import Settings
from thinksplit.splitter import Splitter

STEP = 0.02
WORD = " tide"
PIECES_TO_READ = 8


@cache
def model():
    checkpoint = Checkpoint.open(assets.small_qwen3_vocabulary())
    return checkpoint, Splitter(checkpoint, "qwen3")


def encode(text):
    return model()[0].tokenizer.encode(text, add_special_tokens=False).ids


class SteppingEngine:
    """Writes one word a step for all its streams together, as a batch on a GPU does."""

    context_length = 100_000
    applies = frozenset({"logprobs", "min_tokens", "temperature"})
    takes_grammars = False

    def __init__(self):
        self.running = 0
        self.is_dead = False
        self.generations = []
        self._step = None

    def check(self, sampling, guide):
        pass

    def ignored(self, sampling):
        return {"seed": "it draws nothing"} if sampling.seed is not None else {}

    def failure(self):
        return None

    async def generate(self, generation):
        self.generations.append(generation)
        order = model()[0].tokenizer.decode(generation.prompt_ids)
        if order == "refuse":
            raise RequestError("the engine refuses", param="prompt")
        word = encode(WORD)
        logprobs = [] if generation.sampling.logprobs is None else [TokenLogprobs(-0.5, [])]
        self.running += 1
        try:
            for _ in range(PIECES_TO_READ if order == "read" else 0):
                await asyncio.sleep(1)
                yield Output([])
            for count in range(1, generation.max_tokens + 1):
                await (asyncio.Event() if order == "hang" else self._next_step()).wait()
                if self.is_dead or (order == "fail" and count == 3):
                    raise GenerationError("the engine fails")
                if order == "odd" and count == 3:
                    word = [np.int32(token_id) for token_id in word]
                if order == "surrogate" and count == 3:
                    raise GenerationError("cannot open b\udcc3d")
                if order == "cancel" and count == 3:
                    raise asyncio.CancelledError
                yield Output(word, "length" if count == generation.max_tokens else None, logprobs)
        finally:
            self.running -= 1

    def _next_step(self):
        if self._step is None or self._step.is_set():
            self._step = asyncio.Event()
            asyncio.get_running_loop().call_later(STEP, self._step.set)
        return self._step


def start_scheduler(recorder=None, **settings):
    checkpoint, splitter = model()
    engine = SteppingEngine()
    setup = EngineSetup("model", checkpoint, splitter.end_ids)
    planner = Planner(engine, setup, splitter, default_max_tokens=16384)
    return Scheduler(planner, Settings(tokenizer="model", **settings), recorder), engine


def description(ensemble, **limits):
    return Description(
        name=ensemble,
        family="qwen3",
        engine_step="tensorrt_llm",
        steps=[LoadedStep(f"{ensemble}_preprocessing", "first load")],
        chat=ChatFormat(template=assets.template("qwen3")),
        **{"max_live_requests": 2048, "max_waiting_bytes": 2**26} | limits,
    )


def context(tokens, *, is_streamed=True, **fields):
    split = SplitContext(request_id="id", received_at=0, is_streamed=is_streamed)
    return RequestContext(split=split, sampling={"max_tokens": tokens}, **fields)


def submit_batch(scheduler, channel, contexts, prompt):
    prompt_ids = encode(prompt)
    for each in contexts.values():
        each.split.input_tokens = len(prompt_ids)
    scheduler.submit_batch(Batch(channel, contexts), prompt_ids * len(contexts))


class Request:
    """One of Triton's requests, which takes nothing after its final response."""

    def __init__(self, on_chunk=None):
        self.chunks = []
        self.has_ended = False
        self.was_cancelled = False
        self.failing_sends = 0
        self._on_chunk = on_chunk

    def send(self, chunk, *, is_final):
        packed = msgspec.msgpack.encode(chunk)
        if self.failing_sends:
            self.failing_sends -= 1
            raise MemoryError("shared memory is full")
        if self.has_ended:  # The scheduler would take an ordinary exception for a failed send.
            raise SystemExit("a response after the final one")
        self.has_ended = is_final
        self.chunks.append(msgspec.msgpack.decode(packed, type=Chunk))
        if self._on_chunk:
            self._on_chunk(self.chunks[-1])

    def is_cancelled(self):
        return self.was_cancelled

    def end(self):
        assert not self.has_ended
        self.has_ended = True

    def count_tokens(self, number=0):
        return sum(len(chunk.tokens.get(number, ())) for chunk in self.chunks)

    def outcome(self, number=0):
        """The finish reason or the failure, of which there must be exactly one."""
        (end,) = [chunk.ends[number] for chunk in self.chunks if number in chunk.ends]
        return end.outcome
