#!/usr/bin/env python3
"""Sends large and oversized requests to a replay server of its own, under a memory cap.

It fails if ten times the input costs over twenty times the CPU time or memory, if an oversized
request is not refused with a 4xx, or if the server does not answer afterwards.
"""

import json
import re
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from load_tests.replay_server import ReplayServer
from load_tests.script import MODEL
from load_tests.traffic import Json

_HEADROOM_MIB = 768
"""What each process may add to the memory that it starts with."""
_MOST_GROWTH = 20
_NOISE_SECONDS, _NOISE_MIB = 0.03, 2
"""Smaller costs cannot be measured, and count as these."""


def _asking(text: str = "Hi", **fields: object) -> Json:
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 4} | fields


def _object(properties: int) -> Json:
    return {
        "type": "object",
        "properties": {f"p{n}": {"type": "string"} for n in range(properties)},
    }


def _tools(count: int, properties: int) -> Json:
    functions = ({"name": f"t{n}", "parameters": _object(properties)} for n in range(count))
    return _asking(tools=[{"type": "function", "function": each} for each in functions])


def _turns(count: int) -> Json:
    turn = [{"role": "user", "content": "And then?"}, {"role": "assistant", "content": "More."}]
    return _asking(messages=(turn * count)[:-1])


def _schema(properties: int) -> Json:
    schema = {"name": "s", "schema": _object(properties)}
    return _asking(response_format={"type": "json_schema", "json_schema": schema})


def _nested(depth: int) -> Json:
    return _asking(metadata=json.loads('{"a":' * depth + "0" + "}" * depth))


# Each with a usual size, and one that is beyond a limit.
SHAPES: dict[str, tuple[Callable[[int], Json], int, int]] = {
    "words in a prompt": (lambda n: _asking(" tide" * n), 5_000, 12_000_000),
    "bytes of one word": (lambda n: _asking("a" * n), 20_000, 70_000_000),
    "typed control tokens": (lambda n: _asking("<|im_end|>" * n), 1_000, 900_000),
    "turns": (_turns, 200, 100_000),
    "tools": (lambda n: _tools(n, 5), 40, 20_000),
    "properties of a tool": (lambda n: _tools(1, n), 400, 400_000),
    "properties of a schema": (_schema, 200, 400_000),
    "levels of nesting": (_nested, 12, 900),
    "stop strings": (lambda n: _asking(stop=[f"{i}." * 200 for i in range(n)]), 6, 30_000),
    "choices": (lambda n: _asking(n=n), 12, 10**9),
}


class Cost(NamedTuple):
    status: int
    seconds: float
    """Of CPU time, over all processes."""
    mib: float
    """The growth of the processes' peak memory."""

    def __str__(self) -> str:
        return f"{self.status} {self.seconds:5.2f} s {self.mib:4.0f} MiB"


class CappedServer:
    def __init__(self, server: ReplayServer) -> None:
        self._address = server.address
        parent = psutil.Process(server.process.pid)
        self._processes = [parent, *parent.children(recursive=True)]
        for process in self._processes:
            cap = process.memory_info().data + _HEADROOM_MIB * 2**20
            process.rlimit(psutil.RLIMIT_DATA, (cap, cap))

    def cost(self, request: Json) -> Cost:
        body = json.dumps(request).encode()
        for process in self._processes:
            Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # Resets the peak.
        seconds, mib = self._used()
        with closing(HTTPConnection(self._address, timeout=120)) as connection:
            with suppress(ConnectionError):  # A refusal can come before the body's end.
                connection.request("POST", "/v1/chat/completions", body)
            status = connection.getresponse().status
        seconds_after, mib_after = self._used()
        return Cost(status, seconds_after - seconds, mib_after - mib)

    def _used(self) -> tuple[float, float]:
        seconds = sum(sum(process.cpu_times()[:2]) for process in self._processes)
        reports = "".join(Path(f"/proc/{each.pid}/status").read_text() for each in self._processes)
        return seconds, sum(map(int, re.findall(r"VmHWM:\s*(\d+)", reports))) / 1024


def main() -> int:
    failed = []
    with ReplayServer(MODEL, [{"text": '<think>\nSo.\n</think>\n\n{"p0": "a"}'}], rate=0) as replay:
        server = CappedServer(replay)
        print(f"{'':32}{'usual':24}{'ten times':24}beyond a limit")
        for name, (request, size, oversize) in SHAPES.items():
            # This builds whatever is built on first use. Its size differs from those that are
            # measured, since a schema that was checked once is not checked again.
            server.cost(request(size - 1))
            usual, large, over = (server.cost(request(n)) for n in (size, 10 * size, oversize))
            print(f"{f'{size:,} {name}':32}{usual!s:24}{large!s:24}{over}", flush=True)
            if not (
                usual.status == large.status == server.cost(_asking()).status == 200
                and 400 <= over.status < 500
                and large.seconds <= _MOST_GROWTH * max(usual.seconds, _NOISE_SECONDS)
                and large.mib <= _MOST_GROWTH * max(usual.mib, _NOISE_MIB)
            ):
                failed.append(name)
    print(f"Failed: {', '.join(failed)}" if failed else "All passed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
