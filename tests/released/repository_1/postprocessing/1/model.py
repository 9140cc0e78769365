from thinksplit.steps.postprocessing import TritonPythonModel

__all__ = ["TritonPythonModel"]
