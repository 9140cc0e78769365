"""Text to token ids: one BOS, and control tokens that stay text where a user typed them."""

import json
import re
import secrets
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from tokenizers import AddedToken, Tokenizer
from tokenizers.models import BPE

from thinksplit.checkpoint import Checkpoint
from thinksplit.errors import RequestError

Span = tuple[int, int]
"""Character offsets: a start, and an end that is not included."""

_TAG = re.compile(r"[<\[]\S*[^\W\d]\S*[>\]]")
_PROTOCOL_NAME = re.compile(r"[|｜].*\w|\w.*[|｜]|^[<\[].*(think|tool|arg_|dsml)", re.IGNORECASE)
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_ESCAPE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_NEVER_IN_UTF8 = b"\xff"


class PromptEncoder:
    """Safe to share between threads."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._tokenizer = checkpoint.tokenizer
        self._bos_id = _bos_id(checkpoint)
        self.control_tokens = control_tokens(checkpoint)
        """The texts that users must not be able to forge."""
        self._control_token = any_of(self.control_tokens)
        secret = secrets.token_hex(8)
        self._aliases = {text: f"<{secret}:{n}>" for n, text in enumerate(self.control_tokens)}

    def encode(
        self, text: str, literal_spans: Iterable[Sequence[int]] = (), adds_bos: bool = True
    ) -> list[int]:
        """A whole prompt. A control token that touches a literal span is spelled out."""
        require_unicode(text)
        spans = _checked_spans(literal_spans, len(text))
        if spans:
            ids = self._knows_only_aliases.encode(self._alias_real_tokens(text, spans))
        else:
            ids = _encode(self._tokenizer, text)
        if self._bos_id is None or not adds_bos:
            return ids
        start = next((at for at, token in enumerate(ids) if token != self._bos_id), len(ids))
        return [self._bos_id, *ids[start:]]

    def encode_piece(self, text: str) -> list[int]:
        """Text that continues a generation: no BOS, and no space put in front of it."""
        require_unicode(text)
        return self._adds_no_space.encode(text)

    def decode(self, token_ids: list[int]) -> str:
        """With all control tokens. Unlike the tokenizer's `decode`, this releases the GIL."""
        text: str = self._tokenizer.decode_batch([token_ids], skip_special_tokens=False)[0]
        return text

    def _alias_real_tokens(self, text: str, spans: list[Span]) -> str:
        # Cutting the text at the spans instead would change how their neighbours are merged,
        # and SentencePiece would put a space before every piece.
        ends = [end for _, end in spans]

        def alias(token: re.Match[str]) -> str:
            nearest = bisect_right(ends, token.start())
            is_literal = nearest < len(spans) and spans[nearest][0] < token.end()
            return token[0] if is_literal else self._aliases[token[0]]

        return self._control_token.sub(alias, text)

    @cached_property
    def _knows_only_aliases(self) -> "_Variant":
        return _Variant(self._tokenizer, self._aliases, leading_space=True)

    @cached_property
    def _adds_no_space(self) -> "_Variant":
        return _Variant(self._tokenizer, {}, leading_space=False)


class _Variant:
    """A tokenizer with some added tokens renamed. It shares the original's large BPE model."""

    def __init__(self, original: Tokenizer, renamed: Mapping[str, str], leading_space: bool):
        shell = Tokenizer(BPE())
        shell.normalizer = original.normalizer
        shell.pre_tokenizer = original.pre_tokenizer
        if not leading_space:
            settings = json.loads(shell.to_str(), object_hook=_without_leading_space)
            shell = Tokenizer.from_str(json.dumps(settings))
        shell.model = original.model

        added = {
            token_id: _copy(token, renamed.get(token.content, token.content))
            for token_id, token in sorted(original.get_added_tokens_decoder().items())
        }
        shell.add_tokens(list(added.values()))
        self._tokenizer = shell
        self._original_ids = {
            shell.token_to_id(token.content): token_id for token_id, token in added.items()
        }

    def encode(self, text: str) -> list[int]:
        return [self._original_ids.get(token, token) for token in _encode(self._tokenizer, text)]


