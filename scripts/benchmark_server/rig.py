"""One Triton on loopback that holds both ensembles, with the frontend before ours."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from load_tests.replay_server import fetch, free_ports, running, wait_until_ready
from load_tests.script import MODEL
from scripts.benchmark_server.workload import RATE
from thinksplit.checkpoint import Checkpoint

# Each is one token, so that a chunk's text tells how many tokens it holds.
WORDS = [f" {word}" for word in ("the tide turns twice a day at this old port " * 60).split()]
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
    command = [sys.executable, "-m", "thinksplit"]
    with TemporaryDirectory(prefix="thinksplit-benchmark-") as scratch:
        folder = Path(scratch)
        models, replay, stamps = folder / "models", folder / "replay.jsonl", folder / "stamps.json"
        checkpoint = Checkpoint.open(MODEL)
        token_ids = checkpoint.tokenizer.encode("".join(WORDS), add_special_tokens=False).ids
        assert len(token_ids) == len(WORDS)
        replay.write_text(json.dumps({"token_ids": token_ids}))
        (folder / "engine.yaml").write_text("context_length: 131072")
        flags = [f"--replay={replay}", f"--replay-rate={RATE}", "--start-state=content"]
        flags += [f"--engine-options={folder / 'engine.yaml'}", *model_flags]
        subprocess.run([*command, "init", checkpoint.folder, models, *flags], check=True)

        stamping = (
            f"import sys; from pathlib import Path; sys.path.append({str(ROOT)!r})\n"
            f"from {__package__}.stamps import stamp_into; stamp_into(Path({str(stamps)!r}))\n"
        )
        with (models / "tensorrt_llm" / "1" / "model.py").open("a") as file:
            file.write(stamping)
        settings = f"model, replay, rate = {str(checkpoint.folder)!r}, {str(replay)!r}, {RATE}"
        _write_baseline(models, stamping, settings)

        port, http_port, grpc_port, metrics_port = free_ports(4)
        flags = [f"--model-repository={models}", f"--workers={workers}", f"--openai-port={port}"]
        flags += [f"--kserve-http-port={http_port}", f"--kserve-grpc-port={grpc_port}"]
        flags += [f"--metrics-port={metrics_port}"]
        log = folder / "log"
        with running([*command, "serve", *flags], log) as server:
            wait_until_ready(lambda: fetch(f"http://127.0.0.1:{port}/health/ready"), [server], log)
            yield Rig(port, f"127.0.0.1:{grpc_port}", stamps)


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
