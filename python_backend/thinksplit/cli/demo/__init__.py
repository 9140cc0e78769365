"""`thinksplit demo`: recorded answers of a real model, split live. It needs no weights."""

from thinksplit.cli.demo.show import run_demo

__all__ = ["run_demo"]
