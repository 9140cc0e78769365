"""`thinksplit demo`: recorded answers of a real model, split live. It needs no weights."""

import argparse

from thinksplit.cli import flags
from thinksplit.cli.demo.show import run_demo


def add_arguments(parser: argparse.ArgumentParser) -> None:
    rate = flags.number(float, 1)
    parser.add_argument("--rate", type=rate, default=60, metavar="N", help="tokens a second (60)")


def run(args: argparse.Namespace) -> None:
    run_demo(args.rate)
