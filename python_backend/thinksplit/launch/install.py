"""Finding a `tritonserver`: an installed one, or else the one in NVIDIA's PyTriton wheel."""

import importlib.util
import os
import platform
import shlex
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from thinksplit.errors import SetupError

_NGC_BINARY = "/opt/tritonserver/bin/tritonserver"


class Command(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Triton passes a model's path through a shell unquoted, so it gets to see only plain ones."""
    check_tmp()
    temporary = tempfile.gettempdir()
    parent = temporary if shlex.quote(temporary) == temporary else "/tmp"
    with tempfile.TemporaryDirectory(prefix="thinksplit-", dir=parent) as scratch:
        yield Path(scratch)


def check_tmp() -> None:
    if sys.platform == "linux" and not os.access("/tmp", os.W_OK):
        raise SetupError("Triton's Python backend needs to write to /tmp, whatever TMPDIR says")


def triton_command(scratch: Path) -> Command:
    """How to start Triton so that its Python backend sees this Python's packages."""
    check_tmp()
    environment = dict(os.environ)
    _prepend(environment, "PATH", _python_folder(scratch))
    if binary := shutil.which("tritonserver") or shutil.which(_NGC_BINARY):
        return Command([binary], environment)

    wheel = _find_wheel()
    version = "{}.{}".format(*sys.version_info)
    backend = scratch / "backends" / "python"
    backend.mkdir(parents=True)
    for file in (wheel / "backends" / "python").glob("*.*"):
        (backend / file.name).symlink_to(file)
    stub = wheel / "python_backend_stubs" / version / "triton_python_backend_stub"
    (backend / stub.name).symlink_to(stub)
    for folder in (wheel.parents[1] / "nvidia_pytriton.libs", _libpython_folder(version)):
        _prepend(environment, "LD_LIBRARY_PATH", folder)
    arguments = [str(wheel / "bin" / "tritonserver"), f"--backend-directory={backend.parent}"]
    return Command(arguments, environment)


def _find_wheel() -> Path:
    library, version = platform.libc_ver()
    has_glibc = library == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 35)
    if sys.platform != "linux" or not has_glibc or sys.version_info >= (3, 14):
        raise SetupError(
            "no tritonserver is installed, and NVIDIA's wheel of it needs Linux with glibc 2.35 "
            f"and Python up to 3.13; this is {platform.platform()} with Python "
            f"{platform.python_version()}"
        )
    spec = importlib.util.find_spec("pytriton")  # Only its binaries are used: it is not imported.
    if spec is None or spec.origin is None:
        raise SetupError('no tritonserver is installed: run pip install ".[serve]" in the checkout')
    return Path(spec.origin).parent / "tritonserver"


def _python_folder(scratch: Path) -> Path:
    """The backend ignores PYTHONPATH, and takes the packages of the first `python3` on PATH."""
    if sys.prefix != sys.base_prefix:
        return Path(sys.executable).parent
    (scratch / "bin").mkdir()
    (scratch / "bin" / "python3").symlink_to(sys.executable)
    return scratch / "bin"


def _libpython_folder(version: str) -> Path:
    name = f"libpython{version}.so.1.0"
    configured = Path(sysconfig.get_config_var("LIBDIR") or "/usr/lib")
    multiarch = sysconfig.get_config_var("MULTIARCH") or ""
    for folder in (Path(sys.base_prefix) / "lib", configured, configured / multiarch):
        if (folder / name).exists():
            return folder
    raise SetupError(
        f"Triton needs {name}, which this Python lacks: install the package libpython{version}, "
        "or use a Python built with --enable-shared"
    )


def _prepend(environment: dict[str, str], variable: str, folder: Path) -> None:
    environment[variable] = os.pathsep.join(filter(None, [str(folder), environment.get(variable)]))
