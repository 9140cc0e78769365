"""The `relay` engine inside real Triton. The async functions run there, not in this process."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from tests.engines.contract import ENDLESS, FRANCE, JAPAN, SCRIPTS, SKY, STORY
from tests.engines.rigs import open_checkpoint, run, setup_for
from thinksplit.engines.relay.engine import RelayEngine
from thinksplit.errors import GenerationError, SetupError
from thinksplit.protocol.sampling import Guide, Sampling

OLD = {"model": "old", "old_input_names": True, "guides": False}
"""This model has no guided decoding, and a context of 24 tokens that the engine is not told of."""


async def a_lowered_limit_is_length(rig):
    generation = rig.ask(STORY, 99)
    for sampling in (Sampling(), Sampling(min_tokens=2)):
        answer = await rig.run(replace(generation, sampling=sampling))
        assert len(generation.prompt_ids) + len(answer.token_ids) == 24
        assert answer.finish_reason == "length"


def test_a_limit_lowered_in_silence_is_length(relay_triton):
    relay_triton.run(a_lowered_limit_is_length, **OLD)


async def an_end_token_is_stop(rig):
    expected = rig.encode("The capital of France is Paris")
    for max_tokens in (40, len(expected)):
        answer = await rig.run(rig.ask(FRANCE, max_tokens))
        assert (answer.token_ids, answer.finish_reason) == (expected, "stop")
    assert rig.refusal(Sampling(min_tokens=1)).startswith("min_tokens")


def test_any_end_token_is_stop_even_as_the_last_allowed(relay_triton):
    (paris,) = open_checkpoint(str(relay_triton.model)).tokenizer.encode(" Paris").ids
    relay_triton.run(an_end_token_is_stop, end_ids=(2, paris))
    assert [each["ending"] for each in relay_triton.journal()[-2:]] == ["stop_words"] * 2


async def a_hidden_end_token_is_stop(rig):
    answer = await rig.run(rig.ask(FRANCE, sampling=Sampling(min_tokens=2)))
    assert (answer.token_ids, answer.finish_reason) == (rig.encode(SCRIPTS[FRANCE]), "stop")


def test_an_empty_last_response_is_stop_where_the_end_token_is_hidden(relay_triton):
    relay_triton.run(a_hidden_end_token_is_stop)


async def sample(rig):
    level = dict.fromkeys(range(1000, 2000), 100.0)
    for seed, distinct in [(None, 2), (-5, 1)]:
        generation = rig.ask(STORY, 6, Sampling(logit_bias=level, seed=seed))
        assert len({tuple((await rig.run(generation)).token_ids) for _ in range(2)}) == distinct
    penalties = {"repetition_penalty": 1.5, "presence_penalty": 0.25, "frequency_penalty": -1.0}
    await rig.run(rig.ask(STORY, 1, Sampling(temperature=0.5, top_p=0.75, top_k=9, **penalties)))


@pytest.mark.parametrize("options", [{"model": "tensorrt_llm"}, OLD])
def test_sampling_reaches_the_backend_and_varies_unless_seeded(relay_triton, options):
    relay_triton.run(sample, **options)
    expected = {"temperature": 0.5, "runtime_top_p": 0.75, "runtime_top_k": 9}
    expected |= {"repetition_penalty": 1.5, "presence_penalty": 0.25, "frequency_penalty": -1.0}
    assert expected.items() <= relay_triton.journal(options["model"])[-1].items()


async def refusals(rig):
    for field in ({"cache_salt": "tenant"}, {"top_k": 2000}, {"logprobs": 1}):
        assert rig.refusal(Sampling(**field)).startswith(next(iter(field)))
    assert rig.refusal(Sampling(logprobs=0, min_p=0.1)) is None
    assert list(rig.engine.ignored(Sampling(min_p=0.1, seed=1))) == ["min_p"]
    assert "guided_decoding_backend" in rig.refusal(guide=Guide("json_object"))
    with pytest.raises(GenerationError, match="exceeds maximum input length"):
        await rig.run(rig.ask(STORY * 9))


def test_what_the_backend_cannot_do_is_refused_or_an_error(relay_triton):
    relay_triton.run(refusals, **OLD)


async def fail_every_time(rig):
    for _ in range(3):
        with pytest.raises(GenerationError, match="absent"):
            await rig.run(rig.ask(FRANCE))


def test_a_model_that_is_not_there_is_an_error_that_frees_its_place(relay_triton):
    relay_triton.run(fail_every_time, model="absent", max_starting=1)


async def stop_at_once(rig):
    for _ in range(30):
        task = asyncio.create_task(rig.run(rig.ask(STORY, 90_000, ENDLESS)))
        await asyncio.sleep(0)
        task.cancel()
    await rig.run(rig.ask(FRANCE))


def test_a_stop_that_overtakes_its_request_still_stops_it(relay_triton):
    before = len(relay_triton.journal())
    relay_triton.run(stop_at_once, max_starting=24)
    endings = [each["ending"] for each in relay_triton.journal()[before:]]
    assert endings.count("cancelled") == len(endings) - 1 > 0


async def stop_behind_a_full_queue(rig):
    async with (
        aclosing(rig.engine.generate(rig.ask(STORY, 90_000, ENDLESS))) as one,
        aclosing(rig.engine.generate(rig.ask(STORY, 90_000, ENDLESS))) as other,
    ):
        await anext(one)
        await anext(other)
        questions = [FRANCE, JAPAN, SKY] * 20
        queued = asyncio.gather(*(rig.run(rig.ask(question)) for question in questions))
        await asyncio.sleep(0.5)
    assert list(map(rig.text, await queued)) == [SCRIPTS[question] for question in questions]


def test_more_waiting_requests_than_triton_has_threads_do_not_block_a_stop(relay_triton):
    relay_triton.run(stop_behind_a_full_queue)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"model": "m"}, "context_length"), ({"model": "m", "context_length": 9}, "inside Triton")],
)
def test_a_mistake_in_the_setup_is_one_line(scripted, options, message):
    with pytest.raises(SetupError, match=message):
        run(RelayEngine, replace(setup_for(scripted), options=options), refusals)
