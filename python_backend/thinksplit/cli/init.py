"""`thinksplit init`: writes a model repository for the operator's own Triton."""

import argparse
from pathlib import Path

from thinksplit.cli import flags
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
    print(f"Wrote {', '.join(names.values())} to {args.folder}.")
