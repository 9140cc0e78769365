"""What the frontend asks of Triton, and how it asks over gRPC."""

import asyncio
import struct
from abc import abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import grpc
import msgspec
from tritonclient.grpc import service_pb2, service_pb2_grpc

from thinksplit.errors import RequestError, UnavailableError
from thinksplit.protocol.errors import Failure
from thinksplit.protocol.messages import (
    COMMAND_PARAMETER,
    Command,
    Description,
    Health,
    Presence,
    ReadChannel,
    Report,
    Submission,
    Submit,
    Tokenize,
    Tokens,
)
from thinksplit.protocol.tensors import STEPS

KEY_HEADER = "api-key"
"""Triton looks for it behind the prefix `triton-grpc-protocol-` in gRPC, and as it is in HTTP."""

InputValue = str | bytes | bool
"""Text, a packed message, or a flag."""

_CALL_SECONDS = 15
_NO_PROMPT = {"text_input": ""}
"""The ensemble demands this input of every request."""
_GRPC_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
]


@dataclass
class Inference:
    """One request to a model."""

    model: str
    inputs: Mapping[str, InputValue]
    output: str
    command: Command | None = None
    timeout: float | None = None

    def parameters(self) -> dict[str, str]:
        if self.command is None:
            return {}
        return {COMMAND_PARAMETER: msgspec.json.encode(self.command).decode()}


class Triton(Protocol):
    """A way to a Triton. Each way supplies the abstract methods, and inherits the rest."""

    @abstractmethod
    def infer(self, inference: Inference) -> AsyncGenerator[bytes, None]:
        """The raw bytes of one output, from each response.

        Read it to its end: Triton may never release an ensemble request that is cancelled.
        """

    @abstractmethod
    async def load(self, ensemble: str) -> None: ...

    @abstractmethod
    async def queued_seconds(self) -> dict[str, float]:
        """For each model, how long the requests that it has finished had waited for it, in all."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def _begin_unload(self, model: str) -> None: ...

    @abstractmethod
    async def _input_names(self, model: str) -> list[str]: ...

    @abstractmethod
    async def _states(self) -> dict[str, str]: ...

    async def describe(self, ensemble: str) -> Description:
        inputs: dict[str, InputValue] = {**_NO_PROMPT, "describe": True}
        data = await self._ask(Inference(ensemble, inputs, "description"))
        return msgspec.json.decode(data[4:], type=Description)  # After the string's length.

    async def check_health(self, ensemble: str) -> Health:
        inference = Inference(ensemble, _NO_PROMPT, "events", Health())
        return msgspec.msgpack.decode(await self._ask(inference), type=Health)

    def read_channel(self, ensemble: str, channel: str) -> AsyncGenerator[bytes, None]:
        return self.infer(Inference(ensemble, _NO_PROMPT, "events", ReadChannel(channel)))

    async def submit(self, ensemble: str, command: Submit, submissions: list[Submission]) -> None:
        """Returns once the engine step has them. All else comes through the channel."""
        inputs = {"text_input": msgspec.json.encode(submissions).decode()}
        await self._ask(Inference(ensemble, inputs, "events", command))

    async def tokenize(self, preprocessing: str, command: Tokenize, prompt: Submission) -> Tokens:
        inputs = {"text_input": msgspec.json.encode(prompt).decode()}
        data = await self._ask(Inference(preprocessing, inputs, "context", command))
        return msgspec.msgpack.decode(data, type=Tokens)

    async def report(self, engine_step: str, report: Report) -> None:
        inputs = {"report": msgspec.msgpack.encode(report)}
        await self._ask(Inference(engine_step, inputs, "chunk", timeout=_CALL_SECONDS))

    async def stay_present(self, engine_step: str, channel: str) -> None:
        """Returns once the engine step has closed the channel."""
        inputs = {"report": msgspec.msgpack.encode(Presence(channel))}
        await self._ask(Inference(engine_step, inputs, "chunk"))

    async def _ask(self, inference: Inference) -> bytes:
        return b"".join([data async for data in self.infer(inference)])

    async def ready_ensembles(self) -> list[str]:
        """The loaded models that are thinksplit's ensembles."""
        states = await self._states()
        return [
            name
            for name, state in states.items()
            if state == "READY"
            and not name.endswith(STEPS)
            and "split_config" in await self._input_names(name)
        ]

    async def unload(self, model: str) -> bool:
        """Returns once the model's last request has ended: false if it is being loaded anew."""
        await self._begin_unload(model)
        while (state := (await self._states()).get(model)) == "UNLOADING":
            await asyncio.sleep(0.2)
        return state not in ("LOADING", "READY")


