"""Stands in for NVIDIA's `main.py`, with the names that we rely on and the habits that hurt.

It refuses unknown fields, stops at 16 tokens, always says `stop`, lists every Triton model, and
guards only the paths that it knows. Its signal handler blocks until Triton has stopped.
"""

import argparse
import asyncio
import json
import signal
import time

import numpy as np
import tritonserver
import uvicorn
from fastapi import FastAPI, HTTPException
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

GUARDED = {
    "inference": ("/v1/chat/completions", "/v1/completions", "/v1/embeddings"),
    "model-repository": ("/v1/models",),
    "metrics": ("/metrics",),
    "health": ("/health/ready",),
}


class Body(BaseModel, extra="forbid"):
    model: str
    prompt: str = ""
    input: str = ""
    messages: list[dict] = []
    max_tokens: int | None = None
    stream: bool = False


class Engine:
    def __init__(self, server, args):
        self.server = server
        self.args = args
        self.names = [name for name, _ in server.models(exclude_not_ready=True)]

    def card(self, name):
        return {"id": name, "created": int(time.time()), "owned_by": "Triton Inference Server"}

    async def generate(self, body):
        name, _, adapter = body.model.partition(self.args.lora_separator or "\0")
        if name not in self.names:
            raise HTTPException(400, f"Unknown model: {body.model}")
        if adapter:
            raise HTTPException(400, f"Unknown LoRA: {adapter}")
        prompt = body.prompt + "".join(message["content"] for message in body.messages)
        inputs = {
            "text_input": np.array([[prompt]], object),
            "max_tokens": np.array([[body.max_tokens or self.args.default_max_tokens]], np.int32),
            "stream": np.array([[body.stream]]),
        }
        answers = self._answers(self.server.model(name).async_infer(inputs=inputs))
        if body.stream:
            return StreamingResponse(f"data: {json.dumps(each)}\n\n" async for each in answers)
        (answer,) = [each async for each in answers]
        return answer

    async def _answers(self, responses):
        async for response in responses:
            if output := response.outputs.get("text_output"):
                text = output.memory.raw[4:].decode()
                choice = {"text": text, "message": {"content": text}, "finish_reason": "stop"}
                yield {"choices": [choice]}


class FastApiFrontend:
    def __init__(self, engine, host="localhost", port=8000, restricted_apis=None):
        self._address = {"host": host, "port": port}
        self.app = app = FastAPI()

        @app.post("/v1/chat/completions")
        @app.post("/v1/completions")
        async def generate(body: Body):
            return await engine.generate(body)

        @app.post("/v1/embeddings")
        def embed(body: Body):
            if body.model not in engine.names:
                raise HTTPException(400, f"Unknown model: {body.model}")
            raise HTTPException(500, "TRT-LLM backend and Python backend do not support embedding")

        @app.get("/v1/models")
        def list_models():
            return {"object": "list", "data": [engine.card(name) for name in engine.names]}

        @app.get("/v1/models/{name}")
        def get_model(name: str):
            if name not in engine.names:
                raise HTTPException(404, f"Unknown model: {name}")
            return engine.card(name)

        @app.post("/v1/models/{name}/load")
        async def load(name: str):
            if name in engine.names:
                raise HTTPException(400, f"Model '{name}' is already loaded")
            await asyncio.to_thread(engine.server.load, name)
            engine.names.append(name)
            return engine.card(name)

        @app.post("/v1/models/{name}/unload")
        async def unload(name: str):
            await asyncio.to_thread(engine.server.unload, name)
            engine.names.remove(name)
            return {"status": "success", "model": name}

        @app.get("/health/ready")
        def ready():
            if not engine.server.ready():
                raise HTTPException(400, "not ready")

        @app.get("/metrics")
        def metrics():
            return ""

        for groups, header, value in restricted_apis or []:
            self._guard(sum((GUARDED[group] for group in groups.split(",")), ()), header, value)

    def _guard(self, paths, header, value):
        @self.app.middleware("http")
        async def guard(request, call_next):
            if request.url.path.startswith(paths) and request.headers.get(header) != value:
                return JSONResponse({"error": {"code": "invalid_auth"}}, 401)
            return await call_next(request)

    def start(self):
        uvicorn.Server(uvicorn.Config(self.app, **self._address)).run()


def parse_args():
    parser = argparse.ArgumentParser()
    add = parser.add_argument
    add("--model-repository", required=True)
    for flag in ("--tokenizer", "--chat-template", "--lora-separator"):
        add(flag)
    add("--host", required=True)  # The real one's default is every interface.
    add("--openai-port", type=int, default=9000)
    add("--uvicorn-log-level", default="info")
    add("--default-max-tokens", type=int, default=16)
    add("--http-max-input-size", type=int, default=64 * 2**20)
    add("--openai-restricted-api", nargs=3, action="append")
    add("--model-control-mode", choices=("none", "explicit"), default="none")
    add("--load-model", action="append")
    return parser.parse_args()


def main():
    args = parse_args()
    server = tritonserver.Server(
        model_repository=args.model_repository,
        model_control_mode=tritonserver.ModelControlMode[args.model_control_mode.upper()],
        startup_models=args.load_model or [],
    ).start(wait_until_ready=True)
    engine = Engine(server, args)
    frontend = FastApiFrontend(engine, args.host, args.openai_port, args.openai_restricted_api)
    kserve_frontends = ["HTTP"]

    def shut_down(*_):
        kserve_frontends.remove("HTTP")  # Like the real ones, it cannot be stopped twice.
        server.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, shut_down)
    frontend.start()


if __name__ == "__main__":
    main()
