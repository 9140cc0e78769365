"""`init` ends with the command that serves what it wrote."""

import importlib.util
import shlex
import subprocess

from tests import assets
from thinksplit.cli import main


def init(folder, capsys, *flags):
    assert main(["init", str(assets.vocabulary("smollm2")), str(folder), *flags]) == 0
    return capsys.readouterr().out


def test_the_next_command_runs_in_a_shell_without_the_environment(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    folder = tmp_path / "it's my models"
    (command,) = (line for line in init(folder, capsys).splitlines() if line.startswith("  "))
    assert shlex.split(command)[-2:] == ["serve", f"--model-repository={folder}"]
    # With this flag, `serve` reads its arguments and then stops short of starting Triton.
    done = subprocess.run(f"{command} --load-model x", shell=True, capture_output=True, text=True)
    assert "--load-model needs --model-control-mode explicit" in done.stderr


def test_it_says_what_to_install_first(tmp_path, capsys, monkeypatch):
    assert "pip install" not in init(tmp_path / "first", capsys)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *_: None)
    printed = init(tmp_path / "second", capsys)
    assert 'pip install ".[serve]"' in printed and 'pip install ".[transformers]"' in printed
