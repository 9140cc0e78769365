"""The installed release of TensorRT-LLM: importing it, and which models it can load."""

import importlib
import importlib.metadata
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from packaging.version import Version

from thinksplit.engines.tensorrt_llm import mpi
from thinksplit.errors import SetupError

OLDEST_RELEASE = "1.2.0"
OLDEST_OPENAI = "1.108.1"
"""The workers import a name that came with this version. NVIDIA's Triton images have 1.107.3."""
REGISTRY = "tensorrt_llm._torch.models.modeling_utils"

# How the `model_type` starts for models that the 1.2 line does not know.
_NEEDS_1_3 = ("qwen3_5", "gemma4", "deepseek_v4", "glm_moe_dsa", "kimi_k25")


def import_release() -> Version:
    """Import TensorRT-LLM in an environment in which it can start, and return its version."""
    mpi.prepare_environment()
    # From 1.3 on, it would send usage data to NVIDIA unless told otherwise.
    os.environ.setdefault("TRTLLM_NO_USAGE_STATS", "1")
    try:
        import tensorrt_llm
    except Exception as error:  # Importing it loads CUDA and MPI, which fail in many ways.
        raise SetupError(
            "the tensorrt_llm engine needs an NVIDIA GPU and thinksplit's [tensorrt-llm] "
            f"extra: {one_line(error)}"
        ) from error
    release = Version(tensorrt_llm.__version__)
    if release < Version(OLDEST_RELEASE):
        raise SetupError(f"TensorRT-LLM {release} is too old; {OLDEST_RELEASE} is the oldest")
    return release


def check_openai() -> None:
    with suppress(importlib.metadata.PackageNotFoundError):
        if Version(found := importlib.metadata.version("openai")) < Version(OLDEST_OPENAI):
            raise SetupError(
                f"TensorRT-LLM loads no model with the package openai {found}: "
                f'run deploy/install.sh in the checkout, or pip install "openai>={OLDEST_OPENAI}"'
            )


def is_before_1_3(release: Version) -> bool:
    """A release candidate counts as older than its release, since it has only some of it."""
    return release < Version("1.3.0")


def gpu_generation() -> int:
    """The compute capability that the workers go by, such as 90 for Hopper."""
    from tensorrt_llm._utils import get_sm_version

    return int(get_sm_version())


def check_loadable(config: Mapping[str, Any], options: Mapping[str, Any], release: Version) -> None:
    """TensorRT-LLM itself looks at the architecture only after it has downloaded the weights."""
    model_type = str(config.get("model_type", ""))
    if release.release < (1, 3) and model_type.startswith(_NEEDS_1_3):
        raise SetupError(
            f"a model of type {model_type} needs TensorRT-LLM 1.3 or later, and this is {release}: "
            "use the target tensorrt-llm-1.3 of deploy/Dockerfile"
        )
    # With these options, the architecture that is loaded need not be the one in config.json.
    if options.get("model_kwargs") or options.get("checkpoint_format") not in (None, "HF"):
        return
    architectures = config.get("architectures")
    if architectures and _lacks(architectures[0]):
        raise SetupError(
            f"TensorRT-LLM {release} has no architecture {architectures[0]}: "
            "use a release that has it, or --engine transformers"
        )


def _lacks(architecture: str) -> bool:
    """Where a release keeps its registry elsewhere, the load itself has to tell."""
    try:
        registry = importlib.import_module(REGISTRY)
    except ImportError:
        return False
    # From 1.3 on, the mapping is filled only as models are asked for.
    if hasattr(registry, "get_registered_model_class"):
        return registry.get_registered_model_class(architecture) is None
    return architecture not in getattr(registry, "MODEL_CLASS_MAPPING", [architecture])


def one_line(error: BaseException) -> str:
    """With its cause: of a worker that ran out of memory, `LLM` says only that it failed."""
    causes = (each for each in (error, error.__cause__) if each)
    return ": ".join(" ".join(str(each).split()) or type(each).__name__ for each in causes)
