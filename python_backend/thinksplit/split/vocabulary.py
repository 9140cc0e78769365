"""The bytes of every token, worked out once from the tokenizer's own decoder settings."""

import json
import re
from collections.abc import Callable
from typing import Any

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        """From a `tokenizers.Tokenizer`. Raises ValueError if it cannot be decoded bytewise."""
        steps = _decoder_steps(tokenizer)
        to_bytes = _token_decoder(steps)
        added_tokens = tokenizer.get_added_tokens_decoder()
        added = {id: token.content for id, token in added_tokens.items()}
        tokens = {id: token for token, id in tokenizer.get_vocab(False).items()} | added
        self.pieces: dict[int, bytes] = {id: to_bytes(tokens[id]) for id in sorted(tokens)}
        self.added: dict[str, int] = {text: id for id, text in added.items()}
        self.special = frozenset(id for id, token in added_tokens.items() if token.special)
        """The added tokens that stand for no text, so that ordinary decoding leaves them out."""
        self.pads_first_word: bool = any(map(_strips_first_space, steps))
        """SentencePiece puts a space before a text's first word, and decoding takes it off."""


def _decoder_steps(tokenizer: Any) -> list[dict[str, Any]]:
    if tokenizer.decoder is None:
        raise ValueError("the tokenizer has no decoder")
    decoder = json.loads(tokenizer.decoder.__getstate__())
    steps: list[dict[str, Any]] = decoder.get("decoders", [decoder])
    return steps


def _strips_first_space(step: dict[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        return bool(step["prepend_scheme"] != "never")
    return bool(step["type"] == "Strip" and step["content"] == " " and step["start"])


def _token_decoder(steps: list[dict[str, Any]]) -> Callable[[str], bytes]:
    replacements: list[tuple[str, str]] = []
    to_bytes: Callable[[str], bytes] = str.encode
    for step in steps:
        match step:
            case {"type": "ByteLevel"}:
                to_bytes = _from_byte_alphabet
            case {"type": "ByteFallback"}:
                to_bytes = _from_byte_token
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                replacements.append((old, new))
            case {"type": "Metaspace", "replacement": old}:
                replacements.append((old, " "))
            case {"type": "Fuse"} | {"type": "Strip", "content": " ", "start": 0 | 1, "stop": 0}:
                pass
            case _:
                raise ValueError(
                    f"the tokenizer's {step['type']} decoder is not supported; "
                    "byte-level BPE and SentencePiece are"
                )

    def decode(token: str) -> bytes:
        for old, new in replacements:
            token = token.replace(old, new)
        return to_bytes(token)

    return decode


def _byte_alphabet() -> dict[int, int]:
    """GPT-2's spelling: printable bytes stand for themselves, and the rest follow U+00FF."""
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    alphabet = {0x100 + index: byte for index, byte in enumerate(unprintable)}
    return alphabet | dict.fromkeys(unprintable, 0xFFFD)


_BYTE_ALPHABET = _byte_alphabet()


def _from_byte_alphabet(token: str) -> bytes:
    try:
        return token.translate(_BYTE_ALPHABET).encode("latin-1")
    except UnicodeEncodeError:  # Added tokens are ordinary text.
        return token.encode()


def _from_byte_token(token: str) -> bytes:
    byte = _BYTE_TOKEN.fullmatch(token)
    return bytes.fromhex(byte[1]) if byte else token.encode()
