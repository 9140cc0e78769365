"""Installed outside the checkout, with only the `serve` extra, the server answers."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.server.chatting import chat
from tests.server.recordings import THOUGHT

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    return result.returncode, result.stdout + result.stderr


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "my venv"
    assert run(sys.executable, "-m", "venv", folder) == (0, "")
    return folder / "bin"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_serves(programs, serve, tmp_path, source):
    url = "git+" + ROOT.as_uri().replace("file://", "file://localhost")  # Older pips need a host.
    if source == "wheel":
        status, output = run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
        assert status == 0, output
        url = next(tmp_path.glob("*.whl")).as_uri()
    pip = [programs / "python", "-m", "pip"]
    run(*pip, "uninstall", "--yes", "thinksplit")
    status, output = run(*pip, "install", "--no-compile", f"thinksplit[serve] @ {url}")
    assert status == 0, output

    with serve(program=[programs / "thinksplit"], cwd=tmp_path) as server:
        reply = chat(server)
    assert (reply.reasoning, reply.content) == (THOUGHT, "391")

    status, output = run(programs / "thinksplit", "serve", tmp_path, "--openai-port", server.port)
    assert (status, output.count("\n")) == (1, 1) and '".[transformers]"' in output
