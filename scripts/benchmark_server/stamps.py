"""Notes when the replay engine hands over each token, so that the delay after it is exact."""

import json
import time
from collections.abc import AsyncGenerator
from pathlib import Path

from thinksplit.engines.base import Generation, Output
from thinksplit.engines.replay.engine import ReplayEngine

STAMPED_TOKENS = 251
"""Only a generation with this `max_tokens` is stamped, so that the others run untouched."""


def stamp_into(path: Path) -> None:
    generate = ReplayEngine.generate

    async def stamped(engine: ReplayEngine, generation: Generation) -> AsyncGenerator[Output, None]:
        times: list[float] = []
        try:
            async for output in generate(engine, generation):
                times += [time.monotonic()] * len(output.token_ids)
                yield output
        finally:
            path.write_text(json.dumps(times))

    def choose(engine: ReplayEngine, generation: Generation) -> AsyncGenerator[Output, None]:
        is_stamped = generation.max_tokens == STAMPED_TOKENS
        return (stamped if is_stamped else generate)(engine, generation)

    ReplayEngine.generate = choose  # type: ignore[assignment]
