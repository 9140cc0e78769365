"""`scripts/serve.sh` refuses a wrong model before the long install. Only pip is a stand-in."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests import assets
from tests.hub import TOKEN, hub
from tests.servers import free_ports
from thinksplit.cli import preflight

ROOT = Path(__file__).parents[2]
PYTHON = """#!/bin/sh
[ "$2" = pip ] || exec "{python}" "$@"
echo "pip $*" >> "{calls}"
"""
# What only the extras bring must not be needed by the check.
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(
    "grpc jsonschema numpy psutil pydantic starlette torch transformers tritonclient uvloop".split()
))
"""


@pytest.fixture(scope="module")
def endpoint():
    files = {"tokenizer.json": (assets.vocabulary("smollm2") / "tokenizer.json").read_bytes()}
    with hub({"some/model": files, "gated/model": files}) as url:
        yield url


@pytest.fixture
def serve_sh(tmp_path, endpoint):
    """Runs it in a bare venv. Gives its errors, and whether it installed extras and served."""
    programs, calls = tmp_path / "venv" / "bin", tmp_path / "calls"
    programs.mkdir(parents=True)
    (programs / "activate").write_text(f'PATH="{programs}:$PATH"')
    (programs / "python").write_text(PYTHON.format(python=sys.executable, calls=calls))
    (programs / "thinksplit").write_text(f'#!/bin/sh\necho "thinksplit $*" >> "{calls}"')
    for name in ("python", "thinksplit"):
        (programs / name).chmod(0o755)
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_EXTRAS)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "cache")}
    environment |= {"THINKSPLIT_VENV": str(programs.parent), "PYTHONPATH": str(tmp_path)}
    environment |= {"PYTHON": sys.executable, "no_proxy": "127.0.0.1"}

    def run(*arguments, **variables):
        arguments += ("--openai-port", str(*free_ports(1)))
        calls.write_text("")
        for marker in programs.parent.glob(".installed-*"):
            marker.unlink()
        command = [ROOT / "scripts" / "serve.sh", *arguments]
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        installed = "[serve,transformers]" in calls.read_text()
        served = f"thinksplit serve {' '.join(arguments)}" in calls.read_text()
        assert (done.returncode == 0) is served and "Traceback" not in done.stderr, done.stderr
        return done.stderr, installed, served

    return run


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["some/modle"], "check its spelling"),
        (["some/modle", "--tokenizer", "some/model"], "'some/modle'"),
        (["gated/model"], "it is gated"),
        (["./missing"], "is not a folder"),
        (["--model-repository", "./missing"], "is not a folder"),
        (["some/model", "--no-such-flag"], "unrecognized arguments"),
        (["some/model", "--load-model", "x"], "needs --model-control-mode"),
        (["some/model", "--api-key="], "--api-key is empty"),
        (["some/model", "--engine", "tensorrt_llm"], "needs tensorrt_llm"),
    ],
)
def test_a_mistake_ends_it_before_the_long_install(serve_sh, arguments, named):
    errors, installed, served = serve_sh(*arguments)
    assert named in errors.splitlines()[-1] and not installed and not served


def test_a_gated_model_passes_with_a_token_and_then_from_the_cache(serve_sh):
    assert serve_sh("--workers", "1", "gated/model", HF_TOKEN=TOKEN)[1:] == (True, True)
    assert serve_sh("gated/model", HF_HUB_OFFLINE="1")[1:] == (True, True)
    assert serve_sh("some/model", HF_HUB_OFFLINE="1")[1:] == (False, False)


def test_a_repository_needs_no_model_and_help_needs_no_extras(serve_sh, tmp_path):
    assert serve_sh("--model-repository", str(tmp_path))[1:] == (True, True)
    assert serve_sh("--help")[1:] == (False, True)


def test_the_name_of_a_replayed_model_is_only_a_name(tmp_path):
    (replay := tmp_path / "replay.jsonl").write_text('{"text": "Hello"}\n')
    arguments = ["./any name", "--tokenizer", str(assets.vocabulary("smollm2"))]
    arguments += ["--openai-port", str(*free_ports(1))]
    assert preflight.main([*arguments, "--replay", str(replay)]) == 0
    assert preflight.main(arguments) == 1
    with socket.create_server(("127.0.0.1", int(arguments[-1]))):
        assert preflight.main([*arguments, "--replay", str(replay)]) == 1


def test_a_silent_pip_is_spoken_for_and_its_failure_is_kept():
    script = f"""
        set -euo pipefail
        . "{ROOT}/scripts/setup.sh"
        quiet_seconds=1
        pip() {{ echo "  Downloading torch-2.13.0-cp311.whl (900 MB)"; read -r; return 3; }}
        pip | report_progress "starting pip" pip
    """
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-c", script], **pipes) as process:
        lines = [process.stderr.readline() for _ in range(2)]
        process.communicate("\n")
    assert all(line.endswith(" s: downloading torch (900 MB)\n") for line in lines)
    assert process.returncode == 3
