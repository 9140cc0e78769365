"""The flags that the commands share, and the settings that they stand for."""

import argparse
import json
import logging
import math
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

from thinksplit.chat import EFFORTS, Thinking
from thinksplit.checkpoint import Checkpoint
from thinksplit.engines.registry import ENGINES
from thinksplit.errors import SetupError
from thinksplit.frontend.settings import API_GROUPS, FrontendSettings, ReasoningSummary
from thinksplit.launch.repository import check_template
from thinksplit.protocol.sampling import StrictTools
from thinksplit.protocol.settings import Settings
from thinksplit.split.options import ReasoningFormat, StartState, UnclosedReasoning
from thinksplit.textfile import read_text

log = logging.getLogger("thinksplit")

MODEL_HELP = "a model's name on the Hugging Face hub, or its folder"

_DEFAULTS = Settings(tokenizer="")


def number(kind: Callable[[str], float], least: float, most: float = math.inf) -> Any:
    def parse(text: str) -> float:
        try:
            if least <= (value := kind(text)) <= most and math.isfinite(value):
                return value
        except ValueError:
            pass
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        noun = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"expected a {noun}, {bounds}, not {text!r}")

    return parse


port = number(int, 1, 65535)


def _adapter(text: str) -> tuple[str, str]:
    name, _, folder = text.partition("=")
    if not (name and folder):
        raise argparse.ArgumentTypeError(f"expected NAME=FOLDER, not {text!r}")
    return name, folder


class ModelFlag:
    """A flag that sets one field of `Settings`. The arguments are those of `add_argument`."""

    def __init__(self, *spellings: str, **options: Any) -> None:
        self.spellings = spellings
        self.options = options


# argparse gets no defaults for these, so that a flag that was left out shows as None or False.
MODEL_FLAGS = {
    "engine": ModelFlag(
        "--engine", choices=ENGINES, help="default: tensorrt_llm if installed, else transformers"
    ),
    "engine_options": ModelFlag(
        "--engine-options",
        "--extra_llm_api_options",
        metavar="FILE",
        help="the engine's options as YAML; for TensorRT-LLM, any argument of LLM(...)",
    ),
    "family": ModelFlag(
        "--family", metavar="NAME|FILE", help="the output format (default: detected)"
    ),
    "served_name": ModelFlag("--served-model-name", metavar="NAME", help="default: MODEL"),
    "replay": ModelFlag("--replay", metavar="FILE", help="the recordings for --engine replay"),
    "replay_rate": ModelFlag(
        "--replay-rate", type=number(float, 0), metavar="N", help="tokens a second per stream"
    ),
    "record": ModelFlag(
        "--record",
        metavar="FILE",
        help="add each generation to this replay file, with its prompt: it holds users' text",
    ),
    "record_bytes": ModelFlag(
        "--record-bytes",
        type=number(int, 1),
        metavar="BYTES",
        help=f"at this size, FILE replaces FILE.1 and starts anew ({_DEFAULTS.record_bytes})",
    ),
    "trust_remote_code": ModelFlag(
        "--trust-remote-code", action="store_true", help="let the engine run the model's code"
    ),
    "lora": ModelFlag(
        "--lora",
        type=_adapter,
        action="append",
        metavar="NAME=FOLDER",
        help="serve a LoRA adapter as a model; repeatable",
    ),
    "max_live_requests": ModelFlag(
        "--max-live-requests",
        type=number(int, 1),
        metavar="N",
        help=f"refuse more ({_DEFAULTS.max_live_requests})",
    ),
    "max_waiting_bytes": ModelFlag(
        "--max-waiting-bytes",
        type=number(int, 1),
        metavar="BYTES",
        help="of long prompts that wait to be rendered or tokenized; refuse more "
        f"({_DEFAULTS.max_waiting_bytes})",
    ),
    "max_message_rate": ModelFlag(
        "--max-message-rate",
        type=number(float, 1),
        metavar="N",
        help="paces callers of the ensemble that use no channel (plain Triton clients), not "
        "thinksplit's frontend: chunks a second over all their streams, beyond which tokens are "
        "merged (by the cores)",
    ),
    "stall_timeout": ModelFlag(
        "--stall-timeout",
        type=number(float, 0.1),
        metavar="SECONDS",
        help="an engine that makes no progress for this long counts as hung "
        f"({_DEFAULTS.stall_timeout:g})",
    ),
}
"""The flags that only a model repository can hold, by the field of `Settings` that each sets."""


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    """What is stored in a model repository."""
    add = parser.add_argument_group("the model").add_argument
    for field, flag in MODEL_FLAGS.items():
        add(*flag.spellings, dest=field, **flag.options)


def add_model_flag(parser: argparse.ArgumentParser, field: str, **changes: Any) -> None:
    """Add one of `MODEL_FLAGS`, for a command that decides the others itself."""
    flag = MODEL_FLAGS[field]
    parser.add_argument(*flag.spellings, dest=field, **flag.options | changes)


