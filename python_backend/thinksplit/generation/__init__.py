"""The engine step without Triton: planning, steering and scheduling generations."""
