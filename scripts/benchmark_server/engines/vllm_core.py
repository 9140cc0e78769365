"""vllm_core.py HANDSHAKE_PORT RECORDING: a fake vLLM engine core, for vLLM's frontend and SMG.

Like the real one, it sends one message a step with the new tokens of all its streams.
"""

import json
import math
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq  # type: ignore[import-not-found, unused-ignore]
from msgspec import msgpack

_ADD, _ABORT, _UTILITY = b"\0", b"\1", b"\3"
_STOP, _LENGTH = 0, 1
_ENGINE_INDEX = 0
_MOST_STREAMS = 8192


@dataclass(slots=True)
class _Stream:
    first_step: int
    length: int
    played: int = 0


class _Core:
    def __init__(self, inputs: Any, outputs: Any, token_ids: list[int], rate: float) -> None:
        self._inputs = inputs
        self._outputs = outputs
        self._token_ids = token_ids
        self._rate = rate
        self._streams: dict[str, _Stream] = {}

    def run(self) -> None:
        done = self._step()
        while True:
            if not self._streams:
                self._inputs.poll()
                done = self._step()
            milliseconds = math.ceil(((done + 1) / self._rate - time.monotonic()) * 1000)
            if self._inputs.poll(max(0, milliseconds)):
                self._receive(next_step=done + 1)
            if (step := self._step()) > done:
                # A real engine takes in all that waits before it schedules a step.
                while self._inputs.poll(0):
                    self._receive(next_step=step)
                self._play(step)
                done = step

    def _step(self) -> int:
        return int(time.monotonic() * self._rate)

    def _receive(self, next_step: int) -> None:
        kind, data, *_ = self._inputs.recv_multipart()
        message = msgpack.decode(data, ext_hook=lambda code, data: None)
        if kind == _ADD:
            request_id, _prompt_ids, _media, sampling, *_ = message
            length = min(sampling["max_tokens"], len(self._token_ids))
            self._streams[request_id] = _Stream(next_step, length)
        elif kind == _ABORT:
            for request_id in message:
                self._streams.pop(request_id, None)
        elif kind == _UTILITY:
            _client, call_id, method, *_ = message
            result = ["generate"] if method == "get_supported_tasks" else None
            self._send([], utility=[call_id, None, [None, result]])

    def _play(self, step: int) -> None:
        rows: list[tuple[Any, ...]] = []
        finished = []
        for request_id, stream in self._streams.items():
            due = step - stream.first_step + 1
            if due < stream.length:
                rows.append((request_id, self._token_ids[stream.played : due]))
                stream.played = due
            else:
                reason = _STOP if stream.length == len(self._token_ids) else _LENGTH
                last_ids = self._token_ids[stream.played : stream.length]
                rows.append((request_id, last_ids, None, None, None, reason))
                finished.append(request_id)
        for request_id in finished:
            del self._streams[request_id]
        if rows:
            self._send(rows, finished=finished or None)

    def _send(self, rows: object, utility: object = None, finished: object = None) -> None:
        """The fields of `EngineCoreOutputs`, by position. The third is the scheduler's stats."""
        fields = [_ENGINE_INDEX, rows, None, time.monotonic(), utility, finished]
        self._outputs.send(msgpack.encode(fields))


def _connect(kind: int, address: str) -> Any:
    if not address.startswith(("ipc://", "tcp://127.0.0.1:")):
        raise SystemExit(f"the frontend named an address beyond loopback: {address}")
    socket: Any = zmq.Context.instance().socket(kind)
    socket.identity = _ENGINE_INDEX.to_bytes(2, "little")
    socket.sndhwm = 0
    socket.connect(address)
    return socket


def _description(context_length: int) -> dict[str, object]:
    """The required fields of `EngineCoreReadyResponse`."""
    return {
        "max_model_len": context_length,
        "num_gpu_blocks": 1_000_000,
        "block_size": 16,
        "dp_stats_address": None,
        "dtype": "bfloat16",
        "vllm_version": "0.35.0",
        "world_size": 1,
        "data_parallel_size": 1,
        "tensor_parallel_size": 1,
        "pipeline_parallel_size": 1,
        "decode_context_parallel_size": 1,
        "data_parallel_rank": _ENGINE_INDEX,
        "max_num_seqs": _MOST_STREAMS,
        "max_num_batched_tokens": _MOST_STREAMS,
        "instance_id": "fake",
        "supports_lora": False,
        "max_loras": 0,
    }


def main(handshake_port: str, recording_file: str) -> None:
    recording = json.loads(Path(recording_file).read_text())
    handshake = _connect(zmq.DEALER, f"tcp://127.0.0.1:{handshake_port}")
    handshake.send(msgpack.encode({"status": "HELLO", "local": False, "headless": True}))
    addresses = msgpack.decode(handshake.recv())["addresses"]
    handshake.send(msgpack.encode({"status": "READY", "local": False, "headless": True}))
    inputs = _connect(zmq.DEALER, addresses["inputs"][0])
    outputs = _connect(zmq.PUSH, addresses["outputs"][0])
    inputs.send(msgpack.encode(_description(recording["context_length"])))
    _Core(inputs, outputs, recording["token_ids"], recording["rate"]).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
