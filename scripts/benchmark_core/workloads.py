"""Generations with one long part, in Qwen3's vocabulary."""

import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from scripts.benchmark_core import texts
from scripts.benchmark_core.case import MESSAGES, TOOLS, Answer, Case
from tests import assets

LENGTHS = (1_000, 8_000, 32_000, 128_000)
_TEMPLATES = {"json": "qwen3", "tags": "qwen3_5_think"}
_THOUGHT = "The notes are ready."


class Workload(NamedTuple):
    syntax: str
    source: Sequence[str]
    answer: Callable[[str], Answer]


def _in_reasoning(text: str) -> Answer:
    return Answer(text, "That is all.", [])


def _in_content(text: str) -> Answer:
    return Answer(_THOUGHT, text, [])


def _in_argument(text: str) -> Answer:
    return Answer(_THOUGHT, "", [("write_file", {"path": "notes.md", "text": text})])


def _in_values(text: str) -> Answer:
    arguments = {"path": "notes.md", "text": "", "words": text.split()}
    return Answer(_THOUGHT, "", [("write_file", arguments)])


WORKLOADS = {
    "Reasoning": Workload("json", texts.USUAL, _in_reasoning),
    "Content": Workload("json", texts.USUAL, _in_content),
    "Scripts and emoji": Workload("json", texts.MULTILINGUAL, _in_content),
    "Argument in JSON": Workload("json", texts.USUAL, _in_argument),
    "Argument in tags": Workload("tags", texts.USUAL, _in_argument),
    "Many small values": Workload("json", texts.USUAL, _in_values),
}


def build(name: str, length: int) -> Case:
    workload = WORKLOADS[name]
    folder, tokenizer, prompt = _model(workload.syntax)

    def generate(parts: list[str]) -> tuple[Answer, str, list[int]]:
        answer = workload.answer("".join(parts).strip())
        text = _write(answer, workload.syntax, opens_block=not prompt.endswith("<think>\n"))
        ids = tokenizer.encode(text).ids
        return answer, text, ids

    source, parts = texts.passages(workload.source, seed=length), []
    answer, text, ids = generate(parts)
    while len(ids) < length:
        # Passages average well under 80 tokens, so this closes in from below.
        parts += [next(source) for _ in range(1 + (length - len(ids)) // 80)]
        answer, text, ids = generate(parts)
    prompt_ids = tokenizer.encode(prompt).ids
    return Case(name, length, workload.syntax, folder, prompt_ids, ids, text, answer)


def prompt_of(case: Case, length: int) -> list[int]:
    """The case's prompt, cut or padded inside its first message to this many tokens."""
    head, tail = case.prompt_ids[:3], case.prompt_ids[-20:]
    filler = _model(case.syntax)[1].encode(" ".join(texts.PROSE)).ids
    return [*head, *(filler[at % len(filler)] for at in range(length - len(head + tail))), *tail]


@cache
def _model(syntax: str) -> tuple[str, Any, str]:
    folder = assets.family_folder("qwen3", _TEMPLATES[syntax])
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
        assets.template(_TEMPLATES[syntax])
    )
    prompt = template.render(messages=MESSAGES, tools=TOOLS, add_generation_prompt=True)
    return str(folder), Tokenizer.from_file(str(folder / "tokenizer.json")), prompt


def _write(answer: Answer, syntax: str, opens_block: bool) -> str:
    text = "<think>\n" * opens_block + f"{answer.reasoning}\n</think>\n\n{answer.content}"
    for name, arguments in answer.calls:
        if syntax == "json":
            call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
        else:
            tags = (
                f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items()
            )
            call = f"<function={name}>\n{''.join(tags)}</function>"
        text += f"<tool_call>\n{call}\n</tool_call>"
    return text + "<|im_end|>"
