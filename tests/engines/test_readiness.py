"""Triton 2.51 never asks a model whether it is ready, so this asks as later releases do."""

import importlib
import json
import sys
from unittest import mock

import pytest

from tests.servers import wait_until
from thinksplit.engines.tensorrt_llm.engine import TensorRTLLMEngine


@pytest.fixture
def step(double, scripted, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", mock.Mock())
    module = importlib.import_module("thinksplit.steps.engine")
    monkeypatch.setattr(module.backend, "log_to_triton", lambda: None)
    config = {"parameters": {"tokenizer": {"string_value": str(scripted)}}}
    step = module.TritonPythonModel()
    arguments = {"model_config": json.dumps(config), "model_repository": str(scripted)}
    step.initialize(arguments | {"model_name": "tensorrt_llm"})
    yield step
    step.finalize()


def test_the_engine_step_turns_unready_when_its_idle_engine_fails(step):
    assert step.is_ready() is True
    with mock.patch.object(TensorRTLLMEngine, "failure", return_value="a worker has died"):
        wait_until(lambda: step.is_ready() is False)
