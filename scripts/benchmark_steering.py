"""What steering costs the engine step: for a request, for compiling tools, and for a mask.

    .venv/bin/python -m scripts.benchmark_steering --against REVISION

The engine does no work, so only thinksplit's own is timed. With `--against`, requests are also
timed on that revision of the source, in turns with this one.
"""

import argparse
import asyncio
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import AsyncGenerator
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

from tests import assets
from thinksplit.checkpoint import Checkpoint
from thinksplit.engines.base import EngineSetup, Generation, Output
from thinksplit.generation.planner import Planner
from thinksplit.protocol.messages import RequestContext, SplitContext
from thinksplit.split.options import SplitOptions
from thinksplit.splitter import Splitter

ROOT = Path(__file__).parent.parent
ROUNDS, TOKENS = 7, 1000
FAMILIES = ("qwen3", "qwen3_5", "gemma4", "lfm2", "gpt_oss")
CODE = 'for (const row of rows) {\n  if (row.size < 3) print("a small one");\n}\n' * 5


def tools(count: int, strict: bool = False, salt: int = 0) -> list[dict[str, Any]]:
    """No two have the same keys or bounds, so that none is compiled by another's help."""

    def parameters(n: int) -> dict[str, Any]:
        owner = {"type": "object", "properties": {f"id_{n}": {"type": "string", "format": "uuid"}}}
        properties = {
            "text": {"type": "string"},
            f"limit_{n}": {"type": "integer", "minimum": 1, "maximum": 100 + n},
            f"order_{n}": {"enum": ["newest", "oldest", f"by_{n}"]},
            f"tags_{n}": {"type": "array", "items": {"type": "string"}},
            f"owner_{n}": {"anyOf": [owner, {"type": "null"}]},
        }
        return {"type": "object", "properties": properties, "required": ["text"]}

    functions = (
        {"name": f"tool_{n}", "parameters": parameters(n + salt * count), "strict": strict}
        for n in range(count)
    )
    return [{"type": "function", "function": function} for function in functions]


class IdleEngine:
    context_length = 100_000
    applies: frozenset[str] = frozenset()
    takes_grammars = True

    def __init__(self, token_ids: list[int]) -> None:
        self._outputs = [*(Output([each]) for each in token_ids), Output([], "stop")]

    def check(self, sampling: object, guide: object) -> None:
        pass

    def ignored(self, sampling: object) -> dict[str, str]:
        return {}

    async def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        for output in self._outputs:
            yield output


class Subject:
    def __init__(self, family: str) -> None:
        self.checkpoint = checkpoint = Checkpoint.open(assets.family_folder(family))
        self.splitter = splitter = Splitter(checkpoint, family, logs_family=False)
        words = self.encode("The tide turns at noon, and the boats come in. " * TOKENS)
        engine: Any = IdleEngine(words[:TOKENS])
        setup = EngineSetup(family, checkpoint, splitter.end_ids)
        self._planner = Planner(engine, setup, splitter, 2 * TOKENS)
        self._prompt_ids = self.encode(splitter.family.headers[0])

    def encode(self, text: str) -> list[int]:
        return self.checkpoint.tokenizer.encode(text, add_special_tokens=False).ids

    async def seconds(self, options: dict[str, Any], generates: bool = True) -> float:
        split = SplitContext(request_id="", received_at=0, options=SplitOptions.parse(options))
        start = time.perf_counter()
        plan = await self._planner.plan(RequestContext(split=split), self._prompt_ids)
        if generates:
            async for _ in plan.outputs:
                pass
        return time.perf_counter() - start


async def time_requests() -> dict[str, float]:
    subject = Subject("qwen3")
    requests = {
        "No tools": {},
        "20 tools": {"tools": tools(20)},
        "20 strict tools, and no call": {"tools": tools(20, strict=True)},
    }
    return {
        name: min([await subject.seconds(options) for _ in range(200)])
        for name, options in requests.items()
    }


def compare_requests(revision: str | None, folder: Path) -> None:
    sources = [ROOT]
    if revision:
        archive = subprocess.check_output(["git", "archive", revision, "python_backend"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        sources.append(folder)

    def run(source: Path) -> dict[str, float]:
        environment = os.environ | {"PYTHONPATH": str(source / "python_backend")}
        command = [sys.executable, "-m", "scripts.benchmark_steering", "--requests-as-json"]
        return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))

    rounds = [[run(source) for source in sources] for _ in range(ROUNDS)]
    print(
        f"| A request of {TOKENS:,} tokens | Time | Against {revision or 'itself'} |\n|---|---|---|"
    )
    for name in rounds[0][0]:
        own, other = (min(each[index][name] for each in rounds) for index in (0, -1))
        print(f"| {name} | {own * 1e6:,.0f} µs | {own / other:.2f}× |")


async def time_grammars() -> None:
    from llguidance import LLMatcher, LLTokenizer

    from thinksplit.call_grammar.calls import CallGrammars
    from thinksplit.split.syntax import Call

    print(f"\n100 tools, with llguidance {version('llguidance')}\n")
    print("| Family | Cold | Cached | The engine's matcher | A mask in a string |")
    print("|---|---|---|---|---|")
    for family in FAMILIES:
        subject = Subject(family)
        requests = [
            {"tools": tools(100, True, salt + 10 * FAMILIES.index(family))}
            for salt in range(ROUNDS)
        ]
        cold = [await subject.seconds(each, generates=False) for each in requests]
        cached = [await subject.seconds(each, generates=False) for each in requests]

        splitter = subject.splitter
        functions = [tool["function"] for tool in requests[0]["tools"]]
        lark = CallGrammars(splitter.compiled).compile(functions, True).after("")
        vocabulary = LLTokenizer(
            subject.checkpoint.tokenizer.to_str(), eos_token=splitter.end_ids[0]
        )
        building, masks = [], []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            matcher = LLMatcher(vocabulary, LLMatcher.grammar_from_lark(lark))
            building.append(time.perf_counter() - start)
        for token_id in subject.encode(
            splitter.family.write_calls([Call("tool_7", {"text": CODE})])
        ):
            start = time.perf_counter()
            matcher.compute_bitmask()
            masks.append(time.perf_counter() - start)
            assert matcher.consume_token(token_id), matcher.get_error()
        times = (f"{median(each) * 1e3:.3g} ms" for each in (cold, cached, building, masks))
        print(f"| `{family}` | {' | '.join(times)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", metavar="REVISION", help="a git revision to compare with")
    parser.add_argument("--requests-as-json", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.requests_as_json:
        print(json.dumps(asyncio.run(time_requests())))
        return
    with tempfile.TemporaryDirectory() as folder:
        compare_requests(args.against, Path(folder))
    asyncio.run(time_grammars())


if __name__ == "__main__":
    main()
