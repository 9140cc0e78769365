"""Writes the four models of a Triton model repository, from the tensor contract."""

import json
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from thinksplit.chat import ChatFormat, ChatTemplate
from thinksplit.engines.registry import read_adapters, read_engine_options
from thinksplit.engines.replay.recordings import read_recordings
from thinksplit.errors import SetupError
from thinksplit.families import BUILT_IN
from thinksplit.progress import never_silent
from thinksplit.protocol import tensors
from thinksplit.protocol.settings import Settings
from thinksplit.protocol.tensors import Tensor

_STEPS = {
    "preprocessing": (tensors.ENSEMBLE_INPUTS, (tensors.CONTEXT, tensors.INPUT_IDS)),
    "tensorrt_llm": (tensors.ENGINE_INPUTS, tensors.ENGINE_OUTPUTS),
    "postprocessing": ((tensors.CHUNK,), tensors.ENSEMBLE_OUTPUTS),
}
_MODULES = {"tensorrt_llm": "engine"}
_COPIES = {
    "family": "family.yaml",
    "chat_template": "chat_template.jinja",
    "engine_options": "engine_options.yaml",
    "replay": "replay.jsonl",
}
_CHUNKS_PER_BATCH = 256


def check_settings(settings: Settings, *, logs_family: bool = True) -> Path:
    """Read all that the steps will, so that a mistake is one line and not Triton's traceback.

    Returns the tokenizer's folder.
    """
    if settings.engine == "replay" and not settings.replay:
        raise SetupError("the replay engine needs a file: give --replay FILE")
    if settings.engine != "replay" and (settings.replay or settings.replay_rate):
        raise SetupError("--replay and --replay-rate go with --engine replay")
    if settings.replay:
        read_recordings(settings.replay)
    read_engine_options(settings.engine_options)
    read_adapters(settings)
    with never_silent(lambda: f"still fetching the tokenizer of {settings.tokenizer}"):
        checkpoint, _ = settings.open_model(logs_family=logs_family)
    check_template(checkpoint.chat_template, settings.chat_template or settings.tokenizer)
    return checkpoint.folder


def check_template(template: str | None, source: str) -> None:
    try:
        ChatTemplate(ChatFormat(template, {}, [], None, "openai"))
    except SetupError as error:
        raise SetupError(f"{source}: {error}") from None


def model_names(name: str = "") -> dict[str, str]:
    """The four models' names in Triton, each behind the prefix `name` if there is one."""
    if name and not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise SetupError(f"--name {name!r} may hold only letters, digits, '_', '.' and '-'")
    return {model: f"{name}_{model}" if name else model for model in (*_STEPS, "ensemble")}


def write_repository(settings: Settings, folder: Path, name: str = "") -> dict[str, str]:
    """Overwrites nothing. The operator's files are copied in, so that the repository can move."""
    names = model_names(name)
    for taken in (folder / each for each in names.values()):
        if taken.exists():
            raise SetupError(f"{taken} exists already; remove it, or choose another --name")
    files = {field: path for field in _COPIES if (path := getattr(settings, field))}
    if settings.family in BUILT_IN:
        del files["family"]
    stored = msgspec.structs.replace(
        settings,
        tokenizer=_anchored(settings.tokenizer),
        model=_anchored(settings.model),
        record=settings.record and str(Path(settings.record).expanduser().absolute()),
        lora={adapter: _anchored(path) for adapter, path in settings.lora.items()},
        engine_step=names["tensorrt_llm"],
        **{field: f"./{_COPIES[field]}" for field in files},
    )
    try:
        for step in _STEPS:
            parameters = stored.parameters(step)
            _write_step(folder / names[step], step, parameters)
            for field in files.keys() & parameters.keys():
                source = Path(files[field]).expanduser()
                copy = folder / names[step] / _COPIES[field]
                if field == "replay":  # One that `--record` wrote is private, and must stay so.
                    copy.touch(source.stat().st_mode & 0o666 | 0o600)
                shutil.copyfile(source, copy)
        (folder / names["ensemble"] / "1").mkdir(parents=True)
        # Triton needs the empty version folder, which git and object stores would drop.
        (folder / names["ensemble"] / "1" / ".keep").touch()
        (folder / names["ensemble"] / "config.pbtxt").write_text(_ensemble_config(names), "utf-8")
    except OSError as error:
        raise SetupError(f"{error.filename}: {error.strerror}") from None
    return names


def _anchored(model: str) -> str:
    """Make a folder's path absolute, since Triton may start elsewhere. A hub name is kept."""
    path = Path(model).expanduser()
    return str(path.resolve()) if model and path.is_dir() else model


def _write_step(folder: Path, step: str, parameters: Mapping[str, str]) -> None:
    inputs, outputs = _STEPS[step]
    is_batched = step == "postprocessing"
    lines = [
        f'name: "{folder.name}"',
        'backend: "python"',
        f"max_batch_size: {_CHUNKS_PER_BATCH if is_batched else 1}",
        "model_transaction_policy { decoupled: true }",
    ]
    if is_batched:
        lines.append("dynamic_batching {}")
    if step != "preprocessing":
        lines.append("# Streams live in this process: there must be exactly one.")
    lines += [
        "instance_group { kind: KIND_CPU count: 1 }",
        "",
        *(
            f'parameters {{ key: "{key}" value {{ string_value: {_quoted(text)} }} }}'
            for key, text in parameters.items()
        ),
        "",
        *_declare(inputs, outputs, is_batched),
    ]
    (folder / "1").mkdir(parents=True)
    (folder / "config.pbtxt").write_text("\n".join(lines) + "\n", "utf-8")
    (folder / "1" / "model.py").write_text(
        f"from thinksplit.steps.{_MODULES.get(step, step)} import TritonPythonModel\n\n"
        '__all__ = ["TritonPythonModel"]\n'
    )


def _ensemble_config(names: Mapping[str, str]) -> str:
    lines = [
        f'name: "{names["ensemble"]}"',
        'platform: "ensemble"',
        "max_batch_size: 1",
        "",
        *_declare(tensors.ENSEMBLE_INPUTS, tensors.ENSEMBLE_OUTPUTS),
        "",
        "ensemble_scheduling {",
    ]
    flow = [
        tensors.ENSEMBLE_INPUTS,
        (tensors.CONTEXT, tensors.INPUT_IDS),
        (tensors.CHUNK,),
        tensors.ENSEMBLE_OUTPUTS,
    ]
    for step, inputs, outputs in zip(_STEPS, flow, flow[1:], strict=False):
        lines += ["  step {", f'    model_name: "{names[step]}"', "    model_version: -1"]
        for side, mapped in (("input", inputs), ("output", outputs)):
            lines += [f'    {side}_map {{ key: "{t.name}" value: "{t.name}" }}' for t in mapped]
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def _declare(
    inputs: Iterable[Tensor], outputs: Iterable[Tensor], is_ragged: bool = False
) -> list[str]:
    def fields(tensor: Tensor) -> str:
        return f'name: "{tensor.name}" data_type: TYPE_{tensor.data_type} dims: {[*tensor.dims]}'

    ragged = " allow_ragged_batch: true" if is_ragged else ""
    lines = []
    for tensor in inputs:
        optional = " optional: true" if tensor.optional else ""
        lines.append(f"input {{ {fields(tensor)}{optional}{ragged} }}")
    return lines + [f"output {{ {fields(tensor)} }}" for tensor in outputs]


def _quoted(text: str) -> str:
    """Protobuf's text format reads JSON's escapes."""
    return json.dumps(text, ensure_ascii=False)
