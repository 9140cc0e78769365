"""What every engine must do. Each clause is given a new engine that runs two streams at a time.

The clauses are apart from their test so that they can also run inside Triton, as the relay must.
"""

import asyncio
import json
from contextlib import aclosing
from dataclasses import dataclass

import jsonschema
import msgspec
import pytest

from thinksplit.engines.base import Engine, EngineSetup, Generation, Output
from thinksplit.errors import RequestError
from thinksplit.protocol.sampling import Guide, Sampling

CAPACITY = 2
GREEDY = Sampling(temperature=0)
ENDLESS = Sampling(temperature=0, ignore_eos=True)
SCRIPTS = {
    "What is the capital of France? Be brief.": "The capital of France is Paris.",
    "What is the capital of Japan?": "Tokyo is the capital city of Japan.",
    "What color is the sky?": "On a clear day the sky is blue.",
    "Is snow cold? Reply in JSON.": '{"cold": true}',
    "Name a tool.": "get_tide",
    "Tell me a story.": "Once upon a time there lived a fox, who walked far and never slept.",
}
"""What the engines without a real model answer."""
FRANCE, JAPAN, SKY, SNOW, TOOL, STORY = SCRIPTS
CLAUSES = {}


@dataclass
class Rig:
    engine: Engine
    setup: EngineSetup

    def ask(self, question, max_tokens=40, sampling=GREEDY, **others):
        prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        return Generation(self.encode(prompt), max_tokens, sampling, **others)

    async def run(self, generation):
        """All the outputs as one, having checked their shape."""
        self.engine.check(generation.sampling, generation.guide)
        outputs = [output async for output in self.engine.generate(generation)]
        assert [bool(each.finish_reason) for each in outputs[:-1]] == [False] * (len(outputs) - 1)
        assert outputs[-1].finish_reason in ("stop", "length")
        token_ids = [token for each in outputs for token in each.token_ids]
        assert all(type(token) is int for token in token_ids)
        assert len(token_ids) <= generation.max_tokens
        cached_tokens = max(each.cached_tokens for each in outputs)
        assert cached_tokens <= len(generation.prompt_ids)
        logprobs = [entry for each in outputs for entry in each.logprobs]
        return Output(token_ids, outputs[-1].finish_reason, logprobs, cached_tokens)

    def encode(self, text):
        return self.setup.checkpoint.tokenizer.encode(text).ids

    def text(self, output):
        return self.setup.checkpoint.tokenizer.decode(list(output.token_ids))

    def refusal(self, sampling=GREEDY, guide=None):
        try:
            self.engine.check(sampling, guide)
        except RequestError as error:
            return str(error)
        return None

    def without_end(self, output):
        token_ids = list(output.token_ids)
        return token_ids[:-1] if token_ids[-1] in self.setup.end_ids else token_ids


def clause(function):
    CLAUSES[function.__name__] = function
    return function


@clause
async def an_answer_ends_with_stop(rig):
    answer = await rig.run(rig.ask(FRANCE))
    assert answer.finish_reason == "stop"
    assert "Paris" in rig.text(answer)
    assert FRANCE not in rig.text(answer)
    assert set(rig.without_end(answer)).isdisjoint(rig.setup.end_ids)
    assert not answer.logprobs


@clause
async def max_tokens_cuts_it_exactly(rig):
    longer = await rig.run(rig.ask(STORY, 5))
    shortest = await rig.run(rig.ask(STORY, 1))
    assert (len(longer.token_ids), longer.finish_reason) == (5, "length")
    assert (shortest.token_ids, shortest.finish_reason) == (longer.token_ids[:1], "length")


@clause
async def tokens_are_streamed(rig):
    outputs = [each async for each in rig.engine.generate(rig.ask(STORY, 8))]
    assert sum(bool(each.token_ids) for each in outputs) > 1


@clause
async def a_second_leg_goes_on_where_the_first_was_closed(rig):
    whole = await rig.run(rig.ask(STORY, 10))
    async with aclosing(rig.engine.generate(rig.ask(STORY, 10))) as outputs:
        first = list((await anext(outputs)).token_ids)
    rest = await rig.run(rig.ask(STORY, 10 - len(first), continued_ids=first))
    assert first + rest.token_ids == whole.token_ids


@clause
async def a_stop_token_ends_a_leg_and_is_kept(rig):
    whole = (await rig.run(rig.ask(STORY, 10))).token_ids
    count = whole.index(whole[3]) + 1
    first = await rig.run(rig.ask(STORY, 10, stop_ids=(whole[3],)))
    rest = await rig.run(rig.ask(STORY, 10 - count, continued_ids=first.token_ids))
    assert (first.token_ids, first.finish_reason) == (whole[:count], "stop")
    assert rest.token_ids == whole[count:]


@clause
async def a_grammar_binds_if_the_engine_takes_one(rig):
    if rig.engine.takes_grammars:
        (token,) = rig.encode(" banana")
        answer = await rig.run(rig.ask(TOOL, grammar=f'start: <[{token}]> "!"'))
        assert (rig.text(answer), answer.finish_reason) == (" banana!", "stop")


@clause
async def concurrent_streams_do_not_mix(rig):
    generations = [rig.ask(question, 8) for question in (FRANCE, JAPAN, SKY)]
    alone = [(await rig.run(each)).token_ids for each in generations]
    together = await asyncio.gather(*map(rig.run, generations * 2))
    assert len(set(map(tuple, alone))) == len(alone)
    assert [each.token_ids for each in together] == alone * 2


