"""Clients of the rig, which tell when each token of a plain answer arrived."""

import struct
import time
from typing import NamedTuple

import grpc
from tritonclient.grpc import service_pb2

from scripts.benchmark_server.replies import WrongReply, read_reply
from scripts.benchmark_server.rig import WORDS
from scripts.benchmark_server.wire import chat_request, send_alone

PROMPT = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"


class TokenTimes(NamedTuple):
    started_at: float
    arrivals: list[float]


class GrpcClient:
    def __init__(self, url: str, model: str) -> None:
        self._model = model
        channel = grpc.aio.insecure_channel(url, [("grpc.enable_http_proxy", 0)])
        self._call = channel.unary_stream("/inference.GRPCInferenceService/ModelStreamInfer")

    async def __call__(self, tokens: int) -> TokenTimes:
        request = service_pb2.ModelInferRequest(model_name=self._model)
        inputs = [
            ("text_input", "BYTES", struct.pack("<I", len(PROMPT)) + PROMPT.encode()),
            ("max_tokens", "INT32", struct.pack("<i", tokens)),
            *[("stream", "BOOL", b"\x01")] * (self._model == "ensemble"),
        ]
        for name, datatype, data in inputs:
            request.inputs.add(name=name, datatype=datatype, shape=[1, 1])
            request.raw_input_contents.append(data)
        started_at, messages = time.monotonic(), []
        call = self._call(request.SerializeToString())
        while (data := await call.read()) is not grpc.aio.EOF:
            messages.append((time.monotonic(), data))
        chunks = [(at, _grpc_text(data)) for at, data in messages]
        return TokenTimes(started_at, _arrivals(chunks, tokens))


class SseClient:
    def __init__(self, port: int, question: str = "Hello") -> None:
        self._port = port
        self._question = question

    async def __call__(self, tokens: int) -> TokenTimes:
        trace = await send_alone(self._port, chat_request(self._question, max_tokens=tokens))
        reply = read_reply(trace)
        chunks = list(zip(reply.times, reply.texts, strict=True))
        return TokenTimes(trace.started_at, _arrivals(chunks, tokens))


def _grpc_text(data: bytes) -> str:
    response = service_pb2.ModelStreamInferResponse.FromString(data).infer_response
    outputs = zip(response.outputs, response.raw_output_contents, strict=True)
    return "".join(raw[4:].decode() for tensor, raw in outputs if tensor.name == "text_output")


def _arrivals(chunks: list[tuple[float, str]], tokens: int) -> list[float]:
    """A time for each token. Fails unless the whole text is right."""
    if "".join(text for _, text in chunks) != "".join(WORDS[:tokens]):
        raise WrongReply(f"a wrong answer, ending in {chunks[-3:]}")
    return [at for at, text in chunks for _ in range(text.count(" "))]
