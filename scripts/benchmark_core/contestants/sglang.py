"""SGLang's detokenizer and parsers, without its scheduler or its HTTP layer."""

import sys
from array import array
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

from transformers import AutoTokenizer
from transformers.utils import is_torchvision_available

from scripts.benchmark_core.case import MESSAGES, TOOLS, Answer, Case, join_calls

# Only SGLang's image configs import torchvision. transformers must find it missing first.
if not is_torchvision_available():
    for _part in ("", ".io", ".transforms", ".transforms.functional"):
        sys.modules[f"torchvision{_part}"] = MagicMock(__spec__=MagicMock())

from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.managers.detokenizer_manager import DetokenizerManager
from sglang.srt.managers.incremental_detokenize import DetokenizeHeader, DetokenizeState
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.parser.template_detection import detect_reasoning_pattern

_TOOL_PARSERS = {"json": "qwen", "tags": "qwen3_coder"}
_load = cache(AutoTokenizer.from_pretrained)


class Contestant:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._tokenizer = tokenizer = _load(case.folder)
        self._vocabulary_size = len(tokenizer)
        self._request = ChatCompletionRequest(messages=MESSAGES, tools=TOOLS, tool_choice="auto")
        forces_reasoning, reasoning_config = detect_reasoning_pattern(tokenizer.chat_template)
        self._chat = _without_constructor(
            OpenAIServingChat,
            reasoning_parser="qwen3",
            tool_call_parser=_TOOL_PARSERS[case.syntax],
            chat_encoding_spec=None,
            tokenizer_manager=SimpleNamespace(tokenizer=tokenizer),
            template_manager=SimpleNamespace(
                force_reasoning=forces_reasoning, reasoning_config=reasoning_config
            ),
        )
        self._manager = _without_constructor(
            DetokenizerManager,
            tokenizer=tokenizer,
            disable_tokenizer_batch_decode=False,
            is_tool_call_parser_gpt_oss=False,
            tool_close_token_ids=frozenset(),
            detokenize_state_table=SimpleNamespace(release=lambda request_id: None),
        )

    def streamed(self) -> list[Any]:
        chat, request, ids = self._chat, self._request, self._case.ids
        state, reasoning_parsers = self._new_state(), {}
        parser = FunctionCallParser(request.tools, chat.tool_call_parser, tokenizer=self._tokenizer)
        deltas = []
        for count, token in enumerate(ids, 1):
            is_last = count == len(ids)
            text = self._detokenize(state, [token], count)
            reasoning, text = chat._process_reasoning_stream(
                0, text, reasoning_parsers, {}, request, "stop" if is_last else None
            )
            deltas.append((reasoning, parser.parse_stream_segments(text, finished=is_last)))
        return deltas

    def read(self, deltas: list[Any]) -> Answer:
        segments = [segment for _, segments in deltas for segment in segments]
        return Answer(
            "".join(reasoning or "" for reasoning, _ in deltas),
            "".join(text or "" for text, _ in segments),
            join_calls((call.name, call.parameters) for _, calls in segments for call in calls),
        )

    def whole(self) -> Answer:
        chat, request, ids = self._chat, self._request, self._case.ids
        text = self._detokenize(self._new_state(), ids, len(ids))
        reasoning, text = ReasoningParser(
            chat.reasoning_parser,
            stream_reasoning=False,
            force_reasoning=chat.template_manager.force_reasoning
            or chat._get_reasoning_from_request(request),
            request=request,
            tokenizer=self._tokenizer,
            tool_call_parser_active=chat._tool_call_parsing_active(request),
        ).parse_non_stream(text)
        calls, text, _ = chat._process_tool_calls(text, request.tools, {"type": "stop"}, "auto")
        functions = [call.function for call in calls or ()]
        return Answer(reasoning, text, [(each.name, each.arguments) for each in functions])

    def _new_state(self) -> Any:
        header = DetokenizeHeader(
            prompt_tail_ids=array("q", self._case.prompt_ids[-5:]),
            skip_special_tokens=False,
            spaces_between_special_tokens=True,
            no_stop_trim=False,
            http_worker_ipc=None,
        )
        return DetokenizeState.from_header(header=header, vocab_size=self._vocabulary_size)

    def _detokenize(self, state: Any, ids: list[int], count: int) -> str:
        state.append_row(
            rid="0",
            output_ids=ids,
            completion_tokens=count,
            is_beam=False,
            vocab_size=self._vocabulary_size,
        )
        reason = {"type": "stop", "matched": ids[-1]} if count == len(self._case.ids) else None
        batch = SimpleNamespace(rids=["0"], finished_reasons=[reason])
        return self._manager._decode_batch_token_id_output(batch, [state])[0]


def _without_constructor(kind: type, **attributes: Any) -> Any:
    """The constructors open sockets and need a running server."""
    instance = object.__new__(kind)
    vars(instance).update(attributes)
    return instance
