"""The `transformers` engine, on a small real model and on tiny random ones of other kinds."""

import asyncio
import json
import shutil
import sys
from contextlib import aclosing
from dataclasses import replace

import pytest
import torch
import transformers

from tests import assets
from tests.engines.contract import ENDLESS, FRANCE, GREEDY, STORY
from tests.engines.rigs import SMALL_MODEL, run, setup_for
from thinksplit.engines.base import Generation
from thinksplit.engines.transformers import hardware, loading
from thinksplit.engines.transformers.engine import TransformersEngine
from thinksplit.engines.transformers.model import Model
from thinksplit.errors import GenerationError, RequestError, SetupError
from thinksplit.protocol.sampling import Guide, Sampling

TINY = {
    "vocab_size": 49152 + 64,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "max_position_embeddings": 4096,
    "initializer_range": 0.5,
}
KINDS = {
    "llama": {},
    "mistral": {"sliding_window": 12},
    "qwen3_next": {
        "layer_types": ["linear_attention", "full_attention"],
        "mlp_only_layers": [0, 1],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
    },
}
PROMPT = list(range(100, 140))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folders = {}
    for kind, config in KINDS.items():
        folders[kind] = folder = tmp_path_factory.mktemp(kind)
        shutil.copytree(assets.vocabulary("smollm2"), folder, dirs_exist_ok=True)
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **TINY, **config)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folders


@pytest.fixture
def play(tiny):
    def play(scenario, kind="llama", **options):
        options = {"dtype": "float32", "prefill_tokens": 8, "threads": 1} | options
        return run(TransformersEngine, setup_for(tiny[kind], **options), scenario)

    return play


@pytest.fixture
def reads(monkeypatch):
    """Every piece of tokens that a model reads."""
    pieces = []
    original = Model.read

    def read(model, prefix, token_ids):
        pieces.append(token_ids)
        return original(model, prefix, token_ids)

    monkeypatch.setattr(Model, "read", read)
    return pieces


async def nothing(rig):
    pass


