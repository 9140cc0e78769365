"""The model's name is the only setting: each kind of checkpoint starts, or is refused in time."""

import importlib.metadata
import logging
from dataclasses import replace

import pytest

from tests.engines.contract import FRANCE, SNOW
from tests.engines.rigs import run, scripted_model, setup_for
from thinksplit.engines.tensorrt_llm.engine import TensorRTLLMEngine
from thinksplit.errors import ContextLengthError, SetupError
from thinksplit.protocol.sampling import Guide

TEXT = {"vocab_size": 49152, "max_position_embeddings": 100_000}


def config(model_type, architecture, **others):
    return {"model_type": model_type, "architectures": [architecture], **others}


NEMOTRON = config("nemotron_h", "NemotronHForCausalLM", hybrid_override_pattern="MEM*E")
QWEN3_NEXT = config("qwen3_next", "Qwen3NextForCausalLM", full_attention_interval=4)
QWEN3_VL = config("qwen3_vl", "Qwen3VLForConditionalGeneration", vision_config={}, text_config=TEXT)
DEEPSEEK = config("deepseek_v3", "DeepseekV3ForCausalLM", kv_lora_rank=512, qk_rope_head_dim=64)
GLM = config("glm4_moe", "Glm4MoeForCausalLM")
QWEN3_5 = config(
    "qwen3_5_moe",
    "Qwen3_5MoeForConditionalGeneration",
    vision_config={},
    text_config=TEXT | {"layer_types": ["linear_attention", "full_attention"]},
)
NEED_1_3 = [
    QWEN3_5,
    config("gemma4", "Gemma4ForConditionalGeneration", vision_config={}),
    config("deepseek_v4", "DeepseekV4ForCausalLM"),
    config("glm_moe_dsa", "GlmMoeDsaForCausalLM", kv_lora_rank=512),
]


def model_type(value):
    return value.get("model_type", "") if isinstance(value, dict) else None


@pytest.fixture
def start(double, tmp_path, caplog):
    """Loads a checkpoint with this config, and by default returns the engine's `args`."""
    caplog.set_level(logging.INFO, "thinksplit")

    def start(config, scenario=answering, **options):
        setup = setup_for(scripted_model(tmp_path, **config), **options)
        return run(TensorRTLLMEngine, setup, scenario)

    return start


async def answering(rig):
    assert "Paris" in rig.text(await rig.run(rig.ask(FRANCE)))
    return rig.engine._llm.args


@pytest.mark.parametrize("hybrid", [NEMOTRON, QWEN3_NEXT], ids=model_type)
def test_a_hybrid_starts_and_keeps_the_operator_s_other_options(start, hybrid, caplog):
    args = start(hybrid, kv_cache_config={"free_gpu_memory_fraction": 0.5})
    assert args.kv_cache_config.free_gpu_memory_fraction == 0.5
    assert "chose kv_cache_config.enable_block_reuse: false" in caplog.text
    assert "chose max_batch_size: 128" in caplog.text


def test_the_operator_s_word_wins_over_a_choice(start, caplog):
    assert start(NEMOTRON, max_batch_size=300, kv_cache_config=None).max_batch_size == 300
    assert "chose max_batch_size" not in caplog.text
    with pytest.raises(SetupError, match="requires block reuse to be disabled"):
        start(NEMOTRON, kv_cache_config={"enable_block_reuse": True})


@pytest.mark.parametrize("limited", [QWEN3_VL, DEEPSEEK], ids=model_type)
def test_nothing_is_given_up_where_the_release_and_the_gpu_can_do_it(start, double, limited):
    double.__version__ = "1.3.0"
    args = start(limited)
    assert (args.guided_decoding_backend, args.enable_chunked_prefill) == ("llguidance", True)
    assert (args.kv_cache_config.enable_block_reuse, args.max_batch_size) == (True, 2048)


@pytest.mark.parametrize("hybrid", [NEMOTRON, QWEN3_5], ids=model_type)
def test_on_1_3_a_hybrid_needs_only_fewer_slots(start, double, hybrid):
    double.__version__ = "1.3.0"
    args = start(hybrid)
    assert (args.max_batch_size, args.guided_decoding_backend) == (128, "llguidance")


