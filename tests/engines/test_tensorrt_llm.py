"""The `tensorrt_llm` engine against each trap of the LLM API, as its stand-in has them."""

import asyncio
import copy
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from tests.engines.contract import ENDLESS, FRANCE, GREEDY, SNOW, STORY
from tests.engines.rigs import open_checkpoint, run, scripted_model, setup_for
from thinksplit.engines.tensorrt_llm.engine import UNLISTED_LOGPROB, TensorRTLLMEngine
from thinksplit.errors import ContextLengthError, GenerationError, RequestError, SetupError
from thinksplit.protocol.sampling import Guide, Sampling, check_sampling

CPP = {"sampler_type": "TRTLLMSampler"}
SPECULATIVE = {"speculative_config": {"decoding_type": "MTP", "max_draft_len": 3}}
TUNING_FIELDS = [
    {"repetition_penalty": 1.1},
    {"presence_penalty": 1.5},
    {"frequency_penalty": 0.5},
    {"min_p": 0.1},
    {"seed": 7},
]


@pytest.fixture
def play(scripted, double):
    def play(scenario, **options):
        return run(TensorRTLLMEngine, setup_for(scripted, **options), scenario)

    return play


def jobs(rig):
    return rig.engine._llm.executor.worker.jobs


async def refusal_of(rig, sampling=GREEDY, guide=None):
    return rig.refusal(sampling, guide)


async def arguments(rig):
    return rig.engine._llm.args


@pytest.mark.parametrize("field", TUNING_FIELDS, ids=str)
@pytest.mark.parametrize(
    ("version", "options"),
    [("1.2.1", {}), ("1.3.0rc15", {}), ("1.3.0", SPECULATIVE)],
    ids=["1.2", "candidate", "speculative"],
)
def test_what_a_sampler_drops_is_taken_named_and_not_sent(play, double, field, version, options):
    double.__version__ = version
    (name,) = field

    async def scenario(rig):
        sampling = Sampling(**field)
        assert (await rig.run(rig.ask(FRANCE, sampling=sampling))).finish_reason == "stop"
        assert list(rig.engine.ignored(sampling)) == [name]
        assert getattr(jobs(rig)[0].params, name) is None

    play(scenario, **options)


@pytest.mark.parametrize(("version", "options"), [("1.2.1", CPP), ("1.3.0", {})])
def test_samplers_that_apply_those_fields_are_given_them(play, double, version, options):
    double.__version__ = version
    fields = {name: value for field in TUNING_FIELDS for name, value in field.items()}
    fields["min_tokens"] = 3

    async def scenario(rig):
        generation = rig.ask(FRANCE, sampling=Sampling(**fields))
        await rig.run(generation)
        params = jobs(rig)[0].params
        assert not rig.engine.ignored(generation.sampling)
        assert {name: getattr(params, name) for name in fields} == fields
        assert params.prompt_ignore_length == len(generation.prompt_ids)

    play(scenario, **options)


@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(temperature=0, seed=1, min_p=0.1),
        Sampling(ignore_eos=True, min_tokens=9),
        Sampling(presence_penalty=0.0, repetition_penalty=1),
    ],
)
def test_a_field_that_cannot_matter_is_neither_refused_nor_named(play, sampling):
    async def scenario(rig):
        return rig.refusal(sampling), rig.engine.ignored(sampling)

    assert play(scenario) == (None, {})


@pytest.mark.parametrize(
    ("options", "field"),
    [
        (CPP, {"top_k": 2000}),
        (CPP, {"logprobs": 1}),
        (CPP | {"end_ids": (2, 0)}, {"min_tokens": 1}),
        ({}, {"min_tokens": 3}),
        (SPECULATIVE, {"min_tokens": 3}),
        (SPECULATIVE, {"logit_bias": {5: 1.0}}),
        (SPECULATIVE, {"logprobs": 0}),
    ],
)
def test_other_refusals_name_their_field(play, options, field):
    refusal = play(lambda rig: refusal_of(rig, Sampling(**field)), **options)
    assert refusal.startswith(next(iter(field)))


def test_more_alternatives_than_it_lists_never_reach_the_engine():
    with pytest.raises(RequestError, match=r"^logprobs"):
        check_sampling({"logprobs": 21})


@pytest.mark.parametrize(
    ("sampling", "is_greedy"),
    [(Sampling(), False), (Sampling(top_p=0), True), (Sampling(temperature=1e-30), True)],
)
def test_sampling_is_greedy_only_if_asked(play, sampling, is_greedy):
    async def scenario(rig):
        await rig.run(rig.ask(FRANCE, sampling=sampling))
        return jobs(rig)[0].params._greedy_decoding

    assert play(scenario) is is_greedy


