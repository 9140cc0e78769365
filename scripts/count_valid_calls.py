"""Count a real small model's valid calls in every grammar, with the call grammar and without.

    .venv/bin/python -m scripts.count_valid_calls

SmolLM2-135M knows none of these syntaxes, so its prompt shows two calls. It samples at temperature
1 on the `transformers` engine. "Without" is what an engine that takes no grammar does. The exit
status is 1 if a held call that was not cut off is invalid.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import EngineSetup
from thinksplit.engines.transformers.engine import TransformersEngine
from thinksplit.generation.planner import Planner
from thinksplit.protocol.messages import RequestContext, SplitContext
from thinksplit.split.events import Result, ToolCall
from thinksplit.split.options import SplitOptions
from thinksplit.split.syntax import Call
from thinksplit.splitter import Splitter

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRAMMARS = {
    "JSON": "hermes",
    "A name, then JSON": "mistral",
    "Tags": "qwen3_coder",
    "Tags in pairs": "glm",
    "Elements": "minimax_m3",
    "Bare keys": "gemma4",
    "Python": "lfm2",
    "Harmony": "gpt_oss",
}
HEADER = "<|im_start|>assistant\n"
PARAMETERS = {
    "forecast": {
        "city": {"type": "string", "maxLength": 20},
        "days": {"type": "integer", "minimum": 1, "maximum": 7},
        "unit": {"enum": ["celsius", "fahrenheit"]},
    },
    "book_table": {
        "guests": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 3},
        "date": {"type": "string", "format": "date"},
        "outdoors": {"type": "boolean"},
    },
}
SCHEMAS = {
    name: {"type": "object", "properties": keys, "required": [*keys], "additionalProperties": False}
    for name, keys in PARAMETERS.items()
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}
    for name, schema in SCHEMAS.items()
]
EXAMPLES = {
    "Weather in Oslo for 2 days?": Call("forecast", {"city": "Oslo", "days": 2, "unit": "celsius"}),
    "A table inside for Ann on 2027-03-01.": Call(
        "book_table", {"guests": ["Ann"], "date": "2027-03-01", "outdoors": False}
    ),
}
QUESTIONS = (
    "Weather in Boston for two weeks, in kelvin?",
    "A table outside for Bo and Cy on May 4.",
)


class Subject:
    def __init__(self, checkpoint: Checkpoint, family: str, folder: Path) -> None:
        path = folder / f"{family}_on_chatml.yaml"
        path.write_text(json.dumps({"version": 1, "extends": family, "headers": [HEADER.strip()]}))
        self.splitter = Splitter(checkpoint, path, logs_family=False)
        self._encoder = PromptEncoder(checkpoint)
        self._examples = "".join(
            f"{_asking(question)}{self.splitter.family.write_calls([call])}<|im_end|>\n"
            for question, call in EXAMPLES.items()
        )

    async def answer(self, planner: Planner, tool_choice: str, seed: int) -> Result:
        prompt_ids = self._encoder.encode(self._examples + _asking(QUESTIONS[seed % 2]))
        options: dict[str, Any] = {"tools": TOOLS, "tool_choice": tool_choice}
        split = SplitContext(request_id="", received_at=0, options=SplitOptions.parse(options))
        context = RequestContext(split=split, sampling={"temperature": 1.0, "seed": seed})
        outputs = [each async for each in (await planner.plan(context, prompt_ids)).outputs]
        token_ids = [token_id for output in outputs for token_id in output.token_ids]
        return self.splitter.split(prompt_ids, token_ids, outputs[-1].finish_reason, **options)


def _asking(question: str) -> str:
    return f"<|im_start|>user\n{question}<|im_end|>\n{HEADER}"


def is_valid(call: ToolCall) -> bool:
    checker = Draft202012Validator.FORMAT_CHECKER
    try:
        validator = Draft202012Validator(SCHEMAS[call.name], format_checker=checker)
        return validator.is_valid(json.loads(call.arguments))
    except (KeyError, ValueError):
        return False


def verdict(result: Result, is_forced: bool) -> str:
    if result.finish_reason == "length":
        return "cut off"
    if not result.tool_calls and not is_forced:
        return "no call"
    return "valid" if result.tool_calls and all(map(is_valid, result.tool_calls)) else "invalid"


def cell(counts: Counter[str]) -> str:
    others = ", ".join(f"{counts[each]} {each}" for each in ("cut off", "no call") if counts[each])
    return f"{counts['valid']} of {counts['valid'] + counts['invalid']}" + f" ({others})" * bool(
        others
    )


async def count(samples: int, max_tokens: int, folder: Path) -> int:
    checkpoint = Checkpoint.open(MODEL)
    setup = EngineSetup(MODEL, checkpoint, checkpoint.eos_ids)
    engine, invalid = TransformersEngine(setup), 0
    print("| Grammar | Forced, without | Forced, with | Strict, without | Strict, with |")
    print("|---|---|---|---|---|")
    for name, family in GRAMMARS.items():
        subject, cells = Subject(checkpoint, family, folder), []
        planner = Planner(engine, setup, subject.splitter, max_tokens)
        for choice in ("required", "auto"):
            for engine.takes_grammars in (False, True):
                results = [await subject.answer(planner, choice, seed) for seed in range(samples)]
                counts = Counter(verdict(each, choice == "required") for each in results)
                invalid += counts["invalid"] * engine.takes_grammars
                cells.append(cell(counts))
        print(f"| {name} (`{family}`) | {' | '.join(cells)} |", flush=True)
    engine.close()
    return invalid


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, default=16, help="turns for each cell (16)")
    parser.add_argument("--max-tokens", type=int, default=256, help="of a turn (256)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return 1 if asyncio.run(count(args.samples, args.max_tokens, Path(folder))) else 0


if __name__ == "__main__":
    sys.exit(main())
