"""The one recording that the server plays for every prompt, and the replies that it makes."""

from pathlib import Path

from scripts.benchmark_server.replies import Answer
from scripts.benchmark_server.workload import RATE, words
from tests import assets
from thinksplit.checkpoint import Checkpoint


def model_folder() -> Path:
    return assets.family_folder("qwen3")


def record(seconds: float, rate: float = RATE) -> tuple[list[int], Answer]:
    """Tokens that take at least this long to play, half of them reasoning, and their reply."""
    half = words(int(seconds * rate / 2) + 1)
    text = f"<think>\n{half}\n</think>\n\n{half}<|im_end|>"
    tokenizer = Checkpoint.open(model_folder()).tokenizer
    return tokenizer.encode(text, add_special_tokens=False).ids, Answer(half, half, "stop")
