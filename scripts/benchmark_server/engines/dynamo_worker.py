"""dynamo_worker.py MODEL_FOLDER MODEL_NAME RECORDING: a fake engine as a Dynamo worker."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import uvloop
from dynamo import llm, runtime  # type: ignore[import-not-found]


class _Engine:
    """Steps all streams together, with one timer for all of them."""

    def __init__(self, token_ids: list[int], rate: float) -> None:
        self._token_ids = token_ids
        self._rate = rate
        self._stepped: asyncio.Event | None = None

    async def generate(self, request: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
        token_ids = self._token_ids[: request["stop_conditions"]["max_tokens"]]
        started, played = self._step(), 0
        while (due := self._step() - started) < len(token_ids):
            if due > played:
                yield {"token_ids": token_ids[played:due]}
                played = due
            await self._next_step()
        reason = "stop" if token_ids == self._token_ids else "length"
        yield {"token_ids": token_ids[played:], "finish_reason": reason}

    def _step(self) -> int:
        return int(time.monotonic() * self._rate)

    async def _next_step(self) -> None:
        if self._stepped is None or self._stepped.is_set():
            self._stepped = asyncio.Event()
            # Timers count whole milliseconds, and one that fires early finds no token due.
            delay = (self._step() + 1) / self._rate - time.monotonic() + 0.001
            asyncio.get_running_loop().call_later(delay, self._stepped.set)
        await self._stepped.wait()


async def main(folder: str, name: str, recording_file: str) -> None:
    recording = json.loads(Path(recording_file).read_text())
    node = runtime.DistributedRuntime(asyncio.get_running_loop(), "file", "tcp", event_plane="zmq")
    endpoint = node.endpoint("dynamo.backend.generate")
    config = llm.ModelRuntimeConfig()
    config.reasoning_parser = "qwen3"
    await llm.register_model(
        llm.ModelInput.Tokens,
        llm.ModelType.Chat,
        endpoint,
        folder,
        name,
        worker_type=llm.WorkerType.Aggregated,
        runtime_config=config,
    )
    await endpoint.serve_endpoint(_Engine(recording["token_ids"], recording["rate"]).generate)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
