"""Adapters on the `transformers` engine with real weights, and on the stand-in for TensorRT-LLM."""

import asyncio
import json
import shutil
from dataclasses import replace

import peft
import pytest
import torch
import transformers

from tests.engines.contract import FRANCE
from tests.engines.rigs import run, scripted_model, setup_for, write_adapter
from tests.engines.test_transformers import PROMPT, TINY
from tests.server.chatting import chat, post
from tests.servers import Server
from thinksplit.cli import main
from thinksplit.engines.adapters import Adapter
from thinksplit.engines.base import Generation
from thinksplit.engines.tensorrt_llm.engine import TensorRTLLMEngine
from thinksplit.engines.transformers.engine import TransformersEngine
from thinksplit.errors import SetupError
from thinksplit.protocol.sampling import Sampling

ADAPTERS = {"pirate": {}, "poet.v2": {"r": 8, "target_modules": ["up_proj"], "lora_dropout": 0.5}}
WIDER_ADAPTERS = {"dora": {"use_dora": True}, "head": {"modules_to_save": ["norm", "lm_head"]}}
"""Only the `transformers` engine takes these."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lora")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("llama", **TINY)
    base = scripted_model(folder / "base")
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(base)
    for name, options in (ADAPTERS | WIDER_ADAPTERS).items():
        write_adapter(base, folder / name, **options)
    return folder


def with_adapters(setup, folder, names=ADAPTERS):
    return replace(setup, adapters={name: Adapter.open(str(folder / name)) for name in names})


def by_peft_alone(folder, name):
    network = transformers.AutoModelForCausalLM.from_pretrained(folder / "base")
    if name:
        network = peft.PeftModel.from_pretrained(network, folder / name)
    ids = network.eval().generate(torch.tensor([PROMPT]), max_new_tokens=8, do_sample=False)
    return ids[0, len(PROMPT) :].tolist()


def test_each_adapter_answers_as_peft_does_and_shares_no_cache(folder):
    names = [None, *ADAPTERS, *WIDER_ADAPTERS]

    def ask(rig, name):
        return rig.run(Generation(PROMPT, 8, Sampling(temperature=0, lora=name)))

    async def scenario(rig):
        first = [await ask(rig, name) for name in names]
        return first, await asyncio.gather(*(ask(rig, name) for name in names))

    setup = setup_for(folder / "base", dtype="float32", prefill_tokens=8, threads=1, kept_caches=9)
    first, together = run(TransformersEngine, with_adapters(setup, folder, names[1:]), scenario)
    expected = [by_peft_alone(folder, name) for name in names]
    assert len(set(map(tuple, expected))) == len(names)
    assert [each.token_ids for each in first] == [each.token_ids for each in together] == expected
    assert [each.cached_tokens for each in first] == [0] * len(names)
    assert all(each.cached_tokens for each in together)


@pytest.mark.parametrize(
    "change", [{"hidden_size": 32}, {"num_hidden_layers": 1}, {"num_hidden_layers": 5}]
)
def test_an_adapter_of_another_model_stops_the_start(folder, tmp_path, change):
    config = transformers.AutoConfig.for_model("llama", **TINY | change)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "wider")
    write_adapter(tmp_path / "wider", tmp_path / "other")
    with pytest.raises(SetupError, match="the adapter other does not fit"):
        TransformersEngine(with_adapters(setup_for(folder / "base"), tmp_path, ["other"]))


def test_tensorrt_llm_gets_room_for_all_adapters_and_a_number_for_each(folder, scripted, double):
    async def scenario(rig):
        for name in (None, *ADAPTERS):
            generation = rig.ask(FRANCE * 9, sampling=Sampling(temperature=0, lora=name))
            assert [bool((await rig.run(generation)).cached_tokens) for _ in "12"] == [False, True]
        return rig.engine._llm.args.lora_config

    config = run(TensorRTLLMEngine, with_adapters(setup_for(scripted), folder), scenario)
    assert (config.max_lora_rank, config.max_loras, config.max_cpu_loras) == (8, 2, 2)
    assert config.lora_target_modules == ["attn_q", "attn_v", "mlp_gate"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"target_modules": "all-linear"}, "lora_target_modules"),
        ({"use_dora": True}, "use_dora"),
        ({"bias": "all"}, "base model"),
        ({"init_lora_weights": "pissa"}, "base model"),
        ({"layer_replication": [[0, 2], [0, 2]]}, "base model"),
        ({"alora_invocation_tokens": [7]}, "alora"),
        ({"peft_type": "IA3"}, "only LORA"),
        ({"r": None}, "not a LoRA adapter"),
    ],
)
def test_what_tensorrt_llm_would_get_wrong_stops_the_start(
    folder, scripted, double, tmp_path, change, named
):
    path = shutil.copytree(folder / "pirate", tmp_path / "odd") / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(SetupError, match=named):
        TensorRTLLMEngine(with_adapters(setup_for(scripted), tmp_path, ["odd"]))


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--lora", "a=missing"], "adapter_config.json"),
        (["--lora", "a=pirate", "--lora", "a=poet.v2"], "has that name already"),
        (["--lora", "a=pirate", "--replay", "base/scripts.jsonl"], "replay engine"),
    ],
)
def test_a_bad_flag_is_one_line(folder, tmp_path, monkeypatch, capsys, flags, named):
    monkeypatch.chdir(folder)
    assert main(["init", "base", str(tmp_path / "models"), *flags]) != 0
    assert named in capsys.readouterr().err


def test_a_client_names_an_adapter_as_its_model(folder, tmp_path):
    flags = ["--served-model-name", "base", "--lora", "a@b=pirate", "--lora-separator", "@"]
    with Server(tmp_path, "base", *flags, "--default-max-tokens", "8", cwd=folder) as server:
        cards = server.openai.models.list().data
        assert [card.id for card in cards] == ["base", "base@a@b"] and cards[1].parent == "base"
        base, joined, alone = (
            chat(server, model=name, temperature=0) for name in ("base", "base@a@b", "a@b")
        )
        assert base.content != joined.content == alone.content
        assert joined.completion.model == "base@a@b"
        assert joined.completion.usage.prompt_tokens_details.cached_tokens == 0
        assert chat(server, model="base", temperature=0, lora="a@b").content == base.content

        unknown = post(server, model=f"base@{folder / 'poet.v2'}")
        assert unknown.status_code == 400 and "Unknown LoRA" in unknown.text
        assert post(server, model=str(folder / "pirate")).status_code == 404
