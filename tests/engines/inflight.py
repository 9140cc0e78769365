"""Real Triton, with a stand-in for a deployment on the C++ `tensorrtllm` backend."""

import json
import queue
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template

import numpy as np
import tritonclient.grpc as grpc

from tests.engines.contract import CAPACITY
from tests.engines.rigs import DOUBLES, PATIENCE_SECONDS, scripted_model
from tests.servers import free_ports
from thinksplit.launch.install import triton_command
from thinksplit.launch.process import TritonProcess

MAX_SEQ_LEN = 100_000


def write_backend_model(
    folder, tokenizer, *, guides="xgrammar", old_names=False, max_batch_size=CAPACITY, **built
):
    """As an operator would have it: a filled-in template, and an engine folder with its config."""
    engine = folder / "1"
    engine.mkdir(parents=True)
    build_config = {"max_seq_len": MAX_SEQ_LEN, "max_batch_size": max_batch_size} | built
    (engine / "config.json").write_text(json.dumps({"build_config": build_config}))
    config = Template((DOUBLES / "inflight_batcher" / "config.pbtxt").read_text()).substitute(
        engine_dir=engine, tokenizer_dir=tokenizer, guided_decoding_backend=guides
    )
    config = config.replace('"tensorrt_llm"', f'"{folder.name}"')
    if old_names:
        config = config.replace('"seed"', '"random_seed"').replace('"min_tokens"', '"min_length"')
    (folder / "config.pbtxt").write_text(config)
    shutil.copy(DOUBLES / "inflight_batcher" / "model.py", engine)
    shutil.copy(DOUBLES / "parrot.py", engine)


def journal(folder):
    """The requests that a stand-in model has ended."""
    lines = (folder / "1" / f"{folder.name}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


@contextmanager
def triton_on(repository, scratch):
    """Yields the address of its gRPC port."""
    ports = free_ports(3)
    flags = [f"--model-repository={repository}"]
    for service, port in zip(("grpc", "http", "metrics"), ports, strict=True):
        flags += [f"--{service}-address=127.0.0.1", f"--{service}-port={port}"]
    triton = TritonProcess(triton_command(scratch), flags)
    try:
        triton.wait_until_serving()
        yield f"127.0.0.1:{ports[0]}"
    finally:
        triton.stop(is_healthy=True)


@dataclass
class RelayTriton:
    url: str
    model: Path
    repository: Path

    def run(self, scenario, end_ids=(), **options):
        """Run an async function of a `Rig`, which must be importable, on a new relay engine."""
        usual = {"model": "tensorrt_llm", "context_length": MAX_SEQ_LEN, "guides": True}
        task = {
            "root": str(Path(__file__).parents[2]),
            "module": scenario.__module__,
            "scenario": scenario.__name__,
            "model": str(self.model),
            "end_ids": end_ids,
            "options": usual | options,
        }
        tensor = grpc.InferInput("task", [1], "BYTES")
        tensor.set_data_from_numpy(np.array([json.dumps(task).encode()], np.object_))
        answers = queue.Queue()
        with grpc.InferenceServerClient(self.url) as client:
            client.start_stream(lambda result, error: answers.put(error or result))
            client.async_stream_infer("runner", [tensor])
            answer = answers.get(timeout=PATIENCE_SECONDS * 2)
        if isinstance(answer, Exception):
            raise answer
        failure = answer.as_numpy("failure").item().decode()
        assert not failure, failure

    def journal(self, name="tensorrt_llm"):
        return journal(self.repository / name)


@contextmanager
def running(folder):
    model, repository = scripted_model(folder / "model"), folder / "repository"
    write_backend_model(repository / "tensorrt_llm", model)
    write_backend_model(repository / "old", model, guides="", old_names=True, max_seq_len=24)
    (repository / "runner" / "1").mkdir(parents=True)
    shutil.copy(DOUBLES / "runner" / "config.pbtxt", repository / "runner")
    shutil.copy(DOUBLES / "runner" / "model.py", repository / "runner" / "1")
    with triton_on(repository, folder) as url:
        yield RelayTriton(url, model, repository)
