"""An environment like that of NVIDIA's Triton image with TensorRT-LLM 1.2.1."""

import importlib.util
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.engines.rigs import DOUBLES

ROOT = Path(__file__).parents[2]
PINS = {
    "transformers": "4.57.3",
    "llguidance": "0.7.29",
    "openai": "1.107.3",
    "protobuf": "7.*",
    "numpy": "1.26.*",
    "fastapi": "0.121.2",
}
_OTHER_PACKAGES = ("mpi4py", "pyzmq", "jinja2")
# These would tell the image about the environment that runs the tests.
_NOT_INHERITED = ("VIRTUAL_ENV", "PYTHONPATH", "THINKSPLIT_", "OMPI_", "PMIX_", "PRTE_")


class Image:
    """Python lives in a virtual environment, and `tritonserver` is installed apart from it."""

    def __init__(self, folder):
        self.folder = folder
        self.venv = folder / "venv-tritonserver"
        programs = [self.venv / "bin", folder / "bin", DOUBLES / "bin", "/usr/bin", "/bin"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self.environment = inherited | {
            "PATH": os.pathsep.join(map(str, programs)),
            "CUDA_VISIBLE_DEVICES": "0,1",
            "THINKSPLIT_VENV": str(folder / "checkout-venv"),
        }
        self.succeed(os.environ["REHEARSAL_PYTHON"], "-m", "venv", self.venv)
        pins = [f"{name}=={version}" for name, version in PINS.items()]
        self.succeed("python3", "-m", "pip", "install", *pins, *_OTHER_PACKAGES)
        self._add_stand_in()
        self._add_triton()

    def run(self, *command, **variables):
        return subprocess.run(
            list(map(str, command)),
            env=self.environment | variables,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def succeed(self, *command, **variables):
        done = self.run(*command, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def versions(self):
        lines = self.succeed("python3", "-m", "pip", "list", "--format=freeze").splitlines()
        return dict(line.lower().split("==") for line in lines)

    def _add_stand_in(self):
        packages = self.venv / "lib" / "python3.12" / "site-packages"
        shutil.copytree(DOUBLES / "tensorrt_llm", packages / "tensorrt_llm")
        shutil.copy(DOUBLES / "parrot.py", packages)

    def _add_triton(self):
        """It is the tests' own Triton, with the Python backend for 3.12."""
        (self.folder / "bin").mkdir()
        (backend := self.folder / "backends" / "python").mkdir(parents=True)
        wheel = Path(importlib.util.find_spec("pytriton").origin).parent / "tritonserver"
        stub = wheel / "python_backend_stubs" / "3.12" / "triton_python_backend_stub"
        for file in [stub, *(wheel / "backends" / "python").glob("*.*")]:
            (backend / file.name).symlink_to(file)
        where = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))"
        libraries = [
            self.succeed("python3", "-c", where).strip(),
            wheel.parents[1] / "nvidia_pytriton.libs",
        ]
        command = [
            "env",
            f"LD_LIBRARY_PATH={os.pathsep.join(map(str, libraries))}",
            str(wheel / "bin" / "tritonserver"),
            f"--backend-directory={backend.parent}",
        ]
        (launcher := self.folder / "bin" / "tritonserver").touch(0o755)
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
