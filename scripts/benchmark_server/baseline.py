"""An ensemble as upstream shipped it: one message a token, and a stateless `decode` step.

Its engine is the same replay engine, so both sides get their tokens in the same way.
"""

import asyncio
import threading
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils
import uvloop

from thinksplit.checkpoint import Checkpoint
from thinksplit.engines.base import EngineSetup, Generation
from thinksplit.engines.replay.engine import ReplayEngine


class _Step:
    model: str
    replay: Path
    rate: float

    def initialize(self, args: dict[str, str]) -> None:
        self.checkpoint = Checkpoint.open(self.model)


def _input(request: Any, name: str) -> Any:
    return pb_utils.get_input_tensor_by_name(request, name).as_numpy()


def _response(**arrays: Any) -> Any:
    return pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in arrays.items()])


class Preprocessing(_Step):
    def execute(self, requests: list[Any]) -> list[Any]:
        encode = self.checkpoint.tokenizer.encode
        texts = [_input(request, "text_input").item().decode() for request in requests]
        return [_response(input_ids=np.array([encode(text).ids], np.int32)) for text in texts]


class Engine(_Step):
    def initialize(self, args: dict[str, str]) -> None:
        super().initialize(args)
        options = {"file": self.replay, "rate": self.rate}
        self._engine = ReplayEngine(EngineSetup(self.model, self.checkpoint, (), options))
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            prompt_ids = _input(request, "input_ids")[0].tolist()
            generation = Generation(prompt_ids, _input(request, "max_tokens").item())
            work = self._play(generation, request.get_response_sender())
            asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _play(self, generation: Generation, sender: Any) -> None:
        async for output in self._engine.generate(generation):
            for count, token_id in enumerate(output.token_ids, 1):
                is_last = output.finish_reason and count == len(output.token_ids)
                response = _response(
                    output_ids=np.array([[[token_id]]], np.int32),
                    sequence_length=np.array([[1]], np.int32),
                )
                sender.send(
                    response, pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL if is_last else 0
                )


class Postprocessing(_Step):
    def execute(self, requests: list[Any]) -> list[Any]:
        rows = [
            _input(request, "output_ids")[
                0, 0, : _input(request, "sequence_length").item()
            ].tolist()
            for request in requests
        ]
        texts = self.checkpoint.tokenizer.decode_batch(rows, skip_special_tokens=False)
        return [_response(text_output=np.array([[text.encode()]], object)) for text in texts]
