"""Two ways to play a recording: through a real server, or through the library alone."""

import json
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thinksplit.encoding import PromptEncoder
from thinksplit.errors import SetupError
from thinksplit.launch.install import triton_command
from thinksplit.protocol.settings import Settings
from thinksplit.split.events import CallArguments, CallStart, Content, Event, Finish, Reasoning
from thinksplit.system import choose_port, end_with_parent

MODEL = "HuggingFaceTB/SmolLM3-3B"
RECORDINGS = Path(__file__).with_name("recordings.jsonl")

Player = Callable[[dict[str, Any]], Iterator[Event]]


def serve_command(rate: float, port: int) -> list[str]:
    flags = ["--replay", RECORDINGS, "--replay-rate", rate, "--openai-port", port]
    return [sys.executable, "-m", "thinksplit", "serve", MODEL, *map(str, flags)]


@contextmanager
def server_player(rate: float) -> Iterator[Player]:
    """Raises a `SetupError` where Triton cannot run."""
    with tempfile.TemporaryDirectory() as scratch:
        triton_command(Path(scratch))
    port = choose_port("127.0.0.1", None, 0, "--openai-port")
    with subprocess.Popen(
        serve_command(rate, port),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        preexec_fn=end_with_parent,
    ) as server:
        assert server.stdout is not None
        try:
            last = ""
            while not last.startswith("Serving "):
                if not (line := server.stdout.readline()):
                    raise SetupError(last.strip().removeprefix("thinksplit: "))
                last = line
            yield lambda recording: _ask(port, recording["request"])
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()


def _ask(port: int, request: dict[str, Any]) -> Iterator[Event]:
    body = request | {"stream": True, "stream_options": {"include_usage": True}}
    url = f"http://127.0.0.1:{port}/v1/chat/completions"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, json.dumps(body).encode()) as lines:
        for line in filter(lambda line: line.startswith(b"data: {"), lines):
            chunk = json.loads(line.removeprefix(b"data: "))
            if "error" in chunk:
                raise SetupError(chunk["error"]["message"])
            for choice in chunk["choices"]:
                yield from _events(choice["delta"])
                reason = choice["finish_reason"]
            if usage := chunk.get("usage"):
                reasoning_tokens = usage["completion_tokens_details"]["reasoning_tokens"]
                yield Finish(reason, usage["completion_tokens"], reasoning_tokens)


def _events(delta: dict[str, Any]) -> Iterator[Event]:
    if delta.get("reasoning_content"):
        yield Reasoning(delta["reasoning_content"])
    if delta.get("content"):
        yield Content(delta["content"])
    for call in delta.get("tool_calls", []):
        if "id" in call:
            yield CallStart(call["index"], call["id"], call["function"]["name"])
        else:
            yield CallArguments(call["index"], call["function"]["arguments"])


def library_player(rate: float) -> Player:
    checkpoint, splitter = Settings(tokenizer=MODEL).open_model()
    encoder = PromptEncoder(checkpoint)

    def play(recording: dict[str, Any]) -> Iterator[Event]:
        prompt_ids = encoder.encode(recording["prompt"])
        stream = splitter.stream(prompt_ids, tools=recording["request"].get("tools"))
        for token_id in recording["token_ids"]:
            yield from stream.feed([token_id])
            time.sleep(1 / rate)
        yield from stream.finish(recording["finish_reason"])

    return play
