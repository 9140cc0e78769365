"""Starts `thinksplit stock-frontend` on loopback, around the stand-in or a real checkout."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil

from tests import assets
from tests.server import recordings
from tests.server.conftest import add_model
from tests.servers import Server, wait_until
from thinksplit.processes import is_alive

STAND_IN = Path(__file__).parent / "stand_in" / "main.py"


def write_models(folder, *flags, other=None):
    """A repository with our `hybrid`, and with the model `echo` under the name `other`."""
    repository, template = folder / "models", folder / "qwen3.jinja"
    template.write_text(assets.template("qwen3"))
    lines = [{"match": "[marked]", "text": "Marked.<|im_end|>"}, *recordings.qwen3("<think>\n")]
    flags = ["--chat-template", template, "--replay-rate", "100", *flags]
    add_model(repository, "hybrid", assets.small_qwen3_vocabulary(), lines, *flags)
    if other:
        shutil.copytree(Path(__file__).parent / "echo", repository / other)
    return repository


def write_marked_tokenizer(folder):
    """A tokenizer with a chat template that makes `hybrid` answer `Marked.`"""
    tokenizer = shutil.copytree(assets.small_qwen3_vocabulary(), folder / "tokenizer")
    (tokenizer / "chat_template.jinja").write_text("[marked] {{ messages[0].content }}")
    return tokenizer


class Rig:
    def __init__(self, python, main_py):
        self._program = [python, "-m", "thinksplit", "stock-frontend"]
        self._main_py = str(main_py)
        # Without this Python on PATH, the steps find thinksplit only if the command sees to it.
        self._environment = os.environ | {"PATH": os.defpath}

    @cached_property
    def help(self):
        done = self.run("--help")
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self, *flags):
        command = [*self._program, self._main_py, "--host", "127.0.0.1", *map(str, flags)]
        return subprocess.run(
            command, capture_output=True, text=True, env=self._environment, timeout=120
        )

    @contextmanager
    def serve(self, repository, *flags, own_flags=(), **environment):
        """However the block ends it, it must exit with 0 and leave nothing behind."""
        with Server(
            repository.parent,
            *["--host", "127.0.0.1", "--model-repository", repository, *flags],
            program=[*self._program, *own_flags],
            command=self._main_py,
            env=self._environment | environment,
            start_new_session=True,
        ) as server:
            processes = server.descendants()
            regions = [region for process in processes for region in _regions_of(process)]
            assert regions
            yield server
        assert server.process.returncode == 0, server.log
        assert "Timeout 15" not in server.log  # Triton counts down from 30 for unread responses.
        wait_until(lambda: not any(map(is_alive, processes)), seconds=5)
        assert not any(region.exists() for region in regions)


def _regions_of(process):
    with suppress(psutil.NoSuchProcess):
        paths = [each.path for each in process.memory_maps()]
        return [Path(path) for path in paths if path.startswith("/dev/shm/")]
    return []
