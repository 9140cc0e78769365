"""Choosing and building an engine. Each is imported only when chosen, as its libraries are big."""

import importlib.util
from typing import Any

import yaml

from thinksplit.checkpoint import Checkpoint
from thinksplit.engines.adapters import Adapter
from thinksplit.engines.base import Engine, EngineSetup
from thinksplit.errors import SetupError
from thinksplit.protocol.settings import Settings
from thinksplit.splitter import Splitter
from thinksplit.textfile import read_text

_NEEDS = {
    "tensorrt_llm": ("tensorrt-llm", ["tensorrt_llm"]),
    "transformers": ("transformers", ["torch", "transformers", "llguidance"]),
    "replay": ("", []),
    "relay": ("", []),
}
ENGINES = tuple(_NEEDS)


def resolve_engine(name: str) -> str:
    if name != "auto":
        return name
    return "tensorrt_llm" if importlib.util.find_spec("tensorrt_llm") else "transformers"


def choose_engine(name: str) -> str:
    """Resolve `auto`, and make sure that the engine's libraries are installed."""
    name = resolve_engine(name)
    if name not in _NEEDS:
        raise SetupError(f"there is no engine {name!r}; choose one of {', '.join(ENGINES)}")
    extra, modules = _NEEDS[name]
    for module in modules:
        if not importlib.util.find_spec(module):
            raise SetupError(
                f'the {name} engine needs {module}: run pip install ".[{extra}]" in the checkout'
            )
    return name


def read_engine_options(path: str) -> dict[str, Any]:
    if not path:
        return {}
    try:
        options = yaml.safe_load(read_text(path))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SetupError(f"{path}, line {line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise SetupError(f"{path}: {' '.join(str(error).split())}") from None
    if not isinstance(options, dict | None):
        raise SetupError(f"{path}, line 1: expected lines of the form `option: value`")
    return options or {}


def engine_setup(settings: Settings, checkpoint: Checkpoint, splitter: Splitter) -> EngineSetup:
    options = read_engine_options(settings.engine_options)
    refuses = options.pop("refuse_ignored_fields", False)  # Every engine has this option.
    if not isinstance(refuses, bool):
        raise SetupError(f"refuse_ignored_fields must be true or false, not {refuses!r}")
    if settings.engine == "replay":
        options |= {"file": settings.replay, "rate": settings.replay_rate or None}
    return EngineSetup(
        model=settings.model or settings.tokenizer,
        checkpoint=checkpoint,
        end_ids=splitter.end_ids,
        options=options,
        trust_remote_code=settings.trust_remote_code,
        refuses_ignored_fields=refuses,
        adapters=read_adapters(settings),
    )


def read_adapters(settings: Settings) -> dict[str, Adapter]:
    if settings.lora and settings.engine in ("replay", "relay"):
        raise SetupError(f"--lora does not go with the {settings.engine} engine")
    return {name: Adapter.open(folder) for name, folder in settings.lora.items()}


def build_engine(name: str, setup: EngineSetup, splitter: Splitter) -> Engine:
    match choose_engine(name):
        case "tensorrt_llm":
            from thinksplit.engines.tensorrt_llm.engine import TensorRTLLMEngine

            return TensorRTLLMEngine(setup)
        case "transformers":
            from thinksplit.engines.transformers.engine import TransformersEngine

            return TransformersEngine(setup)
        case "relay":
            from thinksplit.engines.relay.engine import RelayEngine

            return RelayEngine(setup)
        case _:
            from thinksplit.engines.replay.engine import ReplayEngine

            return ReplayEngine(setup, splitter)
