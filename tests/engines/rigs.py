"""Models and engines for the tests."""

import asyncio
import json
import shutil
from functools import cache
from pathlib import Path

from tests import assets
from tests.engines.contract import SCRIPTS, Rig
from thinksplit.checkpoint import Checkpoint
from thinksplit.cli import main
from thinksplit.engines.base import EngineSetup

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DOUBLES = Path(__file__).parent / "doubles"
PATIENCE_SECONDS = 60

open_checkpoint = cache(Checkpoint.open)


def scripted_model(folder, scripts=SCRIPTS, source=None, **config):
    """A real tokenizer, and scripts that the stand-ins and the replay engine can both play."""
    shutil.copytree(source or assets.vocabulary("smollm2"), folder, dirs_exist_ok=True)
    config = {"vocab_size": 49152, "max_position_embeddings": 100_000} | config
    (folder / "config.json").write_text(json.dumps(config))
    lines = (json.dumps({"match": match, "text": text}) for match, text in scripts.items())
    (folder / "scripts.jsonl").write_text("\n".join(lines))
    return folder


def reasoning_model(folder, scripts, **config):
    """The same with Qwen3's markers and chat template."""
    vocabulary = assets.small_qwen3_vocabulary()
    scripted_model(folder, scripts, vocabulary, vocab_size=49152 + 64, **config)
    (folder / "chat_template.jinja").write_text(assets.template("qwen3"))
    return folder


def write_adapter(model, folder, **options):
    """A real LoRA adapter with random weights, large enough to change what the model says."""
    import peft
    import transformers

    options = {"r": 4, "lora_alpha": 64, "target_modules": ["q_proj", "v_proj"]} | options
    network = transformers.AutoModelForCausalLM.from_pretrained(model)
    config = peft.LoraConfig(init_lora_weights=False, **options)
    adapted = peft.get_peft_model(network, config)
    for name, weights in adapted.named_parameters():
        if "modules_to_save" in name or "magnitude" in name:  # These start as the base model's.
            weights.data = weights.data.flip(0) * 1.5
    adapted.save_pretrained(folder)
    return folder


def write_stand_in_ensemble(repository, model, name):
    flags = ["--name", name, "--served-model-name", name, "--engine", "tensorrt_llm"]
    assert main(["init", str(model), str(repository), *flags]) == 0
    # A model's version folder is on its Python's path.
    beside_the_step = repository / f"{name}_tensorrt_llm" / "1"
    shutil.copytree(DOUBLES / "tensorrt_llm", beside_the_step / "tensorrt_llm")
    shutil.copy(DOUBLES / "parrot.py", beside_the_step)


def setup_for(model, /, end_ids=None, **options):
    checkpoint = open_checkpoint(str(model))
    return EngineSetup(str(model), checkpoint, end_ids or checkpoint.eos_ids, options)


async def drive(engine_class, setup, scenario):
    """Build an engine on this loop, give it to `scenario` as a `Rig`, and close it."""
    engine = engine_class(setup)
    try:
        return await asyncio.wait_for(scenario(Rig(engine, setup)), PATIENCE_SECONDS)
    finally:
        engine.close()


def run(engine_class, setup, scenario):
    return asyncio.run(drive(engine_class, setup, scenario))
