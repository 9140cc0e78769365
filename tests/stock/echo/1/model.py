"""A model that is not ours. It answers with its token limit and its prompt, or streams a count."""

import time

import numpy as np
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            inputs = {tensor.name(): tensor.as_numpy().item() for tensor in request.inputs()}
            sender = request.get_response_sender()
            if inputs.get("stream"):
                for number in range(inputs["max_tokens"]):
                    sender.send(_response(b"%d " % number))
                    time.sleep(0.1)
            else:
                text = b"%d tokens for %s" % (inputs["max_tokens"], inputs["text_input"])
                sender.send(_response(text))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


def _response(text):
    return pb_utils.InferenceResponse([pb_utils.Tensor("text_output", np.array([[text]], object))])
