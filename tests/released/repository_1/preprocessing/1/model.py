from thinksplit.steps.preprocessing import TritonPythonModel

__all__ = ["TritonPythonModel"]
