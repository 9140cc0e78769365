"""Clients that only note arrivals. They share the cores with the server, so parsing waits."""

import asyncio
import json
import re
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import grpc
from tritonclient.grpc import service_pb2

from scripts.benchmark_server.rig import WORDS

PROMPT = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"


@dataclass
class Trace:
    tokens: int
    text_of: Callable[[bytes], str]
    started_at: float = field(default_factory=time.monotonic)
    arrivals: list[tuple[float, bytes]] = field(default_factory=list)

    @cached_property
    def chunks(self) -> list[tuple[float, int]]:
        """When each chunk with text came, and its tokens. Fails unless the whole text is right."""
        texts = [(at, text) for at, data in self.arrivals if (text := self.text_of(data))]
        if "".join(text for _, text in texts) != "".join(WORDS[: self.tokens]):
            raise SystemExit(f"a wrong answer: {self.arrivals[-3:]}")
        return [(at, text.count(" ")) for at, text in texts]


class GrpcClient:
    def __init__(self, url: str, model: str) -> None:
        self._model = model
        channel = grpc.aio.insecure_channel(url, [("grpc.enable_http_proxy", 0)])
        self._call = channel.unary_stream("/inference.GRPCInferenceService/ModelStreamInfer")

    async def __call__(self, tokens: int) -> Trace:
        request = service_pb2.ModelInferRequest(model_name=self._model)
        inputs = [
            ("text_input", "BYTES", struct.pack("<I", len(PROMPT)) + PROMPT.encode()),
            ("max_tokens", "INT32", struct.pack("<i", tokens)),
            *[("stream", "BOOL", b"\x01")] * (self._model == "ensemble"),
        ]
        for name, datatype, data in inputs:
            request.inputs.add(name=name, datatype=datatype, shape=[1, 1])
            request.raw_input_contents.append(data)
        trace = Trace(tokens, _grpc_text)
        call = self._call(request.SerializeToString())
        while (data := await call.read()) is not grpc.aio.EOF:
            trace.arrivals.append((time.monotonic(), data))
        return trace


def _grpc_text(data: bytes) -> str:
    response = service_pb2.ModelStreamInferResponse.FromString(data).infer_response
    outputs = zip(response.outputs, response.raw_output_contents, strict=True)
    return "".join(raw[4:].decode() for tensor, raw in outputs if tensor.name == "text_output")


class SseClient:
    def __init__(self, port: int, question: str = "Hello") -> None:
        self._port = port
        self._messages = json.dumps([{"role": "user", "content": question}])

    async def __call__(self, tokens: int) -> Trace:
        body = f'{{"messages": {self._messages}, "max_tokens": {tokens}, "stream": true}}'
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close"
        request = f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        trace, loop = Trace(tokens, _SseText()), asyncio.get_running_loop()
        closed = asyncio.Event()

        class Noting(asyncio.Protocol):
            def data_received(self, data: bytes) -> None:
                trace.arrivals.append((time.monotonic(), data))

            def connection_lost(self, exc: Exception | None) -> None:
                closed.set()

        transport, _ = await loop.create_connection(Noting, "127.0.0.1", self._port)
        transport.write(request)
        await closed.wait()
        return trace


class _SseText:
    def __init__(self) -> None:
        self._unfinished = b""

    def __call__(self, data: bytes) -> str:
        whole, _, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        chunks = map(json.loads, re.findall(rb"^data: ({.*)$", whole, re.MULTILINE))
        choices = [choice for chunk in chunks for choice in chunk.get("choices", [])]
        return "".join(choice["delta"].get("content", "") for choice in choices)