def test_the_cpp_sampler_varies_unless_seeded(play):
    async def scenario(rig):
        level = dict.fromkeys(range(1000, 2000), 100.0)
        for seed, distinct in [(None, 2), (-5, 1)]:
            generation = rig.ask(STORY, 8, Sampling(logit_bias=level, seed=seed))
            answers = {tuple((await rig.run(generation)).token_ids) for _ in range(2)}
            assert len(answers) == distinct

    play(scenario, **CPP)


@pytest.mark.parametrize("options", [{}, CPP, SPECULATIVE, {"stream_interval": 4}], ids=str)
def test_a_further_end_token_is_kept_and_means_stop_even_as_the_last_allowed(
    play, scripted, options
):
    (paris,) = open_checkpoint(str(scripted)).tokenizer.encode(" Paris").ids

    async def scenario(rig):
        expected = rig.encode("The capital of France is Paris")
        for max_tokens in (40, len(expected)):
            answer = await rig.run(rig.ask(FRANCE, max_tokens))
            assert (answer.token_ids, answer.finish_reason) == (expected, "stop")
        assert (await rig.run(rig.ask(FRANCE, 40, ENDLESS))).finish_reason == "length"

    play(scenario, end_ids=(2, paris), **options)


def test_numpy_integers_are_taken(play):
    async def scenario(rig):
        generation = rig.ask(FRANCE)
        await rig.run(replace(generation, prompt_ids=list(np.array(generation.prompt_ids))))

    play(scenario)


def test_a_long_prompt_needs_no_option(play):
    async def scenario(rig):
        return (await rig.run(rig.ask("word " * 9000 + FRANCE))).finish_reason

    assert play(scenario) == "stop"
    with pytest.raises(ContextLengthError, match="enable_chunked_prefill"):
        play(scenario, enable_chunked_prefill=False)


def test_cached_tokens_are_reported_for_the_prompt_only(play):
    async def scenario(rig):
        generation = rig.ask("word " * 12 + STORY, 60, ENDLESS)
        first = await rig.run(generation)
        second = await rig.run(replace(generation, continued_ids=first.token_ids))
        assert (first.cached_tokens, second.cached_tokens) == (0, len(generation.prompt_ids))

    play(scenario)


def test_a_request_cancelled_in_the_queue_is_aborted_and_not_waited_for(play):
    async def scenario(rig):
        tasks = [asyncio.create_task(rig.run(rig.ask(STORY, 90_000, ENDLESS))) for _ in range(2)]
        await asyncio.sleep(0)
        for task in reversed(tasks):
            task.cancel()
            await asyncio.wait([task])
        assert [job.is_cancelled for job in jobs(rig)] == [True, True]
        assert jobs(rig)[1].output_ids == []

    play(scenario, max_batch_size=1)


def test_a_request_that_the_engine_ends_or_fails_is_an_error(play):
    async def scenario(rig):
        outputs = rig.engine.generate(rig.ask(STORY, 90_000, ENDLESS))
        await anext(outputs)
        jobs(rig)[0].abort()
        with pytest.raises(GenerationError, match="cancelled"):
            _ = [each async for each in outputs]
        rig.engine.close()
        with pytest.raises(GenerationError, match="shutting down"):
            await rig.run(rig.ask(FRANCE))

    play(scenario)


def test_a_chosen_token_that_is_not_listed_gets_openai_s_placeholder(play):
    async def scenario(rig):
        level = dict.fromkeys(range(20000, 40000), 100.0)
        answer = await rig.run(rig.ask(STORY, 2, Sampling(logit_bias=level, logprobs=1)))
        assert [each.logprob for each in answer.logprobs] == [UNLISTED_LOGPROB] * 2
        guided = await rig.run(rig.ask(STORY, 1, Sampling(logprobs=5), guide=Guide("regex", "7")))
        assert guided.logprobs == [(0.0, [(*rig.encode("7"), 0.0)])]

    play(scenario)


@pytest.mark.parametrize(
    ("guide", "texts"),
    [
        (Guide("json_object"), ['{"cold": true}']),
        (Guide("json_schema", json.dumps({"const": [1, 2]})), ["[1, 2]"]),
        (Guide("ebnf_grammar", 'root ::= "yes" | "no"'), ["yes", "no"]),
    ],
)
def test_guides_bind_with_no_option_and_outrank_ignore_eos(play, guide, texts):
    async def scenario(rig):
        answer = await rig.run(rig.ask(SNOW, 40, ENDLESS, guide=guide))
        assert rig.text(answer) in texts
        assert answer.finish_reason == "stop"

    play(scenario)


