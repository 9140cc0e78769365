"""A few seconds of every kind of request, through the frontend and straight to the ensemble."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

import httptools
import msgspec

from scripts.benchmark_server.replies import Answer, WrongReply, read_reply
from scripts.benchmark_server.wire import Connection, chat_body, chat_request, send_alone
from scripts.benchmark_server.workload import SHORT, SHORT_TOKENS
from scripts.overload.short_replies import whole_body
from thinksplit.errors import GenerationError, RequestError, UnavailableError
from thinksplit.frontend.triton_client import Inference, InputValue, TritonClient

Outcome = Literal["right", "failed", "wrong", "hung"]
"""`failed` is a failure that its client can see. `wrong` passes for a reply, and is not."""

PATIENCE_SECONDS = 25

_STREAMS = 4
_LEAD_SECONDS = 0.3
_HESITATION_SECONDS = 1.1
"""The frontend looks at a connection that says nothing once a second."""
_LARGE_PROMPT = "Is it high tide now? " * 10_000
_FAILURES = (OSError, WrongReply, GenerationError, RequestError, UnavailableError)


class Traffic:
    def __init__(self, port: int, triton: TritonClient, whole: Answer) -> None:
        self._port = port
        self._triton = triton
        self._whole = whole

    async def run(self, once_live: Callable[[], None] = lambda: None) -> Counter[Outcome]:
        """Calls `once_live` when the first streams run, and before all the other requests."""
        live = [each() for each in (self._stream, self._grpc_stream) for _ in range(_STREAMS)]
        streaming = asyncio.gather(*map(_outcome, live))
        await asyncio.sleep(_LEAD_SECONDS)
        once_live()
        others = [
            self._stream(),
            self._stream(_LARGE_PROMPT),
            self._whole_reply(),
            self._refused(),
            self._leave(),
            self._grpc_stream(),
            self._grpc(text_input=_LARGE_PROMPT),
            self._grpc(text_input=_LARGE_PROMPT, cancel_key="one that waits"),
            self._grpc_refused(text_input=""),
            self._grpc_refused(text_input=_LARGE_PROMPT, split_config="{"),
            self._grpc_stop(),
            self._describe(),
        ]
        return Counter([*await asyncio.gather(*map(_outcome, others)), *await streaming])

    async def _stream(self, prompt: str = "Hello") -> bool:
        trace = await send_alone(self._port, chat_request(prompt, max_tokens=100_000))
        answer = read_reply(trace).answer
        if answer.finish_reason is None:
            raise WrongReply("cut short")
        return answer == self._whole

    async def _whole_reply(self) -> bool:
        body = whole_body(await self._post(chat_body(max_tokens=SHORT_TOKENS)))
        message = msgspec.json.decode(body)["choices"][0]["message"]
        return bool(message["reasoning_content"] == SHORT.reasoning)

    async def _refused(self) -> bool:
        """Only the engine step refuses this one."""
        response = await self._post(chat_body(logprobs=True))
        if not response.startswith((b"HTTP/1.1 200", b"HTTP/1.1 400")):
            raise WrongReply("not refused for its fault")
        return response.startswith(b"HTTP/1.1 400")

    async def _leave(self) -> bool:
        connection = await Connection.open(self._port)
        with suppress(asyncio.TimeoutError):
            request = chat_request("Hello", max_tokens=100_000)
            await asyncio.wait_for(connection.send(request), _LEAD_SECONDS)
        connection.close()
        return True

    async def _post(self, body: bytes) -> bytes:
        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        try:
            await asyncio.sleep(_HESITATION_SECONDS)
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            return await reader.read()
        finally:
            writer.close()

    async def _grpc_stream(self) -> bool:
        return await self._grpc(text_input="Hello", stream=True)

    async def _grpc(self, **inputs: InputValue) -> bool:
        texts = self._triton.infer(Inference("ensemble", inputs, "text_output"))
        # Each text comes after four bytes of length.
        return b"".join([data[4:] async for data in texts]).decode() == self._whole.content

    async def _grpc_refused(self, **inputs: InputValue) -> bool:
        try:
            await self._grpc(**inputs)
        except RequestError:
            return True
        return False

    async def _grpc_stop(self) -> bool:
        inputs: dict[str, InputValue] = {"stop": True, "cancel_key": "nobody's"}
        answers = self._triton.infer(Inference("tensorrt_llm", inputs, "context_length"))
        return len([each async for each in answers]) == 1

    async def _describe(self) -> bool:
        return len((await self._triton.describe("ensemble")).steps) == 3


async def _outcome(exchange: Awaitable[bool]) -> Outcome:
    try:
        return "right" if await asyncio.wait_for(exchange, PATIENCE_SECONDS) else "wrong"
    except asyncio.TimeoutError:
        return "hung"
    except _FAILURES:
        return "failed"
    except httptools.HttpParserError:
        return "wrong"
