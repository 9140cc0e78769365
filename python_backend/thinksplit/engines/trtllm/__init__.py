"""The parts of the two engines that run on TensorRT-LLM: `tensorrt_llm` and `relay`."""
