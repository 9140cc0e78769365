"""A stand-in for TensorRT-LLM 1.2's LLM API, traps included, for machines without a GPU.

It was written for these tests from a reading of upstream's source, and holds only what they use.
It acts as the release that `__version__` names. Where mpi4py is installed, it starts real workers.
Its machine is set by STAND_IN_DRIVER, STAND_IN_SM and CUDA_VISIBLE_DEVICES.
"""

from .llmapi.llm import LLM
from .sampling_params import SamplingParams
from .version import __version__

__all__ = ["LLM", "SamplingParams", "__version__"]
