"""What the engine step makes of a field that its engine would ignore, and of a salt."""

import asyncio
import json

import pytest

from tests.engines.rigs import reasoning_model
from thinksplit.engines.registry import engine_setup
from thinksplit.engines.tensorrt_llm.engine import TensorRTLLMEngine
from thinksplit.errors import RequestError, SetupError
from thinksplit.generation.planner import Planner
from thinksplit.protocol.messages import RequestContext, SplitContext
from thinksplit.protocol.sampling import Guide
from thinksplit.protocol.settings import Settings

SCRIPTS = {"Cold?": '<think>\nSnow is frozen water, after all.\n</think>\n\n{"cold": true}'}
PROMPT = "<|im_start|>user\nCold?<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture
def ask(double, tmp_path):
    """Sends requests to one new engine. Returns what each had ignored, and the engine's jobs."""
    model = reasoning_model(tmp_path / "model", SCRIPTS)
    (model / "generation_config.json").write_text(json.dumps({"repetition_penalty": 1.05}))

    async def ask(samplings, options, family):
        (path := tmp_path / "options.yaml").write_text(options)
        settings = Settings(tokenizer=str(model), family=family, engine_options=str(path))
        checkpoint, splitter = settings.open_model()
        setup = engine_setup(settings, checkpoint, splitter)
        engine, ignored = TensorRTLLMEngine(setup), []
        try:
            planner = Planner(engine, setup, splitter, 100)
            for sampling in samplings:
                split = SplitContext(request_id="id", received_at=0)
                context = RequestContext(split=split, sampling=sampling)
                outputs, fields, *_ = await planner.plan(
                    context, checkpoint.tokenizer.encode(PROMPT).ids
                )
                assert [each async for each in outputs][-1].finish_reason == "stop"
                ignored.append(fields)
            return ignored, engine._llm.executor.worker.jobs
        finally:
            engine.close()

    return lambda *samplings, options="", family="": asyncio.run(ask(samplings, options, family))


def test_each_request_is_told_and_the_log_only_once(ask, caplog):
    ignored, _ = ask({"seed": 1}, {}, {"seed": 2, "presence_penalty": 1.5})
    assert ignored == [["seed"], [], ["presence_penalty", "seed"]]
    for name in ("seed", "presence_penalty"):
        assert caplog.text.count(f"{name} is accepted but not applied") == 1


@pytest.mark.parametrize(("family", "count"), [("plain", 1), ("qwen3", 0)])
def test_a_budget_warns_once_where_no_reasoning_is_told_apart(ask, caplog, family, count):
    ask(*({"thinking_token_budget": budget} for budget in (-1, 3, 4)), family=family)
    assert caplog.text.count("a thinking budget is accepted but not applied: family") == count


def test_an_option_restores_the_refusal_but_not_for_the_model_s_own_defaults(ask, caplog):
    strict = "refuse_ignored_fields: true"
    assert ask({}, options=strict)[0] == [[]]
    assert "repetition_penalty of generation_config.json is not applied" in caplog.text
    with pytest.raises(RequestError, match=r"^seed: .*TRTLLMSampler"):
        ask({"seed": 1}, options=strict)
    with pytest.raises(SetupError, match="true or false"):
        ask({}, options="refuse_ignored_fields: always")


def test_every_leg_of_a_turn_has_its_salt(ask):
    guide = Guide("json_schema", '{"const": 1}')
    _, jobs = ask({"cache_salt": "tenant", "thinking_token_budget": 3, "guide": guide})
    assert len(jobs) > 1 and {job.cache_salt for job in jobs} == {"tenant"}
