"""`thinksplit init`: writes a model repository for the operator's own Triton."""

import argparse
import importlib.util
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from thinksplit.cli import flags
from thinksplit.engines.registry import choose_engine
from thinksplit.errors import SetupError
from thinksplit.launch.repository import check_settings, write_repository


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the model repository")
    parser.add_argument("--name", default="", help="a prefix for the four models' names")
    flags.add_model_flags(parser)
    flags.add_default_flags(parser)


def run(args: argparse.Namespace) -> None:
    settings = flags.model_settings(args)
    check_settings(settings)
    names = write_repository(settings, args.folder, args.name)
    print(f"Wrote {', '.join(names.values())} to {args.folder}. Serve it with:\n")
    print(f"  {shlex.join([*_program(), 'serve', f'--model-repository={args.folder}'])}\n")
    for lack in _lacks(settings.engine):
        print(f"To serve it from this Python, {lack}")


def _program() -> list[str]:
    """The bare name works only if it leads to this Python's environment."""
    found = shutil.which("thinksplit")
    is_ours = found and Path(found).parent == Path(sys.executable).parent
    return ["thinksplit"] if is_ours else [sys.executable, "-m", "thinksplit"]


def _lacks(engine: str) -> Iterator[str]:
    """The base package is enough to write a repository, which may be meant for another machine."""
    if not importlib.util.find_spec("tritonclient"):
        yield 'the servers are needed: run pip install ".[serve]" in the checkout'
    try:
        choose_engine(engine)
    except SetupError as error:
        yield str(error)
