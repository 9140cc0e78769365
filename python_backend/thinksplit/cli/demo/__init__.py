"""`thinksplit demo`: recorded answers of a real model, split live. It needs no weights."""

import argparse

from thinksplit.cli import flags
from thinksplit.cli.demo.show import run_demo, serve_page
from thinksplit.errors import SetupError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rate = flags.number(float, 1)
    parser.add_argument("--rate", type=rate, default=60, metavar="N", help="tokens a second (60)")
    parser.add_argument(
        "--stay", action="store_true", help="keep the server up, and show the replies on its page"
    )
    parser.add_argument(
        "--openai-port", type=flags.port, metavar="PORT", help="for --stay (9000, if free)"
    )


def run(args: argparse.Namespace) -> None:
    if args.stay:
        serve_page(args.rate, args.openai_port)
    elif args.openai_port:
        raise SetupError("--openai-port needs --stay")
    else:
        run_demo(args.rate)
