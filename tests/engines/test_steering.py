"""Budgets, formats and forced calls: in each kind of family's syntax, and on a wayward model."""

import asyncio
import json

import pytest

from tests import assets
from tests.core.models import FAMILY_FILES
from tests.core.writing import write_turn
from tests.families.models import collected, stand_in
from tests.server.recordings import TIDE_TIMES, TOOLS
from tests.servers import write_replay
from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import EngineSetup, Generation, Output
from thinksplit.engines.guides import unusable
from thinksplit.engines.replay.engine import ReplayEngine
from thinksplit.errors import RequestError
from thinksplit.generation.checks import GuideChecker
from thinksplit.generation.steering import SteeredTurn, Steering
from thinksplit.protocol.sampling import Guide
from thinksplit.split.options import SplitOptions
from thinksplit.splitter import Splitter

THOUGHT = "Let me think about this slowly and with great care, one step after the other."
OBAN, WICK = (("tide_times", {"port": port}) for port in ("Oban", "Wick"))
SCHEMA = Guide("json_schema", json.dumps(TIDE_TIMES["parameters"]))
NAMES = ["gpt_oss", "gemma4", "deepseek_r1", "mistral_v7", "other_keys", "bare_recipients"]


@pytest.fixture(scope="module", params=NAMES)
def model(request, tmp_path_factory):
    return Model(request.param, tmp_path_factory.mktemp("steering"))


class Model:
    def __init__(self, name, folder):
        if path := FAMILY_FILES.get(name):
            checkpoint = stand_in(path.read_text())
        else:
            checkpoint = Checkpoint.open(str(assets.family_folder(name.removesuffix("_v7"))))
        self.splitter, self.encoder = Splitter(checkpoint, path or name), PromptEncoder(checkpoint)
        self.family = family = self.splitter.family
        self.thought = THOUGHT if family.reasons else ""
        turns = {
            "[json]": write_turn(family, self.thought, '{"port": "Oban"}', []),
            "[calls]": write_turn(family, self.thought, "", [OBAN, WICK]),
        }
        turns["[silence]"] = turns["[json]"].partition("slowly")[0] if self.thought else ""
        lines = [{"match": match, "text": text} for match, text in turns.items()]
        options = {"file": write_replay(folder / "replay.jsonl", lines)}
        setup = EngineSetup(name, checkpoint, self.splitter.end_ids, options)
        self.engine = ReplayEngine(setup, self.splitter)

    def answer(self, key, budget=None, guide=None, **options):
        prompt_ids = self.encoder.encode(key + self.family.headers[0])
        steering = Steering(SplitOptions.parse(options), budget, guide)
        generation = Generation(prompt_ids, 500)

        async def generate():
            turn = SteeredTurn(self.engine, self.splitter, self.encoder, generation, steering)
            await turn.check(GuideChecker(self.engine).check)
            return [output async for output in turn.run()]

        outputs = asyncio.run(generate())
        token_ids = [each for output in outputs for each in output.token_ids]
        result = self.splitter.split(prompt_ids, token_ids, outputs[-1].finish_reason, **options)
        is_cut = budget is not None and self.thought
        assert self.thought.startswith(result.reasoning)
        assert (result.reasoning != self.thought) == bool(is_cut)
        return result


@pytest.mark.parametrize("budget", [None, 0, 6])
@pytest.mark.parametrize(("guide", "tools"), [(None, None), (SCHEMA, None), (SCHEMA, TOOLS)])
def test_the_answer_follows_the_reasoning(model, budget, guide, tools):
    result = model.answer("[json]", budget, guide, tools=tools)
    assert (result.content, result.finish_reason) == ('{"port": "Oban"}', "stop")


@pytest.mark.parametrize("budget", [None, 6])
@pytest.mark.parametrize("parallel", [True, False])
def test_a_forced_call_leaves_room_for_more(model, budget, parallel):
    options = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": parallel}
    result = model.answer("[calls]", budget, **options)
    calls = [(call.name, json.loads(call.arguments)) for call in result.tool_calls]
    assert calls == ([OBAN, WICK] if parallel else [OBAN])
    assert (result.content, result.finish_reason) == ("", "tool_calls")


def test_a_recording_without_what_is_guided_is_refused(model):
    forced = (
        {"tools": TOOLS, "tool_choice": "required"}
        if model.family.forcing.call.json_arguments
        else {}
    )
    with pytest.raises(RequestError, match="recording"):
        model.answer("[silence]", guide=SCHEMA, **forced)


TIDE, OTHER = (
    {"type": "function", "function": TIDE_TIMES | {"name": name}}
    for name in ("tide_times", "other")
)
FORCED = {"tools": [TIDE], "tool_choice": "required", "parallel_tool_calls": False}
CALL = '<tool_call>\n{"name": "tide_times", "arguments": '


class ScriptedEngine:
    """Writes the next of its texts for each leg, whatever it is asked to continue or follow."""

    def __init__(self, encoder, texts):
        self._scripts = [encoder.encode_piece(text) for text in texts]
        self.legs = []
        self.open_legs = 0

    def check(self, sampling, guide):
        pass

    async def generate(self, generation):
        assert self.open_legs == 0
        script = self._scripts[len(self.legs)]
        self.legs.append(generation)
        self.open_legs += 1
        try:
            for token_id in script[: generation.max_tokens]:
                yield Output([token_id])
            yield Output([], "length" if len(script) >= generation.max_tokens else "stop")
        finally:
            self.open_legs -= 1


