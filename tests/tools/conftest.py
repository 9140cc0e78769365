import pytest

from load_tests.replay_server import ReplayServer
from load_tests.script import Script
from scripts import smoke
from tests import assets
from thinksplit.checkpoint import Checkpoint

# Model-written.
THOUGHT = "Seventeen times twenty is 340, and three more seventeens make 391. " * 3
SMOKE_RECORDINGS = [
    {"match": smoke.QUESTION, "text": f"<think>\n{THOUGHT}\n</think>\nIt is 391.<|im_end|>"},
    {"match": smoke.LIST_QUESTION, "text": "Monday, Tuesday, Wednesday, Thursday<|im_end|>"},
    {"match": smoke.LONG_QUESTION, "text": f"<think>\n{THOUGHT * 40}"},
    {
        "match": smoke.TOOL_QUESTION,
        "text": '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo"}}\n</tool_call>',
    },
]


@pytest.fixture(scope="session")
def tokenizer_folder():
    return assets.vocabulary("smollm3")


@pytest.fixture(scope="session")
def script(tokenizer_folder):
    return Script(Checkpoint.open(tokenizer_folder).tokenizer)


@pytest.fixture(scope="package")
def replay(tokenizer_folder, script):
    """Paced, so that a client can leave while its reply is being generated."""
    with ReplayServer(tokenizer_folder, SMOKE_RECORDINGS + script.recordings(), 250) as server:
        yield server