def control_tokens(checkpoint: Checkpoint) -> list[str]:
    """Special tokens, and the added ones that structure a conversation.

    Vendors leave many of those unmarked (`<｜User｜>`, `<tool_response>`), among added tokens
    that are ordinary text, such as runs of spaces and Gemma's HTML tags.
    """
    template = checkpoint.chat_template or ""
    return [
        token.content
        for _, token in sorted(checkpoint.tokenizer.get_added_tokens_decoder().items())
        if (token.special and token.content.strip())
        or _PROTOCOL_NAME.search(token.content)
        or (_TAG.fullmatch(token.content) and token.content in template)
    ]


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of the texts. Shaped as a trie, since there can be thousands."""

    def branches(endings: list[str]) -> str:
        choices = [
            re.escape(first) + branches([ending[1:] for ending in group]) if first else ""
            for first, group in groupby(endings, key=lambda ending: ending[:1])
        ]
        return choices[0] if len(choices) == 1 else f"(?:{'|'.join(choices)})"

    longest_first = sorted(set(texts) - {""}, reverse=True)
    return re.compile(branches(longest_first) if longest_first else "(?!)")


def require_unicode(text: str) -> None:
    """JSON can spell half of a surrogate pair, which no tokenizer or tensor can hold."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code = ord(text[error.start])
        raise RequestError(f"the prompt holds a lone surrogate, U+{code:04X}") from None


def without_lone_escapes(json_text: bytes) -> bytes:
    """JSON with U+FFFD for each half of a surrogate pair, as is left where a client cut a text."""
    if _NEVER_IN_UTF8 in json_text:
        return json_text
    # With the escaped backslashes set aside, each backslash that is left begins an escape.
    mended = _LONE_ESCAPE.sub(rb"\\ufffd", json_text.replace(rb"\\", _NEVER_IN_UTF8))
    return mended.replace(_NEVER_IN_UTF8, rb"\\")


def _encode(tokenizer: Tokenizer, text: str) -> list[int]:
    # Unlike `encode`, the batch call releases the GIL.
    [encoding] = tokenizer.encode_batch_fast([text], add_special_tokens=False)
    ids: list[int] = encoding.ids
    return ids


def _checked_spans(spans: Iterable[Sequence[int]], length: int) -> list[Span]:
    checked = []
    reached = 0
    for span in spans:
        match span:
            case (int(start), int(end)) if reached <= start <= end <= length:
                reached = end
                if start < end:
                    checked.append((start, end))
            case _:
                raise RequestError(
                    "literal_spans must be pairs of character offsets, in order, without overlap "
                    f"and within the prompt's {length} characters, but one is {span!r:.60}"
                )
    return checked


def _bos_id(checkpoint: Checkpoint) -> int | None:
    """The token that this model's prompts begin with. Many declare one and never use it."""
    tokenizer = checkpoint.tokenizer
    sample = tokenizer.encode("a")
    prepended = sample.ids[0] if sample.special_tokens_mask[:2] == [1, 0] else None
    declared = checkpoint.special_tokens.get("bos_token")
    if not declared:
        return prepended
    template = checkpoint.chat_template or ""
    # A token that the template spells many times opens each turn, as SmolLM2's does.
    template_writes_it = "bos_token" in template or template.count(declared) == 1
    if template_writes_it or checkpoint.add_bos_token:
        declared_id: int | None = tokenizer.token_to_id(declared)
        return declared_id
    return prepended if checkpoint.add_bos_token is None else None


def _copy(token: AddedToken, content: str) -> AddedToken:
    return AddedToken(
        content,
        single_word=token.single_word,
        lstrip=token.lstrip,
        rstrip=token.rstrip,
        normalized=token.normalized,
    )


def _without_leading_space(step: dict[str, Any]) -> dict[str, Any]:
    match step.get("type"):
        case "Prepend":
            return {"type": "Sequence", "normalizers": []}
        case "Metaspace":
            return step | {"prepend_scheme": "never"}
        case "ByteLevel" if "add_prefix_space" in step:
            return step | {"add_prefix_space": False}
    return step
