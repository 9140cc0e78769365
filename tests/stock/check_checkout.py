"""The stand-in's cases around NVIDIA's real frontend. It runs only when named:

    STOCK_CHECKOUT=server STOCK_PYTHON=python3 scripts/test.sh tests/stock/check_checkout.py

STOCK_CHECKOUT is a folder that holds `python/openai`: a checkout of triton-inference-server/server,
or /opt/tritonserver in NVIDIA's image. STOCK_PYTHON has thinksplit[frontend], the `tritonserver`
bindings, and the requirements of that frontend.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.stock import cases
from tests.stock.rig import Rig


@pytest.fixture(scope="module")
def rig():
    main_py = Path(os.environ.get("STOCK_CHECKOUT", ""), "python/openai/openai_frontend/main.py")
    python = shutil.which(os.environ.get("STOCK_PYTHON", ""))
    assert main_py.is_file(), "set STOCK_CHECKOUT to a folder that holds python/openai"
    assert python, "set STOCK_PYTHON to a Python with thinksplit and the tritonserver bindings"
    return Rig(python, main_py)


class TestAnswers(cases.Answers):
    pass


class TestGuards(cases.Guards):
    pass


class TestLives(cases.Lives):
    pass
