import sys

import pytest

from tests.stock import cases
from tests.stock.rig import STAND_IN, Rig


@pytest.fixture(scope="module")
def rig():
    return Rig(sys.executable, STAND_IN)


class TestAnswers(cases.Answers):
    pass


class TestGuards(cases.Guards):
    pass


class TestLives(cases.Lives):
    pass
