import logging
import os
import shutil

import pytest

pytest.register_assert_rewrite("tests.servers", "tests.server.chatting")


@pytest.fixture(scope="session")
def find_program():
    def find(*names):
        if not (path := next(filter(None, map(shutil.which, names)), None)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
        return path

    return find


@pytest.fixture
def log(caplog, monkeypatch):
    """A command that an earlier test ran in this process may have redirected the logger."""
    logger = logging.getLogger("thinksplit")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, "thinksplit")
    return caplog
