"""Runs the OpenAI frontend that ships with Triton, unchanged, with our routes inside it."""
