"""`thinksplit attach`: adds the four models to a repository of the C++ `tensorrtllm` backend.

They relay to the model that holds the compiled engine, so the GPU's memory is shared with whatever
served from it before, and that goes on serving.
"""

import argparse
import shlex
import tempfile
from pathlib import Path
from typing import Any

import yaml

from thinksplit.cli import flags
from thinksplit.errors import SetupError
from thinksplit.launch.repository import check_settings, write_repository
from thinksplit.textfile import read_json_object, read_text

_NEEDED_INPUTS = {"input_ids", "request_output_len", "streaming", "stop", "stop_words_list"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="an inflight_batcher_llm model repository")
    add("--name", default="thinksplit", help="a prefix for the new models' names (thinksplit)")
    add("--relay-to", default="tensorrt_llm", metavar="NAME", help="its engine's model")
    add(
        "--context-length",
        type=flags.number(int, 2),
        metavar="N",
        help="default: the max_seq_len that the engine was built with",
    )
    flags.add_model_flag(parser, "family")
    flags.add_model_flag(parser, "served_name", help="default: the tokenizer")
    flags.add_default_flags(parser)


def run(args: argparse.Namespace) -> None:
    backend_folder = args.folder / args.relay_to
    config = _read_config(backend_folder)
    _check_backend(config, backend_folder)
    options = {
        "model": args.relay_to,
        "context_length": args.context_length or _built_context_length(config, backend_folder),
        "guides": bool(_parameter(config, "guided_decoding_backend")),
        "old_input_names": any(each.name == "random_seed" for each in config.input),
    }
    tokenizer = args.tokenizer or _tokenizer_in_use(args.folder, config)
    # `Settings` names the engine's options by a file, which is copied into the repository.
    with tempfile.TemporaryDirectory() as scratch:
        options_file = Path(scratch, "options.yaml")
        options_file.write_text(yaml.safe_dump(options, sort_keys=False))
        settings = flags.settings_for(
            tokenizer,
            args,
            engine="relay",
            engine_options=str(options_file),
            family=args.family,
            served_name=args.served_name,
        )
        check_settings(settings)
        names = write_repository(settings, args.folder, args.name)
    for note in _notes(config):
        print(f"Note: {note}.")
    print(_instructions(args.folder, names, args.relay_to))


def _read_config(folder: Path) -> Any:
    from google.protobuf import text_format  # type: ignore[import-untyped, unused-ignore]
    from tritonclient.grpc.model_config_pb2 import ModelConfig

    path = folder / "config.pbtxt"
    if not path.is_file():
        raise SetupError(f"there is no {path}; name the engine's model with --relay-to")
    try:
        return text_format.Parse(read_text(path), ModelConfig(), allow_unknown_field=True)
    except text_format.ParseError as error:
        hint = "; fill in the template first" if "${" in str(error) else ""
        raise SetupError(f"{path}: {error}{hint}") from None


def _check_backend(config: Any, folder: Path) -> None:
    if missing := _NEEDED_INPUTS - {each.name for each in config.input}:
        raise SetupError(
            f"{folder} is no model of the tensorrtllm backend: it has no input {min(missing)}"
        )
    if not config.model_transaction_policy.decoupled:
        raise SetupError(f"{folder} cannot stream: set decoupled to true in its config.pbtxt")
    if config.max_batch_size < 1:
        raise SetupError(f"{folder} needs a max_batch_size of at least 1")


def _parameter(config: Any, name: str) -> str:
    """The backend takes a placeholder that was left in the template as unset."""
    value: str = config.parameters[name].string_value if name in config.parameters else ""
    return "" if value.startswith("${") else value


def _built_context_length(config: Any, folder: Path) -> int:
    # The parameter's path may be one inside a container, and engines often lie in the model.
    for engine in filter(None, [_parameter(config, "gpt_model_path"), str(folder / "1")]):
        if (path := Path(engine, "config.json")).is_file():
            length = read_json_object(path).get("build_config", {}).get("max_seq_len")
            if isinstance(length, int):
                return length
    raise SetupError(f"found no max_seq_len for the engine of {folder}; give --context-length")


def _tokenizer_in_use(repository: Path, backend_config: Any) -> str:
    stock = repository / "preprocessing"
    configs = [_read_config(stock)] if (stock / "config.pbtxt").is_file() else []
    for config in [*configs, backend_config]:
        if tokenizer := _parameter(config, "tokenizer_dir"):
            return tokenizer
    raise SetupError(f"no model in {repository} has a tokenizer_dir; give --tokenizer")


def _instructions(repository: Path, names: dict[str, str], relay_to: str) -> str:
    folders = " ".join(shlex.quote(str(repository / name)) for name in names.values())
    return f"""\
Added {", ".join(names.values())} to {repository}. Nothing else was changed.
They relay to {relay_to}. This is experimental: it has not been run on the real backend.

To cut over:
  1. Install thinksplit, with its [frontend] extra, in the Python that Triton uses.
  2. Restart Triton, or in explicit mode load {names["ensemble"]}.
  3. Send Triton's own clients to {names["ensemble"]}. For the OpenAI API, run:
       thinksplit frontend --triton-url HOST:8001

To go back, send clients to the model that they used before, which serves all along. Then unload
{names["ensemble"]} or stop Triton, and run:
  rm -r {folders}"""


def _notes(config: Any) -> list[str]:
    notes = []
    if not _parameter(config, "guided_decoding_backend"):
        notes.append("with no guided_decoding_backend, JSON formats and forced calls are refused")
    if _parameter(config, "enable_kv_cache_reuse").lower() in ("false", "0"):
        notes.append("with enable_kv_cache_reuse off, budgets and guides read the prompt again")
    if (mode := _parameter(config, "decoding_mode")) not in ("", "top_k_top_p"):
        notes.append(f"with decoding_mode {mode}, the backend may ignore sampling fields")
    if _parameter(config, "normalize_log_probs").lower() not in ("false", "0"):
        notes.append("unless normalize_log_probs is false, greedy logprobs are probably all 0")
    return notes