def add_default_flags(parser: argparse.ArgumentParser) -> None:
    """What a repository can store, and a frontend can override."""
    add = parser.add_argument_group("defaults for requests").add_argument
    add("--tokenizer", metavar="NAME|FOLDER", help="where the tokenizer and chat template are")
    add("--chat-template", metavar="FILE", help="a Jinja template in place of the model's")
    add(
        "--default-max-tokens",
        type=number(int, 1),
        metavar="N",
        help=f"default: {_DEFAULTS.default_max_tokens}",
    )
    add("--reasoning-format", choices=get_args(ReasoningFormat))
    add("--unclosed-reasoning", choices=get_args(UnclosedReasoning))
    add("--start-state", choices=get_args(StartState))
    add("--thinking-budget", type=number(int, 0), metavar="N", help="most reasoning tokens")
    add(
        "--strict-tools",
        choices=get_args(StrictTools),
        help="hold calls to their schemas where a tool says strict (request), or always",
    )


def add_frontend_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the frontend").add_argument
    add("--host", default=FrontendSettings.host, help="default: %(default)s")
    add(
        "--openai-port",
        type=port,
        default=FrontendSettings.port,
        metavar="PORT",
        help="default: %(default)s",
    )
    add("--workers", type=number(int, 1), default=1, metavar="N", help="processes (1)")
    add(
        "--reasoning-field", choices=("reasoning_content", "reasoning"), default="reasoning_content"
    )
    add(
        "--reasoning-summary",
        choices=get_args(ReasoningSummary),
        default="request",
        help="when a response has its reasoning as a summary too, or only as that (request)",
    )
    add(
        "--images",
        choices=("refuse", "note"),
        default="refuse",
        help="refuse images and files, or show the model a note in their place (refuse)",
    )
    add(
        "--response-store-bytes",
        type=number(int, 0),
        default=os.environ.get("THINKSPLIT_RESPONSE_STORE_BYTES") or FrontendSettings.store_bytes,
        metavar="BYTES",
        help="memory for responses that later requests refer to; 0 stores none (%(default)s); "
        "or THINKSPLIT_RESPONSE_STORE_BYTES",
    )
    add(
        "--response-store-seconds",
        type=number(float, 1),
        default=FrontendSettings.store_seconds,
        metavar="SECONDS",
        help="how long a response is kept after its last use (%(default)s)",
    )
    add("--thinking", choices=("on", "off", *EFFORTS), help="default: as the template has it")
    add("--default-chat-template-kwargs", type=_json_object, default={}, metavar="JSON")
    add(
        "--allow-control-tokens",
        action="store_true",
        help="encode role and turn tokens in users' text as such, not as text",
    )
    add("--no-page", action="store_true", help="do not serve the page for trying a model at /")
    add("--api-key", action="append", metavar="KEY", help="repeatable; or THINKSPLIT_API_KEY")
    add("--triton-key", metavar="KEY", help="for Triton's own ports; or THINKSPLIT_TRITON_KEY")
    add(
        "--openai-restricted-api",
        nargs=3,
        action="append",
        default=[],
        metavar=("GROUPS", "HEADER", "VALUE"),
        help=f"demand a header for some of: {', '.join(API_GROUPS)}",
    )
    add(
        "--allow-origin",
        action="append",
        metavar="ORIGIN",
        help="a web page that may call the API; repeatable (http://localhost)",
    )
    add(
        "--http-max-input-size",
        type=number(int, 1),
        default=FrontendSettings.max_body_bytes,
        metavar="BYTES",
    )
    add(
        "--drain-timeout",
        type=number(float, 0),
        default=FrontendSettings.drain_seconds,
        metavar="SECONDS",
        help="how long live requests may go on after SIGTERM (%(default)s)",
    )
    add(
        "--keep-alive-interval",
        type=number(float, 0.01),
        default=FrontendSettings.keep_alive_seconds,
        metavar="SECONDS",
        help="the longest silence of a stream (%(default)s)",
    )
    add(
        "--uvicorn-log-level",
        choices=("trace", "debug", "info", "warning", "error", "critical"),
        default="info",
    )
    add = parser.add_argument_group("flags of Triton's stock frontend").add_argument
    add("--backend", choices=("tensorrtllm", "vllm"), help="only tensorrtllm")
    add("--tool-call-parser", choices=("llama3", "mistral"), help="the same as --family")
    add("--max-tool-call-parse-bytes", metavar="N", help="has no effect")
    add("--lora-separator", metavar="TEXT", help="name an adapter MODEL, TEXT, NAME in one word")


def check_stock_flags(args: argparse.Namespace) -> None:
    if args.backend == "vllm":
        raise SetupError("--backend vllm does not apply: choose an engine with --engine")
    if args.max_tool_call_parse_bytes is not None:
        log.warning("--max-tool-call-parse-bytes does not apply: calls of any size are streamed")
    if args.tool_call_parser and getattr(args, "model", None):
        args.family = args.family or args.tool_call_parser
    elif args.tool_call_parser:
        log.warning("--tool-call-parser does not apply: the model repository sets the family")


