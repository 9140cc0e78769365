"""A stand-in for TensorRT-LLM 1.2's LLM API, traps included, for machines without a GPU.

It was written for these tests from a reading of upstream's source, and holds only what they use.
"""

from .llmapi.llm import LLM
from .sampling_params import SamplingParams
from .version import __version__

__all__ = ["LLM", "SamplingParams", "__version__"]
