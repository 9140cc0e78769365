"""The engine that runs a model with `transformers`, for trying things out."""
