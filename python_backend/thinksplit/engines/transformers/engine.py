"""A real model on a CPU or any GPU, for trying things out. It does not batch.

All work runs on one worker thread, a short slice at a time. The thread's queue is first come, first
served, and a generation asks for its next slice only after its last: so streams alternate, and none
runs ahead of its consumer.
"""

import asyncio
import os
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

from thinksplit.engines.base import EngineSetup, Generation, Output
from thinksplit.engines.options import read_options
from thinksplit.engines.transformers.options import TransformersOptions
from thinksplit.errors import GenerationError, RequestError, SetupError
from thinksplit.protocol.sampling import Guide, Sampling


class TransformersEngine:
    applies = frozenset(
        {
            "temperature",
            "top_p",
            "top_k",
            "min_p",
            "repetition_penalty",
            "presence_penalty",
            "frequency_penalty",
            "seed",
            "logit_bias",
            "min_tokens",
            "ignore_eos",
            "logprobs",
            "cache_salt",
            "lora",
        }
    )

    takes_grammars = True

    def __init__(self, setup: EngineSetup) -> None:
        options = read_options("transformers", TransformersOptions, setup.options)
        context_length = options.context_length or setup.checkpoint.context_length
        # PyTorch reads this on import. Its threads otherwise spin while they wait for each other,
        # which made tokens seven times slower on a machine with other work.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        try:
            from thinksplit.engines.llguidance import grammar_of
            from thinksplit.engines.transformers.decoding import Decoder
        except ImportError as error:
            raise SetupError(
                f"the transformers engine needs thinksplit's [transformers] extra: {error}"
            ) from None
        if context_length is None:
            raise SetupError(
                f"found no config.json with a context length for {setup.model}; "
                "set the engine option context_length"
            )
        self.context_length = context_length
        self._grammar_of = grammar_of
        self._places = asyncio.Semaphore(options.max_running)
        self._worker = ThreadPoolExecutor(1, "thinksplit-transformers")
        self._decoder = self._worker.submit(Decoder, setup, options).result()

    def check(self, sampling: Sampling, guide: Guide | None) -> None:
        for token in sampling.logit_bias:
            if not 0 <= token < self._decoder.vocabulary.size:
                raise RequestError(
                    f"logit_bias: the model has no token {token}", param="logit_bias"
                )
        if guide:
            self._grammar_of(guide)

    def ignored(self, sampling: Sampling) -> dict[str, str]:
        return {}

    def failure(self) -> None:
        return None

    async def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        loop = asyncio.get_running_loop()
        async with self._places:
            slices = self._decoder.slices(generation)
            try:
                while True:
                    output = await loop.run_in_executor(self._worker, next, slices)
                    yield output
                    if output.finish_reason:
                        return
            except (RequestError, GenerationError):
                raise
            except Exception as error:  # Out of memory, most likely. Other streams may go on.
                raise GenerationError(f"the model failed: {error}") from error
            finally:
                # Queued, this follows a slice that is still running, and precedes any next leg.
                self._worker.submit(slices.close)

    def close(self) -> None:
        self._worker.shutdown()
        del self._decoder