@clause
async def a_long_stream_does_not_hold_up_a_short_one(rig):
    long = asyncio.create_task(rig.run(_endless(rig)))
    await asyncio.sleep(0)
    assert (await rig.run(rig.ask(FRANCE))).finish_reason == "stop"
    assert not long.done()
    await _cancel([long])


@clause
async def closing_a_stream_frees_its_place(rig):
    for _ in range(CAPACITY + 1):
        async with aclosing(rig.engine.generate(_endless(rig))) as outputs:
            await anext(outputs)
    assert (await rig.run(rig.ask(FRANCE))).finish_reason == "stop"


@clause
async def cancelling_frees_running_and_queued_places(rig):
    started = asyncio.Semaphore(0)

    async def consume():
        async with aclosing(rig.engine.generate(_endless(rig))) as outputs:
            await anext(outputs)
            started.release()
            async for _ in outputs:
                pass

    consumers = [asyncio.create_task(consume()) for _ in range(CAPACITY * 3)]
    for _ in range(CAPACITY):
        await started.acquire()
    await _cancel(consumers)
    assert (await rig.run(rig.ask(FRANCE))).finish_reason == "stop"


@clause
async def ignore_eos_runs_to_the_limit(rig):
    limit = len((await rig.run(rig.ask(FRANCE))).token_ids) + 4
    answer = await rig.run(rig.ask(FRANCE, limit, ENDLESS))
    assert (len(answer.token_ids), answer.finish_reason) == (limit, "length")


@clause
async def min_tokens_is_met_or_refused(rig):
    least = len((await rig.run(rig.ask(FRANCE))).token_ids) + 3
    sampling = msgspec.structs.replace(GREEDY, min_tokens=least)
    if refusal := rig.refusal(sampling):
        assert "min_tokens" in refusal
    else:
        assert len(rig.without_end(await rig.run(rig.ask(FRANCE, least + 2, sampling)))) >= least


@clause
async def logit_bias_is_applied_or_refused(rig):
    (token,) = rig.encode(" banana")
    sampling = msgspec.structs.replace(GREEDY, logit_bias={token: 100})
    if refusal := rig.refusal(sampling):
        assert "logit_bias" in refusal
    else:
        assert (await rig.run(rig.ask(FRANCE, 3, sampling))).token_ids == [token] * 3
    assert "logit_bias" in rig.refusal(Sampling(logit_bias={10**7: 1}))


@clause
async def logprobs_are_one_for_each_token_or_refused(rig):
    for count in (0, 3):
        sampling = msgspec.structs.replace(GREEDY, logprobs=count)
        if refusal := rig.refusal(sampling):
            assert "logprobs" in refusal
            continue
        answer = await rig.run(rig.ask(FRANCE, 40, sampling))
        for token, (logprob, alternatives) in zip(answer.token_ids, answer.logprobs, strict=True):
            assert -10 < logprob <= 0
            assert len(alternatives) == count
            assert alternatives[:1] == [(token, logprob)][:count]
            assert alternatives == sorted(alternatives, key=lambda each: -each[1])


@clause
async def a_schema_is_followed_and_then_it_stops(rig):
    schema = {
        "type": "object",
        "properties": {"cold": {"$ref": "#/$defs/verdict"}},
        "required": ["cold"],
        "additionalProperties": False,
        "$defs": {"verdict": {"type": "boolean"}},
    }
    answer = await rig.run(rig.ask(SNOW, guide=Guide("json_schema", json.dumps(schema))))
    assert answer.finish_reason == "stop"
    jsonschema.validate(json.loads(rig.text(answer)), schema)


@clause
async def a_pattern_binds_after_continued_tokens_or_is_refused(rig):
    guide = Guide("regex", "get_time|get_tide")
    if refusal := rig.refusal(guide=guide):
        assert "regex" in refusal
        return
    answer = await rig.run(rig.ask(TOOL, guide=guide, continued_ids=rig.encode("I choose\n")))
    assert (rig.text(answer), answer.finish_reason) in [("get_time", "stop"), ("get_tide", "stop")]


@clause
async def a_schema_that_cannot_be_used_is_the_fault_of_the_request(rig):
    assert rig.refusal(guide=Guide("json_schema", "{"))
    assert rig.refusal(guide=Guide("json_schema", "[]"))
    with pytest.raises(RequestError, match=r"\$ref"):
        await rig.run(rig.ask(SNOW, guide=Guide("json_schema", '{"$ref": "other.json#/a"}')))


@clause
async def a_salt_keeps_the_cache_to_itself_or_is_refused(rig):
    if refusal := rig.refusal(Sampling(cache_salt="first")):
        assert "cache_salt" in refusal
        return

    async def cached_tokens(salt):
        sampling = msgspec.structs.replace(GREEDY, cache_salt=salt)
        assert "cache_salt" not in rig.engine.ignored(sampling)
        return (await rig.run(rig.ask("word " * 40 + FRANCE, 2, sampling))).cached_tokens

    assert [await cached_tokens(salt) for salt in ("first", None, "second")] == [0, 0, 0]
    # Wherever there is a cache, a salt's own requests still get as much from it as any others.
    assert await cached_tokens("first") == await cached_tokens(None)


def _endless(rig):
    return rig.ask(STORY, rig.engine.context_length - 100, ENDLESS)


async def _cancel(tasks):
    for task in tasks:
        task.cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert all(isinstance(each, asyncio.CancelledError) for each in results), results
