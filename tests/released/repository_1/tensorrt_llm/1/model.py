from thinksplit.steps.engine import TritonPythonModel

__all__ = ["TritonPythonModel"]
