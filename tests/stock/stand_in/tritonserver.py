"""Stands in for NVIDIA's in-process bindings, by calling a real `tritonserver` over gRPC.

Like them, it blocks in `start` and `stop`, gives the steps this process's PATH, says only "failed
to load all models", and cannot stop while a response is unread or still referred to.
"""

import asyncio
import ctypes
import enum
import os
import subprocess
import tempfile
import time
import weakref
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import grpc
import httpx
from tritonclient.grpc import service_pb2 as messages
from tritonclient.grpc import service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from thinksplit.launch.install import triton_command
from thinksplit.system import choose_port, end_with_parent

ModelControlMode = enum.Enum("ModelControlMode", "NONE EXPLICIT")


class TritonError(Exception):
    pass


@contextmanager
def _triton_errors():
    try:
        yield
    except grpc.RpcError as error:
        raise TritonError(error.details()) from None


class Server:
    def __init__(self, **options):
        self.options = SimpleNamespace(exit_on_error=True, backend_configuration={}, **options)
        self.held = weakref.WeakSet()
        self.unread = set()
        self._process = None

    def start(self, wait_until_ready=False):
        options, port = self.options, choose_port("127.0.0.1", None, 0, "")
        self._metrics_port = choose_port("127.0.0.1", None, 0, "")
        self._scratch = tempfile.TemporaryDirectory()
        command = triton_command(Path(self._scratch.name))
        self._process = subprocess.Popen(
            [
                *command.arguments,
                f"--model-repository={options.model_repository}",
                f"--model-control-mode={options.model_control_mode.name.lower()}",
                *(f"--load-model={name}" for name in options.startup_models),
                f"--exit-on-error={options.exit_on_error}",
                *(
                    f"--backend-config={backend},{name}={value}"
                    for backend, settings in options.backend_configuration.items()
                    for name, value in settings.items()
                ),
                "--disable-auto-complete-config",
                "--allow-http=false",
                "--metrics-address=127.0.0.1",
                f"--metrics-port={self._metrics_port}",
                "--grpc-address=127.0.0.1",
                f"--grpc-port={port}",
            ],
            env=command.environment | {"PATH": os.environ["PATH"]},
            start_new_session=True,
            preexec_fn=end_with_parent,
        )
        retries = [
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 100),
        ]
        channel = grpc.insecure_channel(
            f"127.0.0.1:{port}", [*retries, ("grpc.enable_http_proxy", 0)]
        )
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        while self._process.poll() is None:
            with suppress(TritonError):
                if self.ready() or not wait_until_ready:
                    return self
            time.sleep(0.05)
        raise TritonError("failed to load all models")

    def stop(self):
        process, self._process = self._process, None
        if process is None:
            raise TritonError("Server not started")
        process.terminate()
        status = process.wait()
        self._scratch.cleanup()
        if status or self.unread or self.held:
            raise TritonError("Exit timeout expired. Exiting immediately.")

    def ready(self):
        with _triton_errors():
            return self.stub.ServerReady(messages.ServerReadyRequest()).ready

    def models(self, exclude_not_ready=False):
        with _triton_errors():
            request = messages.RepositoryIndexRequest(ready=exclude_not_ready)
            return {(m.name, m.version): m for m in self.stub.RepositoryIndex(request).models}

    def metrics(self):
        return httpx.get(f"http://127.0.0.1:{self._metrics_port}/metrics", trust_env=False).text

    def model(self, name):
        return Model(self, name)

    def load(self, name):
        with _triton_errors():
            self.stub.RepositoryModelLoad(messages.RepositoryModelLoadRequest(model_name=name))

    def unload(self, name):
        with _triton_errors():
            self.stub.RepositoryModelUnload(messages.RepositoryModelUnloadRequest(model_name=name))


class Model:
    def __init__(self, server, name):
        self._server = server
        self._name = name

    def metadata(self):
        with _triton_errors():
            found = self._server.stub.ModelMetadata(messages.ModelMetadataRequest(name=self._name))
        return {"inputs": [{"name": tensor.name} for tensor in found.inputs]}

    def async_infer(self, inputs, parameters=None, request_id="", raise_on_error=True):
        request = messages.ModelInferRequest(model_name=self._name, id=request_id)
        for name, text in (parameters or {}).items():
            request.parameters[name].string_param = text
        for name, array in inputs.items():
            datatype = np_to_triton_dtype(array.dtype)
            request.inputs.add(name=name, datatype=datatype, shape=array.shape)
            data = serialize_byte_tensor(array).item() if datatype == "BYTES" else array.tobytes()
            request.raw_input_contents.append(data)
        call = self._server.stub.ModelStreamInfer(iter([request]))
        self._server.unread.add(call)
        return self._responses(call, raise_on_error)

    async def _responses(self, call, raise_on_error):
        while message := await asyncio.to_thread(next, call, None):
            response = Response(message)
            self._server.held.add(response)
            if response.error and raise_on_error:
                raise response.error
            yield response
        self._server.unread.remove(call)


class Response:
    def __init__(self, message):
        self.error = TritonError(message.error_message, self) if message.error_message else None
        result = message.infer_response
        self.outputs = {
            output.name: Tensor(data)
            for output, data in zip(result.outputs, result.raw_output_contents, strict=True)
        }


class Tensor:
    def __init__(self, data):
        self.memory = ctypes.create_string_buffer(data, len(data))
        self.data_ptr, self.size = ctypes.addressof(self.memory), len(data)
