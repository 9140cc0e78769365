"""A model that is not ours. It answers with the token limit and the prompt that it was sent."""

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self._answer(request) for request in requests]

    def _answer(self, request):
        inputs = {tensor.name(): tensor.as_numpy().item() for tensor in request.inputs()}
        text = b"%d tokens for %s" % (inputs["max_tokens"], inputs["text_input"])
        output = pb_utils.Tensor("text_output", np.array([[text]], object))
        return pb_utils.InferenceResponse([output])
