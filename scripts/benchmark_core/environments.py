"""An environment for each peer, since their pins conflict. Only binary wheels are installed."""

import hashlib
import os
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(
    os.environ.get("THINKSPLIT_BENCHMARK_CACHE") or "~/.cache/thinksplit-benchmark"
).expanduser()


@dataclass(frozen=True)
class Peer:
    """Requirements are separated by spaces."""

    label: str
    requirements: str
    # An engine's own requirements are gigabytes of GPU kernels that its parsers never import.
    without_dependencies: str = ""
    stub: str = ""


PEERS = {
    "vllm": Peer(
        "vLLM 0.35.0",
        "torch==2.13.0 transformers==5.25.1 apache-tvm-ffi oss-harmony openai pydantic fastapi "
        "aiohttp msgspec mistral_common pillow partial-json-parser prometheus_client regex ijson "
        "cbor2 cachetools cloudpickle py-cpuinfo psutil pybase64 pyzmq uvloop requests",
        without_dependencies="vllm==0.35.0 xgrammar==0.2.9",
    ),
    "sglang": Peer(
        "SGLang 1.0.1",
        "torch==2.13.0 triton transformers==5.19.0 tokenizers==0.23.2 openai==2.8.0 "
        "openai-harmony==0.0.4 apache-tvm-ffi pydantic msgspec meteorjson partial-json-parser "
        "jsonschema regex aiohttp fastapi uvicorn uvloop python-multipart psutil pybase64 "
        "setproctitle pyzmq requests pillow<13 prometheus-client einops sentencepiece tiktoken "
        "xxhash zstandard blake3 python-dateutil",
        without_dependencies="sglang==1.0.1 xgrammar==0.2.9",
        stub="torchvision",
    ),
    "transformers": Peer("transformers 5.27.1", "transformers==5.27.1 jinja2"),
}


def interpreter(name: str) -> Path:
    return install(name, PEERS[name])


def install(name: str, peer: Peer) -> Path:
    """The Python that can import this peer, installed on first use."""
    recipe = (peer.requirements, peer.without_dependencies, sys.version_info[:2])
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        print(f"Installing {peer.label} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True, with_pip=True)
        pip = [str(python), "-m", "pip", "install", "-q", "--only-binary=:all:", "--no-compile"]
        subprocess.run([*pip, *peer.requirements.split()], check=True)
        if peer.without_dependencies:
            subprocess.run([*pip, "--no-deps", *peer.without_dependencies.split()], check=True)
        complete.touch()
    return python
