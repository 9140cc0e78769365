"""Reading a request's tensors as options. Whatever would be ignored is refused by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from thinksplit.errors import RequestError
from thinksplit.protocol.json_input import MAX_CONFIG_BYTES, parse_json_object
from thinksplit.protocol.messages import Submission, TokenOptions
from thinksplit.protocol.sampling import Given, SamplingConfig, check_sampling
from thinksplit.protocol.tensors import ENSEMBLE_INPUTS

_SAMPLING_TENSORS = {each.name for each in ENSEMBLE_INPUTS} & {*SamplingConfig.__struct_fields__}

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


def size_of(array: np.ndarray[Any, Any]) -> int:
    return sum(map(len, array.flat)) if array.dtype == object else array.nbytes


class Inputs:
    def __init__(self, arrays: Mapping[str, np.ndarray[Any, Any]]) -> None:
        self._arrays = arrays
        # No tensor has these two, so only a frontend can give them.
        self.prompt_ids: list[int] = []
        self.token_options: TokenOptions | None = None

    @classmethod
    def of(cls, submission: Submission) -> "Inputs":
        """The tensors that a caller without a channel would have sent."""
        names = ("text_input", "split_config", "sampling_config")
        arrays = {name: np.array([getattr(submission, name).encode()], object) for name in names}
        arrays["literal_spans"] = np.array(submission.literal_spans, np.int32)
        arrays["stream"] = np.array([submission.is_streamed])
        inputs = cls(arrays)
        inputs.prompt_ids, inputs.token_options = submission.prompt_ids, submission.token_options
        return inputs

    @property
    def size(self) -> int:
        return sum(map(size_of, self._arrays.values()))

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

    def split(self) -> Given:
        return self._json("split_config")

    def stop_words(self) -> list[str]:
        return [word for word in self.texts("stop_words") if word]

    def sampling(self) -> Given:
        names = _SAMPLING_TENSORS & self._arrays.keys()
        stock = {name: value for name in names for value in self.values(name)}
        if self.flag("return_log_probs"):
            stock["logprobs"] = 0
        kind, source = self.text("guided_decoding_guide_type"), self.text("guided_decoding_guide")
        if kind or source:
            stock["guide"] = {"kind": "json_object" if kind == "json" else kind, "source": source}
        given = check_sampling(stock | self._json("sampling_config"))
        if (guide := given.get("guide")) and guide.kind == "json_schema":
            try:
                self._parse(guide.source, "the guide's schema")
            except RequestError as error:
                raise RequestError(str(error), param="guide") from None
        return given

    def _json(self, name: str) -> dict[str, Any]:
        given = self._parse(text, name) if (text := self.text(name)) else {}
        return {key: value for key, value in given.items() if value is not None}

    @staticmethod
    def _parse(text: str, what: str) -> dict[str, Any]:
        if len(text) > MAX_CONFIG_BYTES:
            raise RequestError(f"{what} is over the limit of {MAX_CONFIG_BYTES} bytes")
        return parse_json_object(text, what)
