import pytest

pytest.register_assert_rewrite("tests.servers", "tests.server.chatting")
