"""`scripts/check_tensorrt_llm.py` passes the stand-in, and fails each change that would matter."""

import runpy
import shutil
from pathlib import Path

import pytest

from tests.engines.rigs import DOUBLES

main = runpy.run_path(Path(__file__).parents[2] / "scripts" / "check_tensorrt_llm.py")["main"]

UPSTREAM_IMPORTS = """\
import torch
from pydantic import BaseModel
from tensorrt_llm.bindings import executor as tllme
from .logger import logger
lookahead: tllme.LookaheadDecodingConfig | None = None
"""
CHANGES = [
    ("version.py", "1.2.1", "1.1.0", "older than"),
    ("version.py", "1.2.1", "1.3.0", "accepts min_p, which the sampler never mentions"),
    ("llmapi/llm.py", "streaming=", "stream=", "generate_async takes"),
    ("llmapi/llm.py", "def shutdown", "def close", "LLM has no shutdown"),
    ("llmapi/llm_args.py", "enable_chunked_prefill", "chunked", "has no enable_chunked_prefill"),
    ("llmapi/llm_args.py", "def update_llm_args", "def merge_llm_args", "gone or has changed"),
    ("executor/result.py", "cached_tokens", "reused_tokens", "has no cached_tokens"),
    ("executor/result.py", '"stop"', '"eos"', "no finish reason is 'stop'"),
    ("executor/result.py", "token_ids.extend(", "token_ids = (", "cumulative"),
    ("sampling_params.py", "detokenize", "decode", "'detokenize'"),
    ("sampling_params.py", "regex", "pattern", "'regex'"),
    ("sampling_params.py", "output: bool = True", "output: bool = False", "the default of"),
    ("sampling_params.py", "(self.top_p or 0) <= 1", "(self.top_p or 0) < 1", "out of range"),
    ("sampling_params.py", "self.top_k == 1", "not self.top_k", "taken otherwise"),
    ("sampling_params.py", "class SamplingParams", "class Params", "could not be checked"),
]


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(DOUBLES / "tensorrt_llm", tmp_path / "source" / "tensorrt_llm")


def test_a_folder_and_a_wheel_pass(package, tmp_path):
    module = package / "sampling_params.py"
    module.write_text(UPSTREAM_IMPORTS + module.read_text())
    wheel = shutil.make_archive(tmp_path / "wheel", "zip", package.parent)
    assert [main([str(each)]) for each in (package, package.parent, wheel)] == [0, 0, 0]


@pytest.mark.parametrize(("file", "old", "new", "message"), CHANGES)
def test_a_mismatch_fails(package, capsys, file, old, new, message):
    (package / file).write_text((package / file).read_text().replace(old, new))
    assert main([str(package)]) == 1
    assert message in capsys.readouterr().out


def test_something_else_is_no_pass(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([str(tmp_path)])
    assert "holds no source" in capsys.readouterr().err
