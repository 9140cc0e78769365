import logging

import pytest

pytest.register_assert_rewrite("tests.servers", "tests.server.chatting")


@pytest.fixture
def log(caplog, monkeypatch):
    """A command that an earlier test ran in this process may have redirected the logger."""
    logger = logging.getLogger("thinksplit")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, "thinksplit")
    return caplog