class TritonClient(Triton):
    """It uses only `tritonclient`'s messages: that client builds NumPy arrays for each response."""

    def __init__(self, url: str, key: str | None = None) -> None:
        self._url = url
        self._connection = grpc.aio.insecure_channel(url, _GRPC_OPTIONS)
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._connection)
        self._metadata = [(f"triton-grpc-protocol-{KEY_HEADER}", key)] if key else None
        self._quick = {"metadata": self._metadata, "timeout": _CALL_SECONDS}
        # On the wire, one request and a half-close are a valid start of a two-way stream.
        self._stream_infer = self._connection.unary_stream(
            "/inference.GRPCInferenceService/ModelStreamInfer",
            request_serializer=service_pb2.ModelInferRequest.SerializeToString,
            response_deserializer=service_pb2.ModelStreamInferResponse.FromString,
        )

    async def infer(self, inference: Inference) -> AsyncGenerator[bytes, None]:
        request = service_pb2.ModelInferRequest(model_name=inference.model)
        request.outputs.add(name=inference.output)
        for name, text in inference.parameters().items():
            request.parameters[name].string_param = text
        for name, value in inference.inputs.items():
            datatype, shape, data = _tensor(value)
            request.inputs.add(name=name, datatype=datatype, shape=shape)
            request.raw_input_contents.append(data)
        failure = ""
        with self._reaching():
            call = self._stream_infer(request, metadata=self._metadata, timeout=inference.timeout)
            while (response := await call.read()) is not grpc.aio.EOF:
                failure = failure or response.error_message
                for data in response.infer_response.raw_output_contents:
                    yield data
        if failure:
            raise Failure.from_text(failure).exception()

    async def load(self, ensemble: str) -> None:
        request = service_pb2.RepositoryModelLoadRequest(model_name=ensemble)
        with self._reaching(may_refuse=True):
            await self._stub.RepositoryModelLoad(request, metadata=self._metadata)

    async def queued_seconds(self) -> dict[str, float]:
        with self._reaching():
            request = service_pb2.ModelStatisticsRequest()
            statistics = await self._stub.ModelStatistics(request, **self._quick)
        return {each.name: each.inference_stats.queue.ns / 1e9 for each in statistics.model_stats}

    async def _begin_unload(self, model: str) -> None:
        request = service_pb2.RepositoryModelUnloadRequest(model_name=model)
        with self._reaching(may_refuse=True):
            await self._stub.RepositoryModelUnload(request, metadata=self._metadata)

    async def _input_names(self, model: str) -> list[str]:
        request = service_pb2.ModelMetadataRequest(name=model)
        with self._reaching():
            metadata = await self._stub.ModelMetadata(request, **self._quick)
        return [tensor.name for tensor in metadata.inputs]

    async def _states(self) -> dict[str, str]:
        request = service_pb2.RepositoryIndexRequest()
        with self._reaching():
            index = await self._stub.RepositoryIndex(request, **self._quick)
        return {model.name: model.state for model in index.models}

    async def close(self) -> None:
        await self._connection.close()

    @contextmanager
    def _reaching(self, may_refuse: bool = False) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            details = error.details() or error.code().name
            if may_refuse and ("load" in details or error.code() != grpc.StatusCode.UNAVAILABLE):
                raise refusal(details) from None
            raise UnavailableError(f"Triton at {self._url} did not answer: {details}") from None


def refusal(details: str) -> RequestError:
    """The error for a load or an unload that Triton has refused."""
    hint = "; start with --model-control-mode explicit" if "not allowed" in details else ""
    return RequestError(f"Triton refused: {details}{hint}")


def _tensor(value: InputValue) -> tuple[str, list[int], bytes]:
    if isinstance(value, bytes):
        return "UINT8", [1, len(value)], value
    if isinstance(value, bool):
        return "BOOL", [1, 1], bytes([value])
    data = value.encode()
    return "BYTES", [1, 1], struct.pack("<I", len(data)) + data
