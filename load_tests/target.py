"""The server under load, as the command hands it to locust's process."""

import os
from functools import cache

import msgspec

from load_tests.script import Script
from thinksplit.checkpoint import Checkpoint

VARIABLE = "THINKSPLIT_LOAD_TARGET"


class Target(msgspec.Struct, frozen=True, kw_only=True):
    url: str | None
    grpc_url: str | None
    model: str
    ensemble: str
    api_key: str | None
    triton_key: str | None
    script_tokenizer: str | None
    """Given where the server plays the script, so that each reply is known exactly."""
    long_prompt_words: int
    timeout: float
    prints_tables: bool = False


@cache
def target() -> Target:
    if VARIABLE not in os.environ:
        raise SystemExit("start the load test with: python -m load_tests")
    return msgspec.json.decode(os.environ[VARIABLE], type=Target)


@cache
def script() -> Script | None:
    folder = target().script_tokenizer
    return Script(Checkpoint.open(folder).tokenizer) if folder else None
