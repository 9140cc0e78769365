"""The engine that relays to a model of the C++ `tensorrtllm` backend."""