def uncached(folder, token_ids, count):
    """Greedy tokens with their logprobs, from whole forward passes."""
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    token_ids, logprobs = list(token_ids), []
    for _ in range(count):
        with torch.inference_mode():
            logits = network(torch.tensor([token_ids]), use_cache=False).logits[0, -1, :49152]
        token_ids.append(int(logits.argmax()))
        logprobs.append(float(logits.log_softmax(0).max()))
    return token_ids[-count:], pytest.approx(logprobs, abs=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_pieces_and_reused_caches_change_nothing(play, tiny, kind):
    async def scenario(rig):
        async def answer(prompt_ids, continued_ids=()):
            sampling = Sampling(temperature=0, logprobs=0)
            output = await rig.run(Generation(prompt_ids, 4, sampling, None, [*continued_ids]))
            actual = output.token_ids, [each.logprob for each in output.logprobs]
            assert actual == uncached(tiny[kind], [*prompt_ids, *continued_ids], 4)
            return output

        first = await answer(PROMPT)
        branch = await answer([*PROMPT[:30], 7, 8])
        second_leg = await answer(PROMPT, [*first.token_ids, 9])
        return first.cached_tokens, branch.cached_tokens, second_leg.cached_tokens

    # Before version 5, transformers cannot add several tokens to a recurrent layer's state.
    is_read_whole = kind == "qwen3_next" and transformers.__version__.startswith("4.")
    assert play(scenario, kind) == (0, 30 if kind == "llama" else 0, 0 if is_read_whole else 40)


def test_a_leg_closed_early_leaves_a_cache_that_needs_no_cropping(play):
    async def scenario(rig):
        async with aclosing(rig.engine.generate(Generation(PROMPT, 99, GREEDY))) as outputs:
            first = []
            while len(first) < 2:
                first += (await anext(outputs)).token_ids
            await asyncio.sleep(0.05)
        return (await rig.run(Generation(PROMPT, 1, GREEDY, None, first))).cached_tokens

    assert play(scenario, "mistral") == len(PROMPT)


def test_only_so_many_caches_are_kept(play):
    async def scenario(rig):
        prompts = [[first, *PROMPT] for first in (1, 2, 3, 3, 1)]
        return [(await rig.run(Generation(each, 1))).cached_tokens for each in prompts]

    assert play(scenario, kept_caches=2) == [0, 0, 0, 40, 0]


def test_a_long_prompt_shares_the_thread_and_stops_between_pieces(play, reads):
    async def scenario(rig):
        reads.clear()
        long = asyncio.create_task(rig.run(Generation([5] * 4000, 1)))
        await rig.run(Generation([6], 3, ENDLESS))
        long.cancel()

    play(scenario)
    assert 2 <= reads.count([5] * 8) <= 6


def test_each_piece_of_a_prompt_is_progress(play):
    async def scenario(rig):
        return [len(each.token_ids) async for each in rig.engine.generate(Generation(PROMPT, 1))]

    assert play(scenario) == [0, 0, 0, 0, 1]


def test_generations_beyond_the_limit_wait(play):
    async def scenario(rig):
        order = []

        async def note(name):
            async for _ in rig.engine.generate(Generation([6], 3, ENDLESS)):
                order.append(name)

        await asyncio.gather(*map(note, "abc"))
        return "".join(order)

    assert play(scenario, max_running=2) == "abababccc"


def test_a_seed_repeats_to_the_bit_whatever_else_runs(play):
    async def scenario(rig):
        seeded = Generation(PROMPT, 12, Sampling(seed=3, logprobs=0))
        alone = await rig.run(seeded)
        follow_up = replace(seeded, prompt_ids=[*PROMPT, *alone.token_ids, 9])
        others = [replace(seeded, sampling=Sampling(seed=seed)) for seed in (4, None, None)]
        again, later, *rest = await asyncio.gather(*map(rig.run, [seeded, follow_up, *others]))
        assert (again.token_ids, again.logprobs) == (alone.token_ids, alone.logprobs)
        assert len({tuple(each.token_ids) for each in [alone, *rest]}) == 4
        return later

    cached = play(scenario, dtype="bfloat16")
    fresh = play(scenario, dtype="bfloat16", kept_caches=0)
    assert (cached.cached_tokens, fresh.cached_tokens) == (40, 0)
    assert (cached.token_ids, cached.logprobs) == (fresh.token_ids, fresh.logprobs)


def test_one_failure_spares_the_other_streams(play, monkeypatch):
    original = Model.read

    def read(model, prefix, token_ids):
        if token_ids == [13]:
            raise torch.OutOfMemoryError("out of memory")
        return original(model, prefix, token_ids)

    async def scenario(rig):
        prompts = [[13], [10**6], [], PROMPT]
        runs = [rig.run(Generation(prompt, 3, GREEDY)) for prompt in prompts]
        return await asyncio.gather(*runs, return_exceptions=True)

    monkeypatch.setattr(Model, "read", read)
    *failures, answer = play(scenario)
    assert list(map(type, failures)) == [GenerationError, RequestError, RequestError]
    assert answer.finish_reason == "length"


def test_a_guide_leaves_no_room_for_padding_and_ends_on_any_end_token(play):
    schema = {"type": "array", "items": {"const": 1}, "minItems": 2, "maxItems": 2}

    async def scenario(rig):
        padding = Sampling(logit_bias={rig.encode(space)[0]: 100.0 for space in " \n"})
        padded = await rig.run(
            Generation(PROMPT, 30, padding, Guide("json_schema", json.dumps(schema)))
        )
        assert (rig.text(padded), padded.finish_reason) == ("[1, 1]", "stop")
        eager = Sampling(logit_bias={0: 100.0})
        digits = await rig.run(Generation(PROMPT, 30, eager, Guide("regex", "[0-9]{3,}")))
        assert (len(rig.text(digits)), digits.token_ids[-1]) == (3, 0)
        with pytest.raises(RequestError, match="guide"):
            await rig.run(Generation(PROMPT, 30, GREEDY, Guide("json_schema", '{"$ref": "#"}')))
        endless = Guide("ebnf_grammar", "root ::= a\na ::= b\nb ::= a")
        with pytest.raises(RequestError, match="leads only to itself"):
            await rig.run(Generation(PROMPT, 30, GREEDY, endless))

    play(scenario, end_ids=(2, 0))


def test_the_real_model_follows_each_kind_of_guide():
    async def scenario(rig):
        question = "Name a city and its country, in JSON."
        answer = await rig.run(rig.ask(question, 60, guide=Guide("json_object")))
        assert isinstance(json.loads(rig.text(answer)), dict)
        grammar = Guide("ebnf_grammar", 'root ::= "It is " ("Paris" | "Rome") "."')
        assert rig.text(await rig.run(rig.ask(FRANCE, guide=grammar))) == "It is Paris."
        assert "type" in rig.refusal(guide=Guide("json_schema", '{"type": "text"}'))
        assert rig.engine.context_length == 8192
        assert (await rig.run(rig.ask(STORY, 2))).cached_tokens > 0

    run(TransformersEngine, setup_for(SMALL_MODEL, threads=1), scenario)


@pytest.mark.parametrize(
    ("has_bfloat16", "gigabytes", "dtype"),
    [(False, 24, torch.float32), (False, 10, torch.bfloat16), (True, 24, torch.bfloat16)],
)
def test_precision_follows_the_cpu_and_the_memory(monkeypatch, has_bfloat16, gigabytes, dtype):
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: has_bfloat16)
    monkeypatch.setattr(hardware, "free_memory", lambda: gigabytes * 10**9)
    assert hardware.choose_dtype(torch.device("cpu"), 3 * 10**9) == dtype


@pytest.mark.parametrize(
    ("paths", "downloaded"),
    [
        ("model.safetensors pytorch_model.bin onnx/model.onnx", "model.safetensors"),
        (
            "model-01-of-02.safetensors model-02-of-02.safetensors consolidated.safetensors "
            "original/model-01-of-02.safetensors",
            "model-01-of-02.safetensors model-02-of-02.safetensors",
        ),
        ("pytorch_model.bin training_args.bin", "pytorch_model.bin"),
        ("model.gguf", ""),
    ],
)
def test_the_total_of_a_download_has_one_form_of_the_weights(paths, downloaded):
    assert loading.weight_files(paths.split()) == downloaded.split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtyp": "float32"}, "no option 'dtyp'; it has device, dtype"),
        ({"dtype": "int4"}, "`dtype`"),
        ({"max_running": 0}, "`max_running`"),
        ({"device": "abacus"}, "'abacus' cannot be used"),
    ],
)
def test_a_bad_option_is_one_line(play, options, message):
    with pytest.raises(SetupError, match=message):
        play(nothing, **options)


def test_missing_weights_and_a_missing_extra_are_one_line(play, monkeypatch):
    with pytest.raises(SetupError, match=r"^transformers cannot load [^\n]*$"):
        run(TransformersEngine, setup_for(assets.vocabulary("smollm2")), nothing)
    monkeypatch.delitem(sys.modules, "thinksplit.engines.transformers.decoding")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SetupError, match=r"\[transformers\] extra"):
        play(nothing)
