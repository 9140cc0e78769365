"""Runs a test's scenario on a relay engine inside Triton, and answers with its traceback."""

import importlib
import json
import sys
import threading
import traceback
from dataclasses import replace

import numpy as np
import triton_python_backend_utils as pb_utils
import uvloop

from thinksplit.engines.relay.engine import RelayEngine


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            task = json.loads(request.inputs()[0].as_numpy().item())
            threading.Thread(target=_answer, args=(task, request.get_response_sender())).start()


def _answer(task, sender):
    failure = ""
    try:
        if task["root"] not in sys.path:
            sys.path.append(task["root"])
        from tests.engines.rigs import drive, setup_for

        scenario = getattr(importlib.import_module(task["module"]), task["scenario"])
        setup = replace(setup_for(task["model"], tuple(task["end_ids"])), options=task["options"])
        uvloop.run(drive(RelayEngine, setup, scenario))
    except BaseException:
        failure = traceback.format_exc()
    tensor = pb_utils.Tensor("failure", np.array([failure.encode()], np.object_))
    sender.send(pb_utils.InferenceResponse([tensor]), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
