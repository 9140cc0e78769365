"""The model's small files, the tokens that every fake engine plays, and the replies they make."""

import json
import shutil
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from scripts.benchmark_server.replies import Answer
from tests import assets
from thinksplit.checkpoint import Checkpoint

RATE = 50
STREAM_TOKENS = 500
SHORT_TOKENS = 7
CONTEXT_LENGTH = 40_960

# Each word is one token.
_SENTENCE = "the tide turns twice a day at this old port"
_MARKER_TOKENS = 6
_ANSWER_WORDS = 100


def words(count: int) -> str:
    return " ".join(islice(cycle(_SENTENCE.split()), count))


# The opening marker and its newline are two of the tokens.
SHORT = Answer(words(SHORT_TOKENS - 2), "", "length")
"""What is left of a reply with `SHORT_TOKENS` as `max_tokens`."""


@dataclass(frozen=True)
class Workload:
    model: Path
    token_ids: list[int]
    """Reasoning, an answer and the end of the turn."""
    recording: Path
    """The tokens, the rate and the context's length as JSON, for the peers' engines."""
    whole: Answer


def write_workload(folder: Path) -> Workload:
    model = _write_model(folder / "model")
    reasoning = words(STREAM_TOKENS - _MARKER_TOKENS - _ANSWER_WORDS)
    content = words(_ANSWER_WORDS)
    text = f"<think>\n{reasoning}\n</think>\n\n{content}<|im_end|>"
    token_ids = Checkpoint.open(model).tokenizer.encode(text, add_special_tokens=False).ids
    assert len(token_ids) == STREAM_TOKENS
    recording = folder / "recording.json"
    recording.write_text(
        json.dumps({"token_ids": token_ids, "rate": RATE, "context_length": CONTEXT_LENGTH})
    )
    return Workload(model, token_ids, recording, Answer(reasoning, content, "stop"))


def _write_model(folder: Path) -> Path:
    """Qwen3's tokenizer and template, with as much of its configs as the peers demand."""
    shutil.copytree(assets.family_folder("qwen3"), folder)
    ends = {"eos_token_id": Checkpoint.open(folder).eos_ids[0]}
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "max_position_embeddings": CONTEXT_LENGTH,
        "vocab_size": 151_936,
    }
    (folder / "config.json").write_text(json.dumps(config | ends))
    (folder / "generation_config.json").write_text(json.dumps(ends))
    return folder
