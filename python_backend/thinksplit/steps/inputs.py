"""Reading a request's tensors as options. Whatever would be ignored is refused by name."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from thinksplit.errors import RequestError
from thinksplit.protocol.json_input import MAX_CONFIG_BYTES, parse_json_object
from thinksplit.protocol.messages import SamplingConfig
from thinksplit.split.options import SplitOptions

_SAMPLING_TENSORS = (
    "max_tokens",
    "min_tokens",
    "temperature",
    "top_p",
    "top_k",
    "repetition_penalty",
    "presence_penalty",
    "frequency_penalty",
    "seed",
)

# The stock inputs that are not honoured, with the values that change nothing.
_HARMLESS: dict[str, tuple[object, ...]] = {
    "bad_words": (b"",),
    "embedding_bias_words": (b"",),
    "embedding_bias_weights": (0,),
    "length_penalty": (0, 1),
    "beam_width": (1,),
    "num_return_sequences": (1,),
    "return_context_logits": (False,),
    "return_generation_logits": (False,),
    "return_perf_metrics": (False,),
    "lora_task_id": (),
    "lora_weights": (),
    "lora_config": (),
}


def split_options(values: Mapping[str, Any]) -> SplitOptions:
    try:
        return SplitOptions.parse(values)
    except ValueError as error:
        raise RequestError(str(error)) from None


def sampling_config(values: Mapping[str, Any]) -> SamplingConfig:
    try:
        return msgspec.convert(values, SamplingConfig, str_keys=True)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        name = place.rpartition("$.")[2].strip("`") or "sampling_config"
        raise RequestError(f"{name}: {problem}") from None


class Inputs:
    def __init__(self, arrays: Mapping[str, np.ndarray[Any, Any]]) -> None:
        self._arrays = arrays

    def values(self, name: str) -> list[Any]:
        return self._arrays[name].ravel().tolist() if name in self._arrays else []

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self._arrays[name].item()) if name in self._arrays else default

    def texts(self, name: str) -> list[str]:
        try:
            return [value.decode() for value in self.values(name)]
        except UnicodeDecodeError:
            raise RequestError(f"{name} is not valid UTF-8") from None

    def text(self, name: str) -> str:
        return "".join(self.texts(name))

    def literal_spans(self) -> list[tuple[int, int]]:
        offsets = self.values("literal_spans")
        return list(zip(offsets[::2], offsets[1::2], strict=True))

    def refuse_ignored(self, end_ids: tuple[int, ...]) -> None:
        for name, harmless in (_HARMLESS | {"end_id": end_ids}).items():
            if name in self._arrays and any(v not in harmless for v in self._arrays[name].flat):
                raise RequestError(f"{name} is not supported with this value; leave it out")

    def split_options(self, defaults: Mapping[str, Any]) -> SplitOptions:
        options = split_options({**defaults, **self._json("split_config")})
        if words := [word for word in self.texts("stop_words") if word]:
            options = split_options(
                msgspec.structs.asdict(options) | {"stop": [*options.stop, *words]}
            )
        if isinstance(options.tool_choice, dict):  # A named function is called exactly once.
            options = msgspec.structs.replace(options, parallel_tool_calls=False)
        return options

    def sampling_config(self, defaults: Mapping[str, Any]) -> SamplingConfig:
        stock = {name: value for name in _SAMPLING_TENSORS for value in self.values(name)}
        if self.flag("return_log_probs"):
            stock["logprobs"] = 0
        kind, source = self.text("guided_decoding_guide_type"), self.text("guided_decoding_guide")
        if kind or source:
            stock["guide"] = {"kind": "json_object" if kind == "json" else kind, "source": source}
        config = sampling_config({**defaults, **stock, **self._json("sampling_config")})
        if config.guide and config.guide.kind == "json_schema":
            self._parse(config.guide.source, "the guide's schema")
        return config

    def _json(self, name: str) -> dict[str, Any]:
        given = self._parse(self.text(name) or "{}", name)
        return {key: value for key, value in given.items() if value is not None}

    @staticmethod
    def _parse(text: str, what: str) -> dict[str, Any]:
        if len(text) > MAX_CONFIG_BYTES:
            raise RequestError(f"{what} is over the limit of {MAX_CONFIG_BYTES} bytes")
        return parse_json_object(text, what)
