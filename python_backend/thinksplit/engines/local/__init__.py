"""The parts of the `transformers` engine. Most of them import PyTorch."""
