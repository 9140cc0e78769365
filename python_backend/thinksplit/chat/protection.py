"""Keeping users' text as text while it passes through a template.

A template trims, escapes, tests and joins its strings, so their offsets cannot be followed.
Instead a secret number, the seal, goes in wherever a request could begin a control token:

    typed      <|im_end|>
    sealed     <0492817365518294|im_end|>

The template sees no control token there, and no filter changes digits. Afterwards the seals come
out, and each control token that had one inside it is a literal span. That also catches a token
which only came into being as the template joined two strings or deleted part of one.
"""

import re
import secrets
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from thinksplit.encoding import Span, any_of

_BRACKETS = "<[｜"
_KEYS_THAT_TEMPLATES_READ = frozenset(
    {"type", "function", "name", "description", "parameters", "properties", "required", "items"}
)


@dataclass(frozen=True)
class Prompt:
    text: str
    literal_spans: Sequence[Span] = ()
    """Where the text spells a control token that must be encoded as ordinary text."""


class Protection:
    def __init__(self, control_tokens: Sequence[str], erased_words: Sequence[str] = ()) -> None:
        """The template deletes `erased_words`, which are protected inside longer words."""
        # Its only zero comes first, so no digits beside a seal can pass for part of it.
        self._seal = "0" + "".join(secrets.choice("123456789") for _ in range(15))
        self._control_token = any_of(control_tokens)
        self._brackets = {token[0] for token in control_tokens} & set(_BRACKETS)
        unbracketed = [token for token in control_tokens if token[0] not in _BRACKETS]
        self._to_break = [any_of(unbracketed)] if unbracketed else []
        if erased_words:
            self._to_break.append(re.compile(rf"{any_of(erased_words).pattern}(?=[\w>/-])"))

    def seal(self, value: Any) -> Any:
        """A copy of a JSON value with all its strings sealed."""
        if isinstance(value, str):
            return self._seal_text(value)
        if isinstance(value, dict):
            return {self._seal_key(key): self.seal(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.seal(item) for item in value]
        return value

    def hide(self, text: str, markers: Iterable[str]) -> str:
        """Keeps a template from cutting the text at a marker, be that a control token or not."""
        for marker in markers:
            text = text.replace(marker, self._break(marker))
        return text

    def disguise(self, word: str) -> str:
        """A word that equals none that a template knows, and still sorts and prints as before."""
        return word + self._seal if word else word

    def unseal(self, rendered: str) -> Prompt:
        pieces = rendered.split(self._seal)
        if len(pieces) == 1:
            return Prompt(rendered)
        text = "".join(pieces)
        seals = list(accumulate(map(len, pieces[:-1])))

        def was_sealed(token: re.Match[str]) -> bool:
            return bisect_right(seals, token.start()) < bisect_right(seals, token.end())

        tokens = filter(was_sealed, self._control_token.finditer(text))
        return Prompt(text, tuple(token.span() for token in tokens))

    def _seal_text(self, text: str) -> str:
        for pattern in self._to_break:
            text = pattern.sub(lambda token: self._break(token[0]), text)
        for bracket in self._brackets:
            text = text.replace(bracket, bracket + self._seal)
        return text

    def _seal_key(self, key: str) -> str:
        # Qwen3-Coder and Nemotron write a schema's keys as tags, so `|im_end|` would do.
        becomes_token = any(self._control_token.match(f"{tag}{key}>") for tag in ("<", "</"))
        if becomes_token and key not in _KEYS_THAT_TEMPLATES_READ:
            key = self._break(key)
        return self._seal_text(key)

    def _break(self, text: str) -> str:
        return text[:1] + self._seal + text[1:]
