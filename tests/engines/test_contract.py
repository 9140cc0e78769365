"""One contract, four engines."""

import pytest

from tests.engines.contract import CAPACITY, CLAUSES
from tests.engines.rigs import SMALL_MODEL, run, setup_for
from thinksplit.engines.replay.engine import ReplayEngine
from thinksplit.engines.tensorrt_llm.engine import TensorRTLLMEngine
from thinksplit.engines.transformers.engine import TransformersEngine

pytestmark = pytest.mark.parametrize("clause", CLAUSES.values(), ids=CLAUSES)


def test_transformers(clause):
    # In bfloat16, a close call can go either way with how the prompt was cached.
    setup = setup_for(SMALL_MODEL, max_running=CAPACITY, dtype="float32", threads=1)
    run(TransformersEngine, setup, clause)


@pytest.mark.parametrize("sampler", ["auto", "TRTLLMSampler"])
def test_tensorrt_llm(clause, sampler, scripted, double):
    setup = setup_for(scripted, max_batch_size=CAPACITY, sampler_type=sampler)
    run(TensorRTLLMEngine, setup, clause)


def test_relay(clause, relay_triton):
    relay_triton.run(clause)


def test_replay(clause, scripted):
    run(ReplayEngine, setup_for(scripted, file=scripted / "scripts.jsonl", rate=200), clause)
