"""What `transformers serve` runs for each token, and for a whole answer."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from transformers import AutoTokenizer
from transformers.cli.serving import utils as serving

from scripts.benchmark_core.case import TOOLS, Answer, Case

_MODEL_TYPES = {"json": "qwen3", "tags": "qwen3_5"}
_load = cache(AutoTokenizer.from_pretrained)


class Contestant:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._tokenizer = _load(case.folder)
        self._config = SimpleNamespace(model_type=_MODEL_TYPES[case.syntax])

    def streamed(self) -> list[Any]:
        case, tokenizer = self._case, self._tokenizer
        parser = serving.build_response_parser(tokenizer, self._config, case.prompt_ids, TOOLS)
        chunks: list[Any] = []
        queue = SimpleNamespace(put_nowait=chunks.append)
        detokenizer = serving.Detokenizer(tokenizer._tokenizer, queue, parser)
        for token in case.ids:
            detokenizer.put_token(token)
        detokenizer.end()
        return chunks

    def read(self, chunks: list[Any]) -> Answer:
        return Answer(
            "".join(chunk for chunk in chunks if type(chunk) is serving.ReasoningText),
            "".join(chunk for chunk in chunks if type(chunk) is str),
            [(each.name, each.arguments) for each in chunks if type(each) is serving.ToolCall],
        )

    def whole(self) -> Answer:
        content, reasoning, calls = serving.parse_assistant_message(
            self._tokenizer, self._config, self._case.ids, self._case.prompt_ids, tools=TOOLS
        )
        return Answer(reasoning, content, [(call.name, call.arguments) for call in calls or ()])
