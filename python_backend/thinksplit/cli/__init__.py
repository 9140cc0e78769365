"""The `thinksplit` command. The servers' modules are imported late, as they need an extra."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from thinksplit.cli import attach, explain, flags, stock
from thinksplit.cli.demo import run_demo
from thinksplit.errors import SetupError, UnavailableError
from thinksplit.launch.repository import check_settings, write_repository
from thinksplit.system import log_to_terminal

if TYPE_CHECKING:
    from thinksplit.launch.serve import TritonOptions

log = logging.getLogger("thinksplit")

_MODEL_HELP = "a model's name on the Hugging Face hub, or its folder"


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    log_to_terminal(getattr(args, "uvicorn_log_level", "info"))
    if isinstance(sys.stdout, io.TextIOWrapper):  # Models write what not every locale can.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # As with `| head`. Python would fail again on its flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (SetupError, UnavailableError) as error:
        return _fail(str(error))
    except ModuleNotFoundError as error:
        return _fail(f'{error.name} is missing: run pip install ".[serve]" in the checkout')
    except KeyboardInterrupt:
        return 130
    return 0


def _fail(message: str) -> int:
    print(f"thinksplit: {message}", file=sys.stderr)
    return 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="thinksplit", description="Serve reasoning models on Triton, split correctly."
    )
    parser.add_argument("--version", action="version", version=version("thinksplit"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_arguments, run, summary in (
        ("serve", _serve_arguments, _serve, "start Triton and the OpenAI frontend"),
        ("doctor", _doctor_arguments, _doctor, "check for what would stop `serve`"),
        ("init", _init_arguments, _init, "write a model repository for your own Triton"),
        ("frontend", _frontend_arguments, _frontend, "start the frontend for a running Triton"),
        ("stock-frontend", stock.add_arguments, stock.run, "run NVIDIA's frontend with the split"),
        ("attach", attach.add_arguments, attach.run, "join an inflight_batcher_llm repository"),
        ("explain", explain.add_arguments, explain.run, "show a model's family and a split"),
        ("demo", _demo_arguments, _demo, "watch recorded answers being split; needs no weights"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        add_arguments(command)
        command.set_defaults(run=run)
    return parser


def _serve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help=_MODEL_HELP)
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


def _serve(args: argparse.Namespace) -> None:
    from thinksplit.launch.serve import serve

    if bool(args.model) == bool(args.model_repository):
        raise SetupError("give either MODEL or --model-repository")
    if args.model_repository and (given := [n for n in flags.ENGINE_FLAGS if getattr(args, n)]):
        raise SetupError(f"{given[0]} is stored in the repository: give it to `thinksplit init`")
    options = _triton_options(args)
    models = args.model_repository or flags.model_settings(args)
    serve(models, flags.frontend_settings(args), options)


def _triton_options(args: argparse.Namespace) -> "TritonOptions":
    from thinksplit.launch.serve import TritonOptions

    if args.load_model and args.model_control_mode != "explicit":
        raise SetupError("--load-model needs --model-control-mode explicit")
    flags.check_stock_flags(args)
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


def _doctor_arguments(parser: argparse.ArgumentParser) -> None:
    seconds = flags.number(float, 1)
    parser.add_argument(
        "--timeout", type=seconds, default=45, metavar="SECONDS", help="default: 45"
    )
    _serve_arguments(parser)


def _doctor(args: argparse.Namespace) -> None:
    from thinksplit.doctor.report import run_doctor
    from thinksplit.doctor.rows import Start

    if args.model_repository:
        raise SetupError("doctor reads no repository: give it the MODEL and the flags of `init`")
    start = Start(
        engine=flags.engine_name(args),
        engine_options=args.engine_options or "",
        triton=_triton_options(args),
        model=flags.model_settings(args) if args.model else None,
        frontend=flags.frontend_settings(args),
    )
    run_doctor(start, args.timeout)


def _init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    parser.add_argument("folder", type=Path, metavar="DIR", help="the model repository")
    parser.add_argument("--name", default="", help="a prefix for the four models' names")
    flags.add_model_flags(parser)
    flags.add_default_flags(parser)


def _init(args: argparse.Namespace) -> None:
    settings = flags.model_settings(args)
    check_settings(settings)
    names = write_repository(settings, args.folder, args.name)
    print(f"Wrote {', '.join(names.values())} to {args.folder}.")


def _frontend_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--triton-url", default="127.0.0.1:8001", metavar="HOST:PORT", help="its gRPC port")
    add("--metrics-url", metavar="HOST:PORT", help="default: port 8002 of Triton's host")
    flags.add_default_flags(parser)
    flags.add_frontend_flags(parser)


def _frontend(args: argparse.Namespace) -> None:
    from thinksplit.frontend.server import run_frontend
    from thinksplit.launch.serve import announce_once

    flags.check_stock_flags(args)
    triton_url = args.triton_url.rpartition("://")[2].rstrip("/")
    settings = replace(
        flags.frontend_settings(args),
        triton_url=triton_url,
        metrics_url=args.metrics_url or f"{triton_url.rpartition(':')[0]}:8002",
    )
    if settings.api_keys and not settings.triton_key:
        log.warning("the API key does not guard Triton's own ports: see --triton-key")
    run_frontend(settings, announce_once(settings))


def _demo_arguments(parser: argparse.ArgumentParser) -> None:
    rate = flags.number(float, 1)
    parser.add_argument("--rate", type=rate, default=60, metavar="N", help="tokens a second (60)")


def _demo(args: argparse.Namespace) -> None:
    run_demo(args.rate)
