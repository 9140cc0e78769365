"""The `thinksplit` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from thinksplit.cli import attach, demo, doctor, explain, frontend, init, serve, stock
from thinksplit.errors import SetupError, UnavailableError
from thinksplit.system import log_to_terminal

_COMMANDS = (
    ("serve", serve, "start Triton and the OpenAI frontend"),
    ("doctor", doctor, "check for what would stop `serve`"),
    ("init", init, "write a model repository for your own Triton"),
    ("frontend", frontend, "start the frontend for a running Triton"),
    ("stock-frontend", stock, "run NVIDIA's frontend with the split"),
    ("attach", attach, "join an inflight_batcher_llm repository"),
    ("explain", explain, "show a model's family and a split"),
    ("demo", demo, "watch recorded answers being split; needs no weights"),
)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_parser().parse_args(argv))


def run_command(args: argparse.Namespace) -> int:
    """Calls `args.run`, and turns what an operator can mend into one line and an exit status."""
    log_to_terminal(getattr(args, "uvicorn_log_level", "info"))
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every locale can print a model's text.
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
    for name, module, summary in _COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