def test_a_model_in_the_options_is_the_one_that_they_are_chosen_for(start, tmp_path):
    hybrid = scripted_model(tmp_path / "hybrid", **NEMOTRON)
    assert start({}, model=str(hybrid)).max_batch_size == 128


def test_a_vision_language_model_starts_without_guides_and_refuses_them(start, caplog):
    async def scenario(rig):
        await answering(rig)
        return rig.refusal(guide=Guide("json_object"))

    assert "guided_decoding_backend" in start(QWEN3_VL, scenario)
    (warning,) = (each.message for each in caplog.records if each.levelno == logging.WARNING)
    assert warning.startswith("chose guided_decoding_backend: null")
    with pytest.raises(SetupError, match=r"vocab_size_padded.*guided_decoding_backend: null"):
        start(QWEN3_VL, guided_decoding_backend="xgrammar")


def test_xgrammar_is_chosen_where_llguidance_fails(start):
    assert start(GLM).guided_decoding_backend == "xgrammar"


def test_more_tokens_than_logits_do_not_stop_the_start(start):
    assert start({"vocab_size": 49150}).guided_decoding_backend == "xgrammar"


def test_another_tokenizer_is_passed_on_and_the_config_is_that_of_the_weights(
    double, scripted, tmp_path
):
    async def scenario(rig):
        answer = await rig.run(rig.ask(SNOW, guide=Guide("json_object")))
        return rig.text(answer), rig.engine.context_length

    weights = scripted_model(tmp_path, max_position_embeddings=777, **NEMOTRON)
    (weights / "tokenizer.json").unlink()
    setup = replace(setup_for(scripted), model=str(weights))
    assert run(TensorRTLLMEngine, setup, scenario) == ('{"cold": true}', 777)


@pytest.mark.parametrize("options", [{}, {"enable_chunked_prefill": True}], ids=str)
def test_mla_on_an_older_gpu_refuses_a_prompt_that_would_stall_it(start, monkeypatch, options):
    async def scenario(rig):
        await answering(rig)
        with pytest.raises(ContextLengthError, match="max_num_tokens"):
            await rig.run(rig.ask("word " * 9000 + FRANCE))

    monkeypatch.setenv("STAND_IN_SM", "80")
    start(DEEPSEEK, scenario, **options)


@pytest.mark.parametrize("newer", NEED_1_3, ids=model_type)
def test_a_model_that_needs_1_3_is_refused_before_its_weights_load(start, double, newer, capsys):
    with pytest.raises(SetupError, match=r"needs TensorRT-LLM 1\.3.*this is 1\.2\.1"):
        start(newer)
    assert "Loading weights" not in capsys.readouterr().out
    for double.__version__ in ("1.3.0rc27", "1.3.0"):
        start(newer)
        assert "Loading weights" in capsys.readouterr().out


@pytest.mark.parametrize("version", ["1.2.1", "1.3.0"])
def test_so_is_an_architecture_that_the_release_lacks(start, double, version, capsys):
    double.__version__ = version
    with pytest.raises(SetupError, match=r"no architecture SmolLM3ForCausalLM.*transformers"):
        start(config("smollm3", "SmolLM3ForCausalLM"))
    assert "Loading weights" not in capsys.readouterr().out


def test_so_is_any_model_beside_the_openai_of_nvidia_s_image(start, monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", {"openai": "1.107.3"}.get)
    with pytest.raises(SetupError, match=r"openai 1\.107\.3.*openai>=1\.108\.1"):
        start({})


@pytest.mark.parametrize(("setting", "reports"), [(None, False), ("0", True)])
def test_usage_is_reported_only_if_the_operator_says_so(
    start, double, monkeypatch, setting, reports
):
    async def scenario(rig):
        return rig.engine._llm.reports_usage

    double.__version__ = "1.3.0"
    monkeypatch.delenv("TRTLLM_NO_USAGE_STATS", raising=False)
    if setting:
        monkeypatch.setenv("TRTLLM_NO_USAGE_STATS", setting)
    assert start({}, scenario) is reports
