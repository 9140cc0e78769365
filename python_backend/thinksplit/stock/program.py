"""NVIDIA's `main.py` as a module. What we rely on in it is named here, and checked at once."""

import argparse
import importlib.util
import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from thinksplit.errors import SetupError

_NEEDED_NAMES = ("main", "parse_args", "tritonserver", "FastApiFrontend")
_NEEDED_FLAGS = ("model_repository", "host", "openai_port", "default_max_tokens")


class Program:
    def __init__(self, main_py: Path, flags: list[str]) -> None:
        self._path = main_py
        self._flags = flags
        self._module = _import(main_py)
        if missing := [name for name in _NEEDED_NAMES if not hasattr(self._module, name)]:
            raise self._unfit(f"it has no {missing[0]}")
        self._check_frontend()
        self.args = self._parse(flags)
        if missing := [name for name in _NEEDED_FLAGS if name not in self.args]:
            raise self._unfit(f"it has no --{missing[0].replace('_', '-')}")

    def given_max_tokens(self) -> int | None:
        """`--default-max-tokens`, unless it is only the parser's default."""
        # The last of a repeated flag wins. So one that we put first counts only if it is alone.
        value: int = self.args.default_max_tokens
        again = self._parse([f"--default-max-tokens={value + 1}", *self._flags])
        return value if again.default_max_tokens == value else None

    def run(self, prepare: Callable[[Any], None]) -> None:
        """Run it to its end. `prepare` gets its FastAPI app just before that starts to serve."""
        start = self._module.FastApiFrontend.start

        def prepare_and_start(frontend: Any) -> None:
            prepare(frontend.app)
            start(frontend)

        self._module.FastApiFrontend.start = prepare_and_start
        sys.argv = [str(self._path), *self._flags]
        self._module.main()

    def _parse(self, flags: list[str]) -> argparse.Namespace:
        sys.argv = [str(self._path), *flags]
        args: argparse.Namespace = self._module.parse_args()
        return args

    def _check_frontend(self) -> None:
        """Build one without an engine, since the real one is built only after the long load."""
        try:
            with redirect_stdout(io.StringIO()):
                frontend = self._module.FastApiFrontend(engine=None)
            _ = frontend.start, frontend.app.user_middleware, frontend.app.router.lifespan_context
        except Exception as error:
            raise self._unfit(f"its FastApiFrontend differs ({_one_line(error)})") from None

    def _unfit(self, reason: str) -> SetupError:
        return SetupError(
            f"cannot plug into {self._path}: {reason}. "
            "Use the frontend of Triton 26.03 to 26.07, or `thinksplit serve`"
        )


def _import(path: Path) -> Any:
    if not path.is_file():
        raise SetupError(
            f"{path} is not a file: give NVIDIA's main.py, which its image has in "
            "/opt/tritonserver/python/openai/openai_frontend"
        )
    sys.path.insert(0, str(path.resolve().parent))  # Python does the same for a script.
    loader = SourceFileLoader("stock_main", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        remedy = ""
        if isinstance(error, ModuleNotFoundError):
            remedy = "; install the requirements.txt of NVIDIA's frontend"
            if error.name == "tritonserver":
                remedy = "; install /opt/tritonserver/python/tritonserver-*.whl of NVIDIA's image"
        raise SetupError(f"cannot import {path}: {_one_line(error)}{remedy}") from None
    return module


def _one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())
