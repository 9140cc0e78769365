from dataclasses import astuple, dataclass
from typing import Any


@dataclass(slots=True, kw_only=True)
class GuidedDecodingParams:
    json: Any = None
    regex: str | None = None
    grammar: str | None = None
    json_object: bool = False
    structural_tag: str | None = None


@dataclass(slots=True, kw_only=True)
class SamplingParams:
    end_id: int | None = None
    pad_id: int | None = None
    max_tokens: int = 32
    stop_token_ids: list[int] | None = None
    include_stop_str_in_output: bool = False
    embedding_bias: Any = None
    n: int = 1
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    temperature: float | None = None
    min_tokens: int | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    prompt_ignore_length: int | None = None
    min_p: float | None = None
    logprobs: int | None = None
    exclude_input_from_output: bool = True
    guided_decoding: GuidedDecodingParams | None = None
    ignore_eos: bool = False
    detokenize: bool = True

    def __post_init__(self):
        if not 0 <= (self.top_p or 0) <= 1 or min(self.top_k or 0, self.temperature or 0) < 0:
            raise ValueError("top_p, top_k or temperature is out of range")
        if self.guided_decoding and sum(map(bool, astuple(self.guided_decoding))) > 1:
            raise ValueError("only one guide can be used for a request")

    @property
    def _greedy_decoding(self):
        is_unset = self.temperature is None and self.top_p is None and self.top_k is None
        return is_unset or self.temperature == 0 or self.top_p == 0 or self.top_k == 1
