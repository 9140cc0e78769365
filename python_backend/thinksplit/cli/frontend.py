"""`thinksplit frontend`. The server's modules are imported late, as they need an extra."""

import argparse
import logging
from dataclasses import replace

from thinksplit.cli import flags
from thinksplit.system import raise_open_files_limit

log = logging.getLogger("thinksplit")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--triton-url", default="127.0.0.1:8001", metavar="HOST:PORT", help="its gRPC port")
    add("--metrics-url", metavar="HOST:PORT", help="default: port 8002 of Triton's host")
    flags.add_default_flags(parser)
    flags.add_frontend_flags(parser)


def run(args: argparse.Namespace) -> None:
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
    raise_open_files_limit()
    run_frontend(settings, announce_once(settings))
