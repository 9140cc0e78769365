"""A locust user for the ensemble, over `tritonclient`'s gRPC stream."""

import json
import queue
import random
import uuid
from collections.abc import Iterator
from functools import cache
from typing import Any

import gevent
import msgspec
import numpy as np
import tritonclient.grpc as triton
from grpc.experimental.gevent import init_gevent
from locust import User, task
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from load_tests.http_users import PATIENCE_SECONDS
from load_tests.measures import measured
from load_tests.reply import Reply
from load_tests.routes import call_pieces
from load_tests.target import script, target
from load_tests.traffic import Ask, Json, asks
from thinksplit.chat import ChatTemplate, Thinking
from thinksplit.frontend.triton_client import KEY_HEADER
from thinksplit.protocol.errors import STOPPED
from thinksplit.protocol.messages import Description

# Otherwise one user that waits for gRPC would block all the others.
init_gevent()
# Each open stream then waits in a thread of gevent's pool, and its usual ten would deadlock.
gevent.get_hub().threadpool.maxsize = 10_000


class _Stream:
    """Carries one request at a time."""

    def __init__(self) -> None:
        self._client = triton.InferenceServerClient(target().grpc_url)
        self._responses: queue.Queue[Any] = queue.Queue()
        key = target().triton_key
        self._client.start_stream(
            lambda result, error: self._responses.put(error or result),
            headers={f"triton-grpc-protocol-{KEY_HEADER}": key} if key else None,
        )

    def infer(self, model: str, **values: str | int | bool) -> Iterator[Json]:
        inputs = [_tensor(name, value) for name, value in values.items()]
        self._client.async_stream_infer(model, inputs, enable_empty_final_response=True)
        is_last = False
        while not is_last:
            result = self._responses.get(timeout=target().timeout)
            if isinstance(result, Exception):
                raise result
            response = result.get_response()
            is_last = response.parameters["triton_final_response"].bool_param
            outputs = {each.name: result.as_numpy(each.name).item() for each in response.outputs}
            yield {k: v.decode() if isinstance(v, bytes) else v for k, v in outputs.items()}

    def close(self) -> None:
        """Waits for the request in progress, since Triton may never release a cancelled one."""
        self._client.close()


class EnsembleUser(User):
    weight = 3

    def on_start(self) -> None:
        self._asks = asks(random.Random(), long_prompt_words=target().long_prompt_words)
        self._stream, self._stops = _Stream(), _Stream()
        self._live_key: str | None = None

    def on_stop(self) -> None:
        try:
            if self._live_key:
                self._stop(self._live_key)
        finally:
            self._stream.close()
            self._stops.close()

    @task
    def ask(self) -> None:
        ask, reply = next(self._asks), Reply(output_tokens=0, reasoning_tokens=0)
        with measured(self.environment, "grpc", ask, reply, script()):
            self._exchange(ask, reply)
        if self._live_key:  # It failed, and its late responses must not reach the next request.
            self.on_stop()
            self.on_start()

    def _exchange(self, ask: Ask, reply: Reply) -> None:
        self._live_key = key = uuid.uuid4().hex
        messages = [{"role": "user", "content": ask.prompt}]
        prompt = _template().render(
            messages, tools=ask.tools or None, thinking=Thinking(ask.thinking)
        )
        leaving = None
        if ask.leave_after and not ask.stream:
            leaving = gevent.spawn_later(ask.leave_after * PATIENCE_SECONDS, self._stop, key)
        try:
            for outputs in self._stream.infer(
                target().ensemble,
                text_input=prompt.text,
                stream=ask.stream,
                max_tokens=ask.max_tokens,
                split_config=json.dumps({"tools": ask.tools or None, "stop": ask.stop or None}),
                cancel_key=key,
            ):
                _take(outputs, reply)
                if leaving is None and ask.leave_after == len(reply.chunk_times):
                    leaving = gevent.spawn(self._stop, key)
        except InferenceServerException as error:
            if leaving is None or STOPPED not in str(error):
                raise
            reply.was_left = True
        finally:
            if leaving is not None:
                leaving.join()
        self._live_key = None
        if leaving is not None:
            leaving.get()

    def _stop(self, cancel_key: str) -> None:
        list(self._stops.infer(_description().engine_step, stop=True, cancel_key=cancel_key))


def _take(outputs: Json, reply: Reply) -> None:
    calls = call_pieces(json.loads(outputs.get("tool_calls", "[]")))
    reply.add(outputs.get("reasoning_output", ""), outputs.get("text_output", ""), calls)
    reply.finish = outputs.get("finish_reason", reply.finish)
    reply.output_tokens += outputs.get("num_output_tokens", 0)
    reply.reasoning_tokens += outputs.get("num_reasoning_tokens", 0)


@cache
def _description() -> Description:
    stream = _Stream()
    try:
        outputs, *_ = stream.infer(target().ensemble, text_input="", describe=True)
    finally:
        stream.close()
    return msgspec.json.decode(outputs["description"], type=Description)


@cache
def _template() -> ChatTemplate:
    return ChatTemplate(_description().chat)


def _tensor(name: str, value: str | int | bool) -> Any:
    kinds: dict[type, Any] = {str: object, int: np.int32, bool: bool}
    array = np.array([[value]], kinds[type(value)])
    tensor = triton.InferInput(name, [1, 1], np_to_triton_dtype(array.dtype))
    return tensor.set_data_from_numpy(array)
