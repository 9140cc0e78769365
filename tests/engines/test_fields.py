"""No engine drops a sampling field in silence: each is applied, reported as ignored, or refused."""

import random
from contextlib import suppress
from dataclasses import asdict, replace
from unittest import mock

import msgspec
import numpy as np
import pytest
import torch
import transformers

from tests.engines.contract import FRANCE
from tests.engines.rigs import run, scripted_model, setup_for, write_adapter
from tests.engines.test_transformers import TINY
from thinksplit.engines.adapters import Adapter
from thinksplit.engines.base import check_fields
from thinksplit.engines.relay.engine import RelayEngine
from thinksplit.engines.replay.engine import ReplayEngine
from thinksplit.engines.tensorrt_llm.engine import TensorRTLLMEngine
from thinksplit.engines.transformers.engine import TransformersEngine
from thinksplit.errors import GenerationError, RequestError
from thinksplit.protocol.sampling import PENALTIES, Sampling

EXAMPLES = {
    "temperature": 0.25,
    "top_p": 0.5,
    "top_k": 2,
    "min_p": 0.5,
    "repetition_penalty": 2.0,
    "presence_penalty": 2.0,
    "frequency_penalty": 2.0,
    "seed": 7,
    "logit_bias": {500: 100.0},
    "min_tokens": 20,
    "ignore_eos": True,
    "logprobs": 0,
    "cache_salt": "tenant",
    "lora": "pirate",
}
"""A value other than the neutral one, for every field."""

each_field = pytest.mark.parametrize("name", Sampling.__struct_fields__)


class WithNewField(Sampling, frozen=True, kw_only=True):
    """What `Sampling` would be with a field that no engine has heard of."""

    typical_p: float = 0.5

    def in_use(self):
        return [*super().in_use(), "typical_p"]


async def fate(rig, name, observe, base=None):
    """What the engine does with a field. It counts as applied only if `observe` sees a change."""
    assert name in EXAMPLES, f"add an example value of {name} to EXAMPLES"
    base = base or Sampling()
    sampling = msgspec.structs.replace(base, **{name: EXAMPLES[name]})
    assert name in sampling.in_use()
    try:
        ignored = check_fields(rig.engine, sampling)
        rig.engine.check(sampling, None)
    except RequestError as error:
        assert error.param == name and name in str(error)
        return "refused"
    if name in ignored:
        return "ignored"
    await observe(rig, base)  # This fills the cache, if there is one.
    without = await observe(rig, base)
    assert await observe(rig, base) == without, "chance alone would pass for an effect"
    return "applied" if await observe(rig, sampling) != without else "no effect"


def expected(name, ignored=(), refused=()):
    if name in ignored:
        return "ignored"
    return "refused" if name in refused else "applied"


def plain(arguments):
    return {name: np.asarray(value).tolist() for name, value in arguments.items()}


async def answer(rig, sampling):
    return await rig.run(rig.ask(FRANCE, 30, sampling))


async def sent_to_the_llm_api(rig, sampling):
    llm = rig.engine._llm
    with mock.patch.object(llm, "generate_async", wraps=llm.generate_async) as call:
        await answer(rig, sampling)
    arguments = dict(call.call_args.kwargs)
    return plain(asdict(arguments.pop("sampling_params"))), arguments


async def sent_to_the_backend(rig, sampling):
    with suppress(GenerationError):
        await answer(rig, sampling)
    return plain(rig.engine._client.inputs)


class SilentBackend:
    """Stands in for the relay's client, keeps what it is sent, and never responds."""

    def __init__(self, model, max_starting):
        self.inputs = None

    async def stream(self, inputs, outputs):
        self.inputs = inputs
        for response in ():
            yield response

    def close(self):
        pass


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    folder = scripted_model(tmp_path_factory.mktemp("tiny"))
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("llama", **TINY)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    write_adapter(folder, folder / "pirate")
    return folder


@pytest.fixture
def play(scripted, tiny_model, double, monkeypatch):
    # A request without a seed is sent with a random one, which would make any two differ.
    monkeypatch.setattr(random, "getrandbits", lambda count: 1)
    monkeypatch.setattr("thinksplit.engines.relay.engine.BlsClient", SilentBackend)
    setups = {
        TensorRTLLMEngine: setup_for(scripted),
        RelayEngine: setup_for(scripted, model="backend", context_length=1000),
        TransformersEngine: setup_for(tiny_model, dtype="float32", prefill_tokens=8, threads=1),
        ReplayEngine: setup_for(scripted, file=scripted / "scripts.jsonl"),
    }

    def play(engine, scenario, **options):
        setup = setups[engine]
        options, adapters = setup.options | options, {"pirate": Adapter.open(tiny_model / "pirate")}
        return run(engine, replace(setup, options=options, adapters=adapters), scenario)

    return play


@each_field
@pytest.mark.parametrize(
    ("version", "options", "ignored", "refused"),
    [
        ("1.2.1", {}, (*PENALTIES, "min_p", "seed"), ["min_tokens"]),
        ("1.2.1", {"sampler_type": "TRTLLMSampler"}, [], []),
        ("1.3.0", {}, [], []),
        (
            "1.3.0",
            {"speculative_config": {"decoding_type": "MTP", "max_draft_len": 3}},
            (*PENALTIES, "min_p", "seed"),
            ["min_tokens", "logit_bias", "logprobs"],
        ),
    ],
    ids=["1.2", "TRTLLMSampler", "1.3", "speculative"],
)
def test_tensorrt_llm(play, double, name, version, options, ignored, refused):
    double.__version__ = version
    found = play(TensorRTLLMEngine, lambda rig: fate(rig, name, sent_to_the_llm_api), **options)
    assert found == expected(name, ignored, refused)


@each_field
def test_relay(play, name):
    found = play(RelayEngine, lambda rig: fate(rig, name, sent_to_the_backend))
    assert found == expected(name, ["min_p"], ["cache_salt", "lora"])


@each_field
def test_transformers(play, name):
    async def scenario(rig):
        # A penalty shows only where tokens repeat, and these two only where the model would end.
        is_about_the_end = name in ("min_tokens", "ignore_eos")
        favoured = rig.setup.end_ids if is_about_the_end else range(1000, 1012)
        base = Sampling(seed=1, logit_bias=dict.fromkeys(favoured, 30.0))
        return await fate(rig, name, answer, base)

    assert play(TransformersEngine, scenario) == "applied"


@each_field
def test_replay(play, name):
    found = play(ReplayEngine, lambda rig: fate(rig, name, answer))
    if name == "cache_salt":
        assert found == "no effect"  # There is no cache for a salt to divide.
    else:
        tuning = (*PENALTIES, "temperature", "top_p", "top_k", "min_p", "seed")
        assert found == expected(name, tuning, ["logit_bias", "logprobs", "lora"])


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize(
    "engine", [TensorRTLLMEngine, RelayEngine, TransformersEngine, ReplayEngine]
)
def test_a_new_field_is_refused(play, engine, temperature):
    async def scenario(rig):
        assert rig.engine.applies <= set(Sampling.__struct_fields__)
        with pytest.raises(RequestError, match="typical_p") as refusal:
            check_fields(rig.engine, WithNewField(temperature=temperature))
        assert refusal.value.param == "typical_p"

    play(engine, scenario)


@pytest.mark.parametrize("greedy", [{"temperature": 0}, {"top_p": 0}, {"top_k": 1}], ids=str)
def test_a_field_that_cannot_matter_needs_no_code(play, greedy):
    async def scenario(rig):
        return check_fields(rig.engine, Sampling(min_p=0.5, **greedy))

    assert play(RelayEngine, scenario) == {}
