"""`thinksplit serve`. The servers' modules are imported late, as they need an extra."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from thinksplit.cli import flags
from thinksplit.errors import SetupError

if TYPE_CHECKING:
    from thinksplit.launch.serve import TritonOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help=flags.MODEL_HELP)
    flags.add_model_flags(parser)
    flags.add_default_flags(parser)
    flags.add_frontend_flags(parser)
    add = parser.add_argument_group("Triton").add_argument
    add("--model-repository", type=Path, metavar="DIR", help="serve this in place of MODEL")
    add("--enable-kserve-frontends", action="store_true", help="open Triton's ports on --host")
    add("--kserve-http-port", type=flags.port, metavar="PORT", help="default: 8000, if free")
    add("--kserve-grpc-port", type=flags.port, metavar="PORT", help="default: 8001, if free")
    add("--metrics-port", type=flags.port, metavar="PORT", help="default: 8002, if free")
    add("--model-control-mode", choices=("none", "explicit"), default="none")
    add("--load-model", action="append", default=[], metavar="NAME", help="in explicit mode")
    add("--tritonserver-log-verbose-level", type=flags.number(int, 0), default=0, metavar="N")
    add("--disable-auto-complete-config", action="store_true", help="as in tritonserver")
    add(
        "--start-timeout",
        type=flags.number(float, 1),
        metavar="SECONDS",
        help="for downloading and loading weights (3600); or THINKSPLIT_START_TIMEOUT",
    )


def run(args: argparse.Namespace) -> None:
    from thinksplit.launch.serve import serve

    check_model_flags(args)
    options = triton_options(args)
    models = args.model_repository or flags.model_settings(args)
    serve(models, flags.frontend_settings(args), options)


def check_model_flags(args: argparse.Namespace) -> None:
    if bool(args.model) == bool(args.model_repository):
        raise SetupError("give either MODEL or --model-repository")
    given = [flag.spellings[0] for field, flag in flags.MODEL_FLAGS.items() if getattr(args, field)]
    if args.model_repository and given:
        raise SetupError(f"{given[0]} is stored in the repository: give it to `thinksplit init`")


def check_triton_flags(args: argparse.Namespace) -> None:
    if args.load_model and args.model_control_mode != "explicit":
        raise SetupError("--load-model needs --model-control-mode explicit")
    flags.check_stock_flags(args)


def triton_options(args: argparse.Namespace) -> "TritonOptions":
    from thinksplit.launch.serve import TritonOptions

    check_triton_flags(args)
    return TritonOptions(
        is_public=args.enable_kserve_frontends,
        http_port=args.kserve_http_port,
        grpc_port=args.kserve_grpc_port,
        metrics_port=args.metrics_port,
        control_mode=args.model_control_mode,
        load_models=tuple(args.load_model),
        verbose_level=args.tritonserver_log_verbose_level,
        start_seconds=args.start_timeout,
        completes_configs=not args.disable_auto_complete_config,
    )
