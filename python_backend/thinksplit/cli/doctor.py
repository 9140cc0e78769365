"""`thinksplit doctor`. It takes the flags of `serve`, and imports its checks late."""

import argparse

from thinksplit.cli import flags, serve
from thinksplit.errors import SetupError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    seconds = flags.number(float, 1)
    parser.add_argument(
        "--timeout", type=seconds, default=45, metavar="SECONDS", help="default: 45"
    )
    serve.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from thinksplit.doctor.report import run_doctor
    from thinksplit.doctor.rows import Start

    if args.model_repository:
        raise SetupError("doctor reads no repository: give it the MODEL and the flags of `init`")
    start = Start(
        engine=flags.engine_name(args),
        engine_options=args.engine_options or "",
        triton=serve.triton_options(args),
        model=flags.model_settings(args) if args.model else None,
        frontend=flags.frontend_settings(args),
    )
    run_doctor(start, args.timeout)
