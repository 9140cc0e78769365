"""Keys, restricted routes, the model list, loading and unloading, and several workers."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from tritonclient.utils import InferenceServerException

from tests import assets
from tests.server.chatting import chat, open_stream, post, sse_data
from tests.server.conftest import add_model
from tests.server.recordings import THOUGHT
from tests.servers import Server, wait_until
from thinksplit.processes import is_alive


def test_the_models_are_listed_with_their_context_length(server):
    assert [model.id for model in server.openai.models.list()] == ["hybrid", "opened", "slow"]
    assert server.openai.models.retrieve("slow").context_length == 262_144
    assert chat(server, model="opened_ensemble").content == "391"
    with pytest.raises(openai.NotFoundError, match="hybrid, opened, slow"):
        chat(server, model="ensemble")
    assert server.status("/health") == server.status("/health/live") == 200


def test_what_does_not_apply_is_named(server):
    assert "embeddings" in server.http.post("/v1/embeddings", json={}).json()["error"]["message"]
    for action in ("hybrid/unload", "hybrid/load", "other/load"):
        response = server.http.post(f"/v1/models/{action}")
        assert response.status_code == 400
        assert "--model-control-mode explicit" in response.json()["error"]["message"]
    assert server.http.get("/v1/nothing").json()["error"]["message"].endswith("/v1/nothing")


def test_only_listed_web_pages_may_call(server):
    def preflight(origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        return server.http.options("/v1/chat/completions", headers=headers).status_code

    assert (preflight("http://localhost"), preflight("http://pages.example")) == (200, 400)


def test_a_key_guards_the_frontend_and_the_triton_beside_it(serve):
    restricted = ["--openai-restricted-api", "model-repository,metrics", "admin-key", "s3cret"]
    with serve("--api-key", "one", "--api-key", "two", *restricted) as server:
        with pytest.raises(openai.AuthenticationError):
            chat(server)
        assert server.status("/health/ready") == 200
        server.openai.api_key = "two"
        assert chat(server, model="ensemble", stop="9").content == "3"

        bearer, admin = {"Authorization": "Bearer one"}, {"admin-key": "s3cret"}
        for path, headers, status in [
            ("/v1/models", bearer, 401),
            ("/v1/models", admin, 401),
            ("/v1/models", bearer | admin, 200),
            ("/metrics", {}, 401),
            ("/metrics", admin, 200),
        ]:
            assert server.http.get(path, headers=headers).status_code == status, (path, headers)

        with server.grpc() as grpc, pytest.raises(InferenceServerException, match="restricted"):
            grpc.infer("ensemble", text_input="Hi")
        for route in ("generate", "generate_stream", "infer"):
            url = f"http://127.0.0.1:{server.http_port}/v2/models/ensemble/{route}"
            assert httpx.post(url, json={"text_input": "Hi"}, trust_env=False).status_code == 403


def test_models_load_and_unload_without_cutting_a_stream(serve):
    with serve("--model-control-mode", "explicit", "--replay-rate", "50") as server:
        with open_stream(server, "[counting]", max_tokens=150) as response:
            assert server.http.post("/v1/models/hybrid/unload").json()["status"] == "success"
            assert sse_data(response.iter_lines())[-1]["choices"][0]["finish_reason"] == "length"
        assert server.http.get("/v1/models").json()["data"] == []
        assert post(server).status_code == 404
        assert server.http.post("/v1/models/missing/load").status_code == 400
        assert server.http.post("/v1/models/hybrid/load").json()["id"] == "hybrid"
        assert server.http.post("/v1/models/hybrid/load").status_code == 400
        assert "is a step" in server.http.post("/v1/models/tensorrt_llm/load").text
        assert chat(server).reasoning == THOUGHT


def test_a_step_that_is_loaded_anew_in_place_keeps_its_metrics(tmp_path):
    repository, model = tmp_path / "models", assets.family_folder("qwen3")
    add_model(repository, "hybrid", model, [{"text": "391"}])
    flags = ["--model-control-mode", "explicit", "--load-model", "hybrid_ensemble"]
    with Server(tmp_path, "--model-repository", repository, *flags) as server:
        chat(server)
        wait_until(lambda: server.metric("thinksplit_requests_total") == 1)
        before = server.descendants()
        (repository / "hybrid_postprocessing/1/model.py").touch()
        with server.grpc() as grpc:
            grpc.client.load_model("hybrid_postprocessing")
        wait_until(lambda: not all(map(is_alive, before)))
        wait_until(lambda: post(server).status_code == 200)
        wait_until(lambda: server.metric("thinksplit_requests_total") == 2)
    assert server.process.returncode == 0, server.log


def test_the_limit_of_live_requests_counts_all_workers_and_grpc_callers(serve):
    flags = ["--workers", "2", "--max-live-requests", "3", "--replay-rate", "50"]
    with serve(*flags) as server, server.grpc() as grpc:
        wait_until(lambda: len(server.listening_workers()) == 2)
        grpc.send("ensemble", text_input="[counting]", stream=True, cancel_key="mine")
        grpc.receive()
        with open_stream(server, "[counting]") as one, open_stream(server, "[counting]") as two:
            assert one.status_code == two.status_code == 200
            with ThreadPoolExecutor(8) as pool:
                refusals = list(pool.map(lambda _: post(server, stream=True), range(8)))
            assert {(r.status_code, r.headers["retry-after"]) for r in refusals} == {(503, "1")}
            assert server.status("/health/ready") == 200

            with server.grpc() as other:
                other.infer("tensorrt_llm", stop=True, cancel_key="mine")
            with pytest.raises(InferenceServerException, match="stopped"):
                grpc.drain()
            assert chat(server).content == "391"
        processes = server.descendants()
    assert server.process.returncode == 0
    wait_until(lambda: not any(map(is_alive, processes)), seconds=5)
