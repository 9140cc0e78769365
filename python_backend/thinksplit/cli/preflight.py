"""Takes the arguments of `serve`, and checks what it can with the base package alone.

`scripts/serve.sh` runs this before it installs Triton and an engine, which takes minutes.
"""

import argparse
import sys
from collections.abc import Sequence

from thinksplit.checkpoint import find_folder
from thinksplit.cli import flags, run_command, serve
from thinksplit.engines.registry import choose_engine, read_engine_options
from thinksplit.errors import SetupError
from thinksplit.launch.repository import check_settings
from thinksplit.progress import never_silent
from thinksplit.system import bind


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="thinksplit serve")
    serve.add_arguments(parser)
    parser.set_defaults(run=_check)
    return run_command(parser.parse_args(argv))


def _check(args: argparse.Namespace) -> None:
    serve.check_model_flags(args)
    serve.check_triton_flags(args)
    frontend = flags.frontend_settings(args)
    bind(frontend.host, frontend.port, "--openai-port").close()
    if args.engine == "tensorrt_llm":  # The script does not install it.
        choose_engine(args.engine)
    if args.model_repository:
        if not args.model_repository.is_dir():
            raise SetupError(f"--model-repository: {args.model_repository} is not a folder")
        return
    settings = flags.model_settings(args)
    check_settings(settings, logs_family=False)
    # That has opened the tokenizer's model, which need not be the one with the weights.
    weights = str(read_engine_options(settings.engine_options).get("model") or settings.model)
    if settings.engine not in ("replay", "relay") and weights != settings.tokenizer:
        with never_silent(lambda: f"still looking for {weights}"):
            find_folder(weights)


if __name__ == "__main__":
    sys.exit(main())
