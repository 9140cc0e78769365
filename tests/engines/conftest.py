import os
import sys
from unittest import mock

import pytest

from tests.engines import inflight
from tests.engines.rigs import DOUBLES, scripted_model


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    return scripted_model(tmp_path_factory.mktemp("scripted"))


@pytest.fixture
def double(monkeypatch):
    """The stand-in for the `tensorrt_llm` package, importable only during this test."""
    monkeypatch.syspath_prepend(DOUBLES)
    monkeypatch.setenv("TLLM_WORKER_USE_SINGLE_PROCESS", "1")
    import tensorrt_llm

    with mock.patch.dict(os.environ):  # The engine sets some variables.
        yield tensorrt_llm
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensorrt_llm"]:
        del sys.modules[name]


@pytest.fixture(scope="session")
def relay_triton(tmp_path_factory):
    with inflight.running(tmp_path_factory.mktemp("relay")) as triton:
        yield triton
