"""vLLM's detokenizer, parsers and stream processor, without its engine or its HTTP layer."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from vllm.entrypoints.openai.chat_completion.message_assembly import assemble_chat_message_fields
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.chat_completion.stream_processor import ChatStreamProcessor
from vllm.parser.parser_manager import ParserManager
from vllm.sampling_params import SamplingParams
from vllm.tokenizers import get_tokenizer
from vllm.v1.engine.detokenizer import FastIncrementalDetokenizer

from scripts.benchmark_core.case import MESSAGES, TOOLS, Answer, Case, join_calls

_TOOL_PARSERS = {"json": "hermes", "tags": "qwen3_coder"}
_load = cache(get_tokenizer)


class Contestant:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._tokenizer = _load(case.folder)
        self._parser_class = ParserManager.get_parser(
            _TOOL_PARSERS[case.syntax], "qwen3", enable_auto_tools=True
        )
        self._settings = {"enable_auto_tools": True, "parser_cls": self._parser_class}
        self._request = ChatCompletionRequest(messages=MESSAGES, tools=TOOLS, tool_choice="auto")
        # The parser decides whether special tokens survive detokenizing.
        adjuster = self._parser()
        adjuster.set_prompt_token_ids(case.prompt_ids)
        self._request = adjuster.adjust_request(self._request)
        sampling = SamplingParams(
            skip_special_tokens=self._request.skip_special_tokens,
            spaces_between_special_tokens=self._request.spaces_between_special_tokens,
        )
        self._engine_request = SimpleNamespace(
            request_id="0", prompt_token_ids=case.prompt_ids, sampling_params=sampling
        )

    def streamed(self) -> list[Any]:
        case = self._case
        detokenizer = FastIncrementalDetokenizer(self._tokenizer, self._engine_request)
        processor = ChatStreamProcessor(self._request, self._parser(), **self._settings)
        deltas = []
        for count, token in enumerate(case.ids, 1):
            is_last = count == len(case.ids)
            detokenizer.update([token], is_last)
            text = detokenizer.get_next_output_text(is_last, delta=True)
            step = processor.step(text, [token], "stop" if is_last else None, case.prompt_ids)
            # Keeping the pydantic objects would charge vLLM for memory that its server frees.
            if delta := step.delta:
                deltas.append((delta.reasoning, delta.content, _calls(delta.tool_calls)))
        return deltas

    def read(self, deltas: list[Any]) -> Answer:
        reasoning, content, calls = zip(*deltas, strict=True)
        return Answer(
            "".join(filter(None, reasoning)),
            "".join(filter(None, content)),
            join_calls(part for parts in calls for part in parts),
        )

    def whole(self) -> Answer:
        case, parser = self._case, self._parser()
        detokenizer = FastIncrementalDetokenizer(self._tokenizer, self._engine_request)
        detokenizer.update(case.ids, True)
        text = detokenizer.get_next_output_text(True, delta=False)
        parser.set_prompt_token_ids(case.prompt_ids)
        parts = parser.parse(
            text, self._request, enable_auto_tools=True, model_output_token_ids=case.ids
        )
        fields = assemble_chat_message_fields(self._request, *parts, **self._settings)
        return Answer(fields.reasoning, fields.content, _calls(fields.tool_calls))

    def _parser(self) -> Any:
        return self._parser_class(self._tokenizer, self._request.tools, chat_template_kwargs={})


def _calls(calls: list[Any]) -> list[tuple[str, str]]:
    return calls and [(call.function.name, call.function.arguments) for call in calls]
