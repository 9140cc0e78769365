import pytest

pytest.register_assert_rewrite("tests.stock.cases", "tests.stock.rig")
