"""The bare tokenizer, which splits nothing."""

from functools import cache

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from scripts.benchmark_core.case import Case

_load = cache(Tokenizer.from_file)


class Contestant:
    def __init__(self, case: Case) -> None:
        self._ids = case.ids
        self._tokenizer = _load(f"{case.folder}/tokenizer.json")

    def streamed(self) -> list[str | None]:
        stream, tokenizer = DecodeStream(skip_special_tokens=False), self._tokenizer
        return [stream.step(tokenizer, token) for token in self._ids]

    def read(self, texts: list[str | None]) -> str:
        return "".join(filter(None, texts))

    def whole(self) -> str:
        return self._tokenizer.decode(self._ids, skip_special_tokens=False)
