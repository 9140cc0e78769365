#!/usr/bin/env python3
"""Sends a long run of mixed requests to a replay server, and checks what they leave behind."""

import argparse
import asyncio
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from load_tests import aftermath
from load_tests.async_client import Tally, exchanges, send_all
from load_tests.memory import MemoryLog
from load_tests.replay_server import SERVED_NAME, ReplayServer
from load_tests.script import MODEL, Script
from thinksplit.checkpoint import Checkpoint
from thinksplit.cli.flags import number

_ROUNDS = 10
_WARM_UP_ROUNDS = 2
_TOKENS_A_SECOND = 400
"""Slow enough that an abandoned reply, which would take ten seconds, is still being generated."""
_SETTLE_SECONDS = 5
"""Less than those ten seconds, so that a stream that nobody stopped is found alive."""
_SHUTDOWN_SECONDS = 20
"""Far less than the time for which the server would wait for a live request."""
_STORE_BYTES = 2**20
"""The store of responses is then full after the warm-up, so that any later growth is a leak."""


def main() -> int:
    args = _parser().parse_args()
    checkpoint = Checkpoint.open(args.tokenizer)
    script, tally = Script(checkpoint.tokenizer), Tally()
    flags = [f"--response-store-bytes={_STORE_BYTES}"]
    with ReplayServer(checkpoint.folder, script.recordings(), _TOKENS_A_SECOND, flags) as server:
        memory = _soak(server, script, tally, args)
        settled = partial(aftermath.settled, seconds=_SETTLE_SECONDS)
        abandoned = tally.endings["left"] + tally.endings["left early"]
        faults = {
            "no failed request or wrong split": [
                f"{count} times {failure}" for failure, count in tally.failures.most_common(10)
            ],
            "no live stream": settled(lambda: aftermath.live_state(server)),
            "every request accounted for": settled(
                lambda: aftermath.unaccounted(tally.endings, aftermath.counted_endings(server))
            ),
            "nothing in flight in Triton": settled(lambda: aftermath.in_flight(server, abandoned)),
            f"no growth over {args.max_growth:g} MiB": aftermath.grown(memory, args.max_growth),
        }
        print(f"\nClients saw:    {dict(sorted(tally.endings.items()))}")
        print(f"Server counted: {dict(sorted(aftermath.counted_endings(server).items()))}")
        started = time.monotonic()
        faults["a clean shutdown"] = aftermath.unclean_shutdown(server, memory, _SHUTDOWN_SECONDS)
        faults["no request held at shutdown"] = aftermath.held_at_shutdown(server.log)
        faults["Triton unloads in time"] = aftermath.unfinished_unloading(server.log)
        print(f"Shutdown took {time.monotonic() - started:.1f} s\n")
    for name, found in faults.items():
        print(f"{'FAIL' if found else 'pass'}  {name}", *found, sep="\n        ")
    return int(any(faults.values()))


def _soak(
    server: ReplayServer, script: Script, tally: Tally, args: argparse.Namespace
) -> MemoryLog:
    pending, memory = exchanges(SERVED_NAME, args.seed), MemoryLog(server.process.pid)
    marks = [args.requests * done // _ROUNDS for done in range(_ROUNDS + 1)]
    started = time.monotonic()
    for done in range(1, _ROUNDS + 1):
        batch = islice(pending, marks[done] - marks[done - 1])
        asyncio.run(send_all(server.url, batch, args.clients, script, tally))
        seconds, failed = time.monotonic() - started, tally.failures.total()
        print(f"{marks[done]} requests in {seconds:.0f} s, {failed} failed", flush=True)
        if server.process.poll() is not None:
            sys.exit(f"FAIL  the server has exited:\n{server.log[-4000:]}")
        if done >= _WARM_UP_ROUNDS:
            memory.sample()
    print(f"\n{memory.table(marks[_WARM_UP_ROUNDS:])}")
    return memory


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--requests", type=number(int, _ROUNDS), default=100_000, help="in all")
    add("--clients", type=number(int, 1), default=64, help="requests at a time")
    add(
        "--max-growth",
        type=number(float, 0),
        default=8,
        metavar="MIB",
        help="of any process or of /dev/shm, after the first fifth of the requests",
    )
    add("--seed", type=int, default=0, help="of the mix")
    add("--tokenizer", default=MODEL, metavar="NAME|FOLDER", help="where SmolLM3's files are")
    return parser


if __name__ == "__main__":
    sys.exit(main())
