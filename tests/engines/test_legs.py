"""What a steered turn costs on TensorRT-LLM, whose stand-in frees a request's blocks as it does."""

import pytest

from tests.engines.rigs import open_checkpoint, reasoning_model, run
from tests.engines.steering import Model
from tests.server.recordings import TOOLS
from thinksplit.engines.tensorrt_llm.engine import TensorRTLLMEngine

BLOCK = 32
THOUGHT = " ".join(f"Step {n} is done." for n in range(40))
CALL = '<tool_call>\n{"name": "tide_times", "arguments": {"port": "Oban"}}\n</tool_call>'
SCRIPTS = {
    "Call?": f"<think>\n{THOUGHT}\n</think>\n\n{CALL}",
    "Answer?": f'<think>\n{THOUGHT}\n</think>\n\n{{"port": "Oban"}}',
}
JSON = {"guide": {"kind": "json_object"}}
REQUESTS = {
    "a budget": ("Answer?", {"thinking_token_budget": 150}, {}),
    "a format": ("Answer?", JSON, {}),
    "a budget and a format": ("Answer?", JSON | {"thinking_token_budget": 150}, {}),
    "a forced call": ("Call?", {}, {"tools": TOOLS, "tool_choice": "required"}),
    "a strict call": ("Call?", {}, {"tools": TOOLS}),
}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return Model(open_checkpoint(str(reasoning_model(tmp_path_factory.mktemp("legs"), SCRIPTS))))


@pytest.fixture
def legs_of(qwen, double):
    def legs_of(question, sampling, options, **engine_options):
        async def scenario(rig):
            planner, sampled = qwen.planner(rig.engine), sampling | {"temperature": 0}
            turn = await qwen.answer(planner, question, "\n", sampled, **options)
            assert "Oban" in turn.text and turn.result.finish_reason != "length"
            return rig.engine._llm.executor.worker.jobs

        return run(TensorRTLLMEngine, qwen.setup(**engine_options), scenario)

    return legs_of


def prefilled_again(first, second):
    return len(first.prompt_ids) + len(first.output_ids) - second.cached_tokens


@pytest.mark.parametrize("name", REQUESTS)
def test_the_first_of_two_legs_ends_by_itself_and_is_not_prefilled_again(legs_of, name):
    first, second = legs_of(*REQUESTS[name])
    assert not first.is_cancelled and first.params.guided_decoding is None
    assert len(first.output_ids) > 4 * BLOCK and prefilled_again(first, second) < BLOCK


def test_after_a_leg_that_had_to_be_aborted_the_next_waits_for_its_blocks(legs_of):
    _, second = legs_of("Answer?", JSON, {"tools": TOOLS})
    assert second.cached_tokens > len(second.prompt_ids) - 2 * BLOCK


def test_without_that_wait_the_reasoning_would_be_prefilled_again(legs_of, monkeypatch):
    async def go_on(result):
        pass

    monkeypatch.setattr("thinksplit.engines.tensorrt_llm.engine._wait_for_release", go_on)
    tries = (legs_of("Answer?", JSON, {"tools": TOOLS}) for _ in range(5))  # It is a race.
    assert any(prefilled_again(*legs) > 4 * BLOCK for legs in tries)


def test_without_block_reuse_a_leg_prefills_everything(legs_of):
    _, second = legs_of(*REQUESTS["a strict call"], kv_cache_config={"enable_block_reuse": False})
    assert second.cached_tokens == 0