def test_a_forced_call_does_not_repeat_what_the_prompt_ends_with():
    files = stand_in(collected()["meetkai-functionary-medium-v3.2"])
    splitter, encoder = Splitter(files), PromptEncoder(files)
    generation = Generation(encoder.encode(f"{splitter.family.headers[0]}\n\n>>>"), 100)
    engine, steering = ScriptedEngine(encoder, ["{}"]), Steering(SplitOptions.parse(FORCED))

    async def generate():
        turn = SteeredTurn(engine, splitter, encoder, generation, steering)
        return [id async for output in turn.run() for id in output.token_ids]

    assert files.tokenizer.decode(asyncio.run(generate())) == "tide_times\n{}"


class Qwen:
    def __init__(self):
        checkpoint = Checkpoint.open(str(assets.family_folder("qwen3")))
        self.splitter, self.encoder = Splitter(checkpoint, "qwen3"), PromptEncoder(checkpoint)

    def turn(self, engine, budget=None, guide=None, max_tokens=100, **options):
        generation = Generation(self.encoder.encode("<|im_start|>assistant\n"), max_tokens)
        steering = Steering(SplitOptions.parse(options), budget, guide)
        return SteeredTurn(engine, self.splitter, self.encoder, generation, steering)

    def play(self, *texts, **request):
        """The turn's text, its finish reason, and the guide of each leg."""
        engine = ScriptedEngine(self.encoder, texts)

        async def generate():
            return [output async for output in self.turn(engine, **request).run()]

        *outputs, last = asyncio.run(generate())
        assert not any(output.finish_reason for output in outputs)
        assert (len(engine.legs), engine.open_legs) == (len(texts), 0)
        token_ids = [each for output in (*outputs, last) for each in output.token_ids]
        text = b"".join(map(self.splitter.token_bytes, token_ids)).decode()
        return text, last.finish_reason, [leg.guide for leg in engine.legs]


@pytest.fixture(scope="module")
def qwen():
    return Qwen()


def test_a_model_that_ends_at_once_still_owes_its_format(qwen):
    assert qwen.play("", "{}", guide=SCHEMA) == ("{}", "stop", [None, SCHEMA])


def test_a_model_that_ends_at_once_owes_nothing_to_a_budget(qwen):
    assert qwen.play("", budget=5) == ("", "stop", [None])


def test_whitespace_in_place_of_an_answer_is_discarded(qwen):
    assert qwen.play(" \n\n \n", "{}", guide=SCHEMA) == ("{}", "stop", [None, SCHEMA])


def test_endless_whitespace_ends_with_length(qwen):
    assert qwen.play(" \n" * 200, guide=SCHEMA, max_tokens=9) == ("", "length", [None])


def test_reasoning_that_the_model_leaves_open_is_closed_before_a_format(qwen):
    expected = ("<think>\nHm\n</think>\n\n{}", "stop", [None, SCHEMA])
    assert qwen.play("<think>\nHm", "{}", guide=SCHEMA) == expected


def test_reasoning_that_the_model_leaves_open_stays_open_under_a_budget(qwen):
    assert qwen.play("<think>\nHm", budget=50) == ("<think>\nHm", "stop", [None])


def test_forced_text_that_does_not_fit_is_cut(qwen):
    room = len(qwen.encoder.encode_piece("<think>\nHm\n"))
    expected = ("<think>\nHm\n", "length", [None])
    assert qwen.play("<think>\nHm", guide=SCHEMA, max_tokens=room) == expected


def test_a_model_that_names_no_tool_calls_the_first(qwen):
    request = FORCED | {"tools": [TIDE, OTHER]}
    text, finish_reason, _ = qwen.play("", "", "{}", **request)
    assert (text, finish_reason) == (CALL + "{}}\n</tool_call>", "stop")


def test_a_call_whose_arguments_run_out_of_room_is_not_closed(qwen):
    text, finish_reason, _ = qwen.play("", '{"port": "' + "far " * 200, **FORCED)
    assert text.startswith(CALL) and "</tool_call>" not in text
    assert finish_reason == "length"


@pytest.mark.parametrize(
    ("request_fields", "param"), [({"guide": SCHEMA}, "guide"), (FORCED, "tools")]
)
def test_a_refused_schema_is_blamed_on_the_field_that_holds_it(qwen, request_fields, param):
    class Refusing:
        def check(self, sampling, guide):
            if guide:
                raise unusable(guide, "it is too hard")

    with pytest.raises(RequestError) as refusal:
        asyncio.run(qwen.turn(Refusing(), **request_fields).check(GuideChecker(Refusing()).check))
    assert refusal.value.param == param


def test_closing_a_turn_closes_its_leg(qwen):
    engine = ScriptedEngine(qwen.encoder, ["<think>\n" + THOUGHT])

    async def leave_early():
        outputs = qwen.turn(engine, budget=50).run()
        await anext(outputs)
        await outputs.aclose()
        assert (len(engine.legs), engine.open_legs) == (1, 0)

    asyncio.run(leave_early())
