"""The production engine, on TensorRT-LLM's LLM API."""