def engine_name(args: argparse.Namespace) -> str:
    return args.engine or ("replay" if args.replay else "auto")


def model_settings(args: argparse.Namespace) -> Settings:
    """The settings of a command that has `MODEL`, the model's flags and the default flags."""
    if args.record_bytes and not args.record:
        raise SetupError("--record-bytes needs --record")
    fields = {field: getattr(args, field) for field in MODEL_FLAGS}
    fields |= {"engine": engine_name(args), "lora": _adapters(args)}
    return settings_for(args.model, args, **fields)


def _adapters(args: argparse.Namespace) -> dict[str, str]:
    folders: dict[str, str] = {}
    for name, folder in args.lora or []:
        if name in (*folders, args.served_name or args.model, "ensemble"):
            raise SetupError(f"--lora {name}={folder}: a model or an adapter has that name already")
        folders[name] = folder
    return folders


def settings_for(model: str, default_flags: argparse.Namespace, **fields: object) -> Settings:
    """Combine the flags of `add_default_flags` with other `fields`, where None means not given."""
    implied = {"model": model, "served_name": model}
    given = _given(
        tokenizer=default_flags.tokenizer or model,
        chat_template=default_flags.chat_template,
        default_max_tokens=default_flags.default_max_tokens,
        split_defaults=_split_defaults(default_flags),
        sampling_defaults=_given(
            thinking_token_budget=default_flags.thinking_budget,
            strict_tools=default_flags.strict_tools,
        ),
        **fields,
    )
    return Settings.checked(implied | given)


def frontend_settings(args: argparse.Namespace) -> FrontendSettings:
    """The caller adds Triton's addresses, which each command finds in its own way."""
    keys = args.api_key or list(filter(None, [os.environ.get("THINKSPLIT_API_KEY")]))
    if not all(keys):
        raise SetupError("--api-key is empty")
    is_switch = args.thinking in ("on", "off")
    settings = FrontendSettings(
        host=args.host,
        port=args.openai_port,
        workers=args.workers,
        log_level=args.uvicorn_log_level,
        drain_seconds=args.drain_timeout,
        keep_alive_seconds=args.keep_alive_interval,
        max_body_bytes=args.http_max_input_size,
        origins=tuple(args.allow_origin or FrontendSettings.origins),
        api_keys=tuple(keys),
        triton_key=args.triton_key or os.environ.get("THINKSPLIT_TRITON_KEY") or None,
        restricted=_restrictions(args.openai_restricted_api),
        store_bytes=args.response_store_bytes,
        store_seconds=args.response_store_seconds,
        reasoning_field=args.reasoning_field,
        reasoning_summary=args.reasoning_summary,
        notes_images=args.images == "note",
        lora_separator=args.lora_separator or "",
        thinking=Thinking(args.thinking == "on") if is_switch else Thinking(None, args.thinking),
        template_kwargs=args.default_chat_template_kwargs,
        serves_page=not args.no_page,
        protect_text=not args.allow_control_tokens,
    )
    if getattr(args, "model", None):  # The defaults go into the repository that is written.
        return settings
    return replace(
        settings,
        split_defaults=_split_defaults(args),
        sampling_defaults=_given(
            thinking_token_budget=args.thinking_budget,
            strict_tools=args.strict_tools,
            max_tokens=args.default_max_tokens,
        ),
        chat_template=_chat_template(args),
    )


def _json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a JSON object, not {text!r}")


def _given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _split_defaults(args: argparse.Namespace) -> dict[str, Any]:
    names = ("reasoning_format", "unclosed_reasoning", "start_state")
    return _given(**{name: getattr(args, name) for name in names})


def _chat_template(args: argparse.Namespace) -> str | None:
    if args.chat_template:
        template: str | None = read_text(args.chat_template)
    elif not args.tokenizer:
        return None
    elif not (template := Checkpoint.open(args.tokenizer).chat_template):
        raise SetupError(f"--tokenizer {args.tokenizer} has no chat template; give --chat-template")
    check_template(template, args.chat_template or args.tokenizer)
    return template


def _restrictions(given: list[list[str]]) -> dict[str, tuple[str, str]]:
    restricted: dict[str, tuple[str, str]] = {}
    for groups, header, value in given:
        if not header.isascii() or not header or not value:
            raise SetupError("--openai-restricted-api needs a header's name in ASCII, and a value")
        for group in groups.split(","):
            if group not in API_GROUPS:
                raise SetupError(f"Unknown API '{group}'. Available APIs: {list(API_GROUPS)}")
            if group in restricted:
                raise SetupError(
                    f"restricted api '{group}' can not be specified in multiple config groups"
                )
            restricted[group] = (header, value)
    return restricted
