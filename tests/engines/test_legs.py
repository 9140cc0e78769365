"""Budgets, formats and forced calls in the syntax of each kind of family, on the replay engine."""

import asyncio
import json

import pytest

from tests import assets
from tests.core.writing import write_turn
from tests.server.recordings import TIDE_TIMES, TOOLS
from tests.servers import write_replay
from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import EngineSetup, Generation
from thinksplit.engines.replay.engine import ReplayEngine
from thinksplit.errors import RequestError
from thinksplit.generation.steering import SteeredTurn, Steering
from thinksplit.protocol.sampling import Guide
from thinksplit.split.options import SplitOptions
from thinksplit.splitter import Splitter

THOUGHT = "Let me think about this slowly and with great care, one step after the other."
OBAN, WICK = (("tide_times", {"port": port}) for port in ("Oban", "Wick"))
SCHEMA = Guide("json_schema", json.dumps(TIDE_TIMES["parameters"]))
NAMES = ["gpt_oss", "gemma4", "deepseek_r1", "mistral_v7"]


@pytest.fixture(scope="module", params=NAMES)
def model(request, tmp_path_factory):
    return Model(request.param, tmp_path_factory.mktemp("legs"))


class Model:
    def __init__(self, name, folder):
        checkpoint = Checkpoint.open(str(assets.family_folder(name.removesuffix("_v7"))))
        self.splitter, self.encoder = Splitter(checkpoint, name), PromptEncoder(checkpoint)
        self.family = family = self.splitter.family
        self.thought = THOUGHT if family.harmony or family.reasoning else ""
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
            await turn.check()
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
