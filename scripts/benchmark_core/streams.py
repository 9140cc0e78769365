"""What a stream costs apart from its tokens: its start, and its memory."""

import gc
import timeit
import tracemalloc
from functools import partial

from scripts.benchmark_core.case import TOOLS, Case
from scripts.benchmark_core.contestants.thinksplit import load
from scripts.benchmark_core.workloads import prompt_of


def start_microseconds(case: Case, prompt_length: int) -> float:
    start = partial(load(case.folder).stream, prompt_of(case, prompt_length), tools=TOOLS)
    return min(timeit.repeat(start, number=200, repeat=25)) / 200 * 1e6


def live_bytes(case: Case, streams: int = 4) -> float:
    """Of a stream that has taken nine tenths of the case, so that it is inside the long part."""
    splitter, ids = load(case.folder), case.ids[: len(case.ids) * 9 // 10]

    def run() -> object:
        stream = splitter.stream(case.prompt_ids, tools=TOOLS)
        for token in ids:
            stream.feed([token])
        return stream

    run()  # Fills the caches that all streams share.
    tracemalloc.start()
    live = [run() for _ in range(streams)]
    gc.collect()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return size / len(live)