@pytest.mark.parametrize(
    "options", [{"guided_decoding_backend": None}, {"skip_tokenizer_init": True}]
)
def test_a_guide_that_would_be_dropped_is_refused(play, options):
    refusal = play(lambda rig: refusal_of(rig, guide=Guide("json_object")), **options)
    assert "guided_decoding_backend" in refusal


def test_options_pass_through_and_are_left_unchanged(scripted, double, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    options = {"tensor_parallel_size": 2, "kv_cache_config": {"max_tokens": 64}} | SPECULATIVE
    setup = replace(setup_for(scripted, **copy.deepcopy(options)), trust_remote_code=True)
    args = run(TensorRTLLMEngine, setup, arguments)
    assert (args.tensor_parallel_size, args.trust_remote_code) == (2, True)
    assert (args.kv_cache_config.max_tokens, args.speculative_config.max_draft_len) == (64, 3)
    assert setup.options == options
    assert "allow_advanced_sampling" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_batchsize": 2}, "invalid argument: max_batchsize"),
        ({"kv_cache_config": {"fraction": 1}}, "fraction"),
        ({"tensor_parallel_size": 64}, "64 are required"),
        ({"tensor_parallel_size": -1}, "tensor_parallel_size must be a whole number"),
        ({"backend": "tensorrt"}, "backend: pytorch"),
        ({"skip_tokenizer_init": True, "guided_decoding_backend": "xgrammar"}, "no tokenizer"),
    ],
)
def test_a_bad_option_is_one_line(play, options, message):
    with pytest.raises(SetupError, match=message):
        play(arguments, **options)


def test_a_missing_or_old_library_is_one_line(play, double):
    double.__version__ = "1.1.0"
    with pytest.raises(SetupError, match=r"1\.1\.0 is too old"):
        play(arguments)
    sys.modules["tensorrt_llm"] = None  # The fixture removes it.
    with pytest.raises(SetupError, match=r"\[tensorrt-llm\] extra"):
        play(arguments)


def test_the_context_length_is_the_engine_s(play, tmp_path):
    async def context_length(rig):
        return rig.engine.context_length

    assert play(context_length) == 100_000
    assert play(context_length, max_seq_len=512) == 512
    unknown = scripted_model(tmp_path, max_position_embeddings=None)
    with pytest.raises(SetupError, match="max_seq_len"):
        run(TensorRTLLMEngine, setup_for(unknown), context_length)


def test_a_context_lowered_in_silence_is_length_and_one_warning(play, caplog):
    async def scenario(rig):
        for _ in range(2):
            assert (await rig.run(rig.ask(STORY, 99, ENDLESS))).finish_reason == "length"

    play(scenario, kv_cache_config={"max_tokens": 32})
    assert caplog.text.count("ended a sequence at 32 tokens") == 1


@pytest.mark.parametrize("length", [32, 33, 500])
def test_a_prompt_beyond_a_lowered_context_is_the_fault_of_the_request(play, caplog, length):
    async def scenario(rig):
        generation = rig.ask(STORY)
        padding = rig.encode(" word") * (length - len(generation.prompt_ids))
        generation = replace(generation, prompt_ids=padding + generation.prompt_ids)
        for _ in range(2):
            with pytest.raises(ContextLengthError, match=f"the prompt has {length} tokens"):
                await rig.run(generation)
        assert len(jobs(rig)) == 1
        assert (await rig.run(rig.ask(FRANCE))).finish_reason == "stop"

    play(scenario, kv_cache_config={"max_tokens": 32})
    assert "max_seq_len" in caplog.text


def test_an_error_that_only_quotes_the_same_word_limits_no_later_prompt(play):
    async def scenario(rig):
        error = RuntimeError("bad grammar near 'default_max_tokens'")
        failing = mock.patch.object(rig.engine._llm, "generate_async", side_effect=error)
        with failing, pytest.raises(GenerationError, match="bad grammar"):
            await rig.run(rig.ask(FRANCE))
        assert (await rig.run(rig.ask(FRANCE))).finish_reason == "stop"

    play(scenario)


def test_it_loads_off_the_main_thread_of_an_embedded_python(play, double, monkeypatch):
    class SignalSetter(double.LLM):
        def __init__(self, **options):
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            super().__init__(**options)

    monkeypatch.setattr(double, "LLM", SignalSetter)
    monkeypatch.setattr(sys, "executable", "/opt/backends/triton_python_backend_stub")
    before = signal.signal, signal.getsignal(signal.SIGUSR1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(play, arguments).result()
    assert (signal.signal, signal.getsignal(signal.SIGUSR1)) == before
    assert sys.executable == "{}/bin/python{}.{}".format(sys.prefix, *sys.version_info)
