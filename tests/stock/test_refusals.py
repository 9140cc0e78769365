"""What cannot work gets one line, and Triton is never started."""

import shutil
import socket
import sys

import pytest

from tests.stock.rig import STAND_IN, Rig


def refusal(main_py, *flags):
    done = Rig(sys.executable, main_py).run("--model-repository", main_py.parent, *flags)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    return line


def test_a_missing_main_py(tmp_path):
    assert "main.py is not a file" in refusal(tmp_path / "main.py")


def test_missing_bindings(tmp_path):
    shutil.copy(STAND_IN, tmp_path)
    assert "tritonserver-*.whl" in refusal(tmp_path / "main.py")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("FastApiFrontend", "HttpFrontend", "it has no FastApiFrontend"),
        ("self.app", "self._app", "no attribute 'app'"),
        ("--openai-port", "--port", "it has no --openai-port"),
    ],
)
def test_a_version_that_we_cannot_plug_into(tmp_path, old, new, reason):
    shutil.copy(STAND_IN.with_name("tritonserver.py"), tmp_path)
    (tmp_path / "main.py").write_text(STAND_IN.read_text().replace(old, new))
    line = refusal(tmp_path / "main.py")
    assert line.startswith("thinksplit: cannot plug into") and reason in line


def test_a_taken_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refusal(STAND_IN, "--openai-port", taken.getsockname()[1])


def test_a_missing_repository(tmp_path):
    assert "is not a folder" in refusal(STAND_IN, "--model-repository", tmp_path / "models")
