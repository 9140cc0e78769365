import pytest


def pytest_itemcollected(item):
    """Loading the vocabularies takes half of the quick subset's time, so one worker does it."""
    item.add_marker(pytest.mark.xdist_group("core"))
