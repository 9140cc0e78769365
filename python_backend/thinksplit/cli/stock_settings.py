"""What NVIDIA's flags mean for our routes."""

import argparse
import logging
from pathlib import Path

from thinksplit.cli import flags
from thinksplit.errors import SetupError
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.stock.program import Program

log = logging.getLogger("thinksplit")

_SHARED_FLAGS = (
    "host",
    "openai_port",
    "uvicorn_log_level",
    "openai_restricted_api",
    "http_max_input_size",
    "chat_template",
    "tokenizer",
    "lora_separator",
)
"""`thinksplit frontend` has these under the same names. An older `main.py` lacks some."""


def read_settings(program: Program, drain_seconds: float) -> FrontendSettings:
    parser = argparse.ArgumentParser()
    flags.add_default_flags(parser)
    flags.add_frontend_flags(parser)
    args, theirs = parser.parse_args([]), vars(program.args)
    for name in _SHARED_FLAGS:
        if theirs.get(name) is not None:
            setattr(args, name, theirs[name])
    args.drain_timeout = drain_seconds
    args.default_max_tokens = program.given_max_tokens()
    if args.default_max_tokens is not None and args.default_max_tokens < 1:
        raise SetupError("--default-max-tokens must be at least 1")
    repository = theirs["model_repository"]
    if "://" not in repository and not Path(repository).is_dir():
        raise SetupError(f"--model-repository: {repository} is not a folder")
    has_others = not _holds_only_ours(Path(repository))
    if args.chat_template and has_others:
        log.warning("--chat-template holds for every model, so it replaces thinksplit's own too")
    # The other models cannot chat without this flag, and their template would garble our prompts.
    if args.tokenizer and has_others:
        log.info("--tokenizer is for the repository's other models: thinksplit's keep their own")
        args.tokenizer = None
    settings = flags.frontend_settings(args)
    if theirs.get("enable_kserve_frontends") and (settings.api_keys or settings.restricted):
        log.warning("no key guards the ports that --enable-kserve-frontends opens")
    return settings


def _holds_only_ours(repository: Path) -> bool:
    """Our ensembles have the input `split_config`, and our steps a `format_version`.

    A repository in the cloud shows no models here, and is taken to have others.
    """
    try:
        models = [folder for folder in repository.glob("[!.]*") if folder.is_dir()]
        configs = [(folder / "config.pbtxt").read_bytes() for folder in models]
    except OSError:  # A model leaves its config to Triton.
        return False
    return bool(configs) and all(
        b'"split_config"' in each or b'"format_version"' in each for each in configs
    )
