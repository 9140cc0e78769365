"""One Triton on loopback that holds both ensembles, with the frontend before ours."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from load_tests.replay_server import ReplayServer
from load_tests.script import MODEL
from scripts.benchmark_server.workload import RATE, words
from thinksplit.checkpoint import Checkpoint

# Each is one token, so that a chunk's text tells how many tokens it holds.
WORDS = [f" {word}" for word in words(600).split()]
ROOT = Path(__file__).parents[2]

_TENSORS = {
    "text_input": "TYPE_STRING dims: [1]",
    "max_tokens": "TYPE_INT32 dims: [1]",
    "input_ids": "TYPE_INT32 dims: [-1]",
    "output_ids": "TYPE_INT32 dims: [-1, -1]",
    "sequence_length": "TYPE_INT32 dims: [-1]",
    "text_output": "TYPE_STRING dims: [-1]",
}
_STEPS = {
    "Preprocessing": (["text_input"], ["input_ids"], ""),
    "Engine": (
        ["input_ids", "max_tokens"],
        ["output_ids", "sequence_length"],
        "model_transaction_policy { decoupled: true }",
    ),
    "Postprocessing": (
        ["output_ids", "sequence_length"],
        ["text_output"],
        "dynamic_batching { preserve_ordering: true }",
    ),
}


@dataclass(frozen=True)
class Rig:
    port: int
    grpc_url: str
    stamps: Path


@contextmanager
def start_rig(model_flags: list[str], workers: int) -> Iterator[Rig]:
    with _RigServer(model_flags, workers) as server:
        yield Rig(server.port, server.grpc_url, server.stamps)


class _RigServer(ReplayServer):
    stamps: Path

    def __init__(self, model_flags: list[str], workers: int) -> None:
        checkpoint = Checkpoint.open(MODEL)
        token_ids = checkpoint.tokenizer.encode("".join(WORDS), add_special_tokens=False).ids
        assert len(token_ids) == len(WORDS)
        flags = [f"--workers={workers}", "--tritonserver-log-verbose-level=0"]
        super().__init__(checkpoint.folder, [{"token_ids": token_ids}], RATE, flags)
        self._model_folder = checkpoint.folder
        self._model_flags = model_flags

    def _command(self, folder: Path, model: list[str]) -> list[str]:
        command = [sys.executable, "-m", "thinksplit"]
        models, options = folder / "models", folder / "engine.yaml"
        options.write_text("context_length: 131072")
        flags = ["--start-state=content", f"--engine-options={options}", *self._model_flags]
        subprocess.run([*command, "init", *model, models, *flags], check=True)

        self.stamps = stamps = folder / "stamps.json"
        stamping = (
            f"import sys; from pathlib import Path; sys.path.append({str(ROOT)!r})\n"
            f"from {__package__}.stamps import stamp_into; stamp_into(Path({str(stamps)!r}))\n"
        )
        with (models / "tensorrt_llm" / "1" / "model.py").open("a") as file:
            file.write(stamping)
        replay = str(folder / "replay.jsonl")
        settings = f"model, replay, rate = {str(self._model_folder)!r}, {replay!r}, {RATE}"
        _write_baseline(models, stamping, settings)
        return [*command, "serve", f"--model-repository={models}"]


def _write_baseline(models: Path, preamble: str, settings: str) -> None:
    def write(name: str, inputs: list[str], outputs: list[str], *lines: str) -> Path:
        declared = [f'input {{ name: "{each}" data_type: {_TENSORS[each]} }}' for each in inputs]
        declared += [f'output {{ name: "{each}" data_type: {_TENSORS[each]} }}' for each in outputs]
        (models / name / "1").mkdir(parents=True)
        config = "\n".join([f'name: "{name}"', "max_batch_size: 256", *declared, *lines])
        (models / name / "config.pbtxt").write_text(config)
        return models / name / "1"

    steps = []
    for step, (inputs, outputs, scheduling) in _STEPS.items():
        python = 'backend: "python" instance_group { kind: KIND_CPU }'
        folder = write(f"baseline_{step}", inputs, outputs, python, scheduling)
        (folder / "model.py").write_text(
            f"{preamble}from {__package__}.baseline import {step}\n"
            f"class TritonPythonModel({step}):\n    {settings}\n"
        )
        maps = [f'input_map {{ key: "{each}" value: "{each}" }}' for each in inputs]
        maps += [f'output_map {{ key: "{each}" value: "{each}" }}' for each in outputs]
        steps.append(f'step {{ model_name: "baseline_{step}" model_version: -1 {" ".join(maps)} }}')
    scheduling = f"ensemble_scheduling {{ {' '.join(steps)} }}"
    write(
        "baseline",
        ["text_input", "max_tokens"],
        ["text_output"],
        'platform: "ensemble"',
        scheduling,
    )
