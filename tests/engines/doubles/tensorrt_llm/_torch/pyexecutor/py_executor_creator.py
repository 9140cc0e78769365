"""The ways in which a worker fails to start, after the weights have loaded."""

import json
import os
import threading
from importlib import import_module
from pathlib import Path

from tokenizers import Tokenizer

from ..._utils import get_sm_version, is_1_3
from ..models import modeling_utils

_STATE_SLOTS_THAT_FIT = 512


def load(args):
    """Returns whether prompts are prefilled in chunks, which need not be what `args` says."""
    import_module(".py_executor", __package__)
    sm = get_sm_version()
    folder = Path(args.model)
    config = json.loads((folder / "config.json").read_text())
    print("Loading weights", flush=True)
    if os.environ.get("STAND_IN_HANGS"):  # As a worker does whose NCCL cannot connect.
        threading.Event().wait()
    (architecture,) = config.get("architectures", ["LlamaForCausalLM"])
    if not modeling_utils.has(architecture):
        raise ValueError(f"Unknown architecture for AutoModelForCausalLM: {architecture}")
    if args.guided_decoding_backend:
        _start_guides(args, architecture, config, Path(args.tokenizer or folder))
    if architecture.startswith(("NemotronH", "Qwen3Next", "Qwen3_5")):
        is_reused = args.kv_cache_config.enable_block_reuse and not is_1_3()
        assert not is_reused, "mamba hybrid cache requires block reuse to be disabled"
        if args.max_batch_size > _STATE_SLOTS_THAT_FIT:
            raise MemoryError("CUDA out of memory")
    is_mla = "kv_lora_rank" in config
    return args.enable_chunked_prefill and (not is_mla or sm in (90, 100, 103, 120))


def _start_guides(args, architecture, config, tokenizer_folder):
    assert not args.skip_tokenizer_init, "no tokenizer"
    if "vision_config" in config and not is_1_3():
        raise AttributeError("'Qwen3VLModel' object has no attribute 'vocab_size_padded'")
    if args.guided_decoding_backend == "llguidance":
        if not (tokenizer_folder / "tokenizer.json").is_file():
            raise ValueError("llguidance needs a fast tokenizer")
        tokenizer = Tokenizer.from_file(str(tokenizer_folder / "tokenizer.json"))
        if tokenizer.get_vocab_size() > config.get("text_config", config)["vocab_size"]:
            raise ValueError("vocab size too small")
        assert architecture != "Glm4MoeForCausalLM", "llguidance is not working"
