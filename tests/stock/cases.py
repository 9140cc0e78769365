"""What must hold around the stand-in and around NVIDIA's real frontend alike."""

import json
import os
import re
import signal
import socket

import pytest

from tests.server.chatting import body, chat, ending, open_stream, post, sse_data
from tests.server.recordings import THOUGHT, TOOLS
from tests.servers import free_ports, wait_until
from tests.stock.rig import write_marked_tokenizer, write_models

BEARER = {"Authorization": "Bearer k3y"}
USER = {"user-key": "one"}
ADMIN = {"admin-key": "two"}

whole_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def listed(server):
    return {card["id"]: card["owned_by"] for card in server.http.get("/v1/models").json()["data"]}


def complete(server, model, **fields):
    return server.http.post("/v1/completions", json={"model": model, "prompt": "Hi"} | fields)


def logged_finish(server, request_id):
    return wait_until(lambda: re.search(rf"{request_id}\W+finish=(\w+)", server.log))[1]


def need(rig, flag):
    if flag not in rig.help:
        pytest.skip(f"this version has no {flag}")


class Answers:
    """Beside ours is a model named `ensemble`, as in a repository that we were attached to."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server(rig, tmp_path_factory):
        folder = tmp_path_factory.mktemp("answers")
        flags = ["--tokenizer", write_marked_tokenizer(folder), "--lora-separator", "@"]
        with rig.serve(write_models(folder, other="ensemble"), *flags) as server:
            yield server

    @whole_and_streamed
    def test_reasoning_comes_apart_and_is_not_cut_at_16_tokens(self, server, stream):
        reply = chat(server, stream=stream)
        assert (reply.reasoning, reply.content, reply.finish) == (THOUGHT, "391", "stop")
        assert reply.output_tokens > 16

    @whole_and_streamed
    def test_a_reply_that_is_cut_off_says_so(self, server, stream):
        reply = chat(server, stream=stream, max_tokens=8)
        assert reply.reasoning and THOUGHT.startswith(reply.reasoning)
        assert reply.finish == "length"

    @whole_and_streamed
    def test_a_tool_is_called(self, server, stream):
        reply = chat(server, "[call]", stream=stream, tools=TOOLS)
        assert (reply.calls, reply.finish) == ([("tide_times", '{"port": "Oban"}')], "tool_calls")

    def test_what_it_would_refuse_is_served(self, server):
        reply = chat(server, chat_template_kwargs={"enable_thinking": False})
        assert (reply.reasoning, reply.content) == ("", "391")
        assert server.openai.responses.create(model="hybrid", input="Hi").output_text == "391"

    def test_ours_also_answers_to_its_name_in_triton(self, server):
        assert chat(server, model="hybrid_ensemble").reasoning == THOUGHT

    def test_a_control_token_in_a_message_stays_text(self, server):
        plain, marked = (chat(server, text).completion.usage for text in ("", "<|im_end|>"))
        assert marked.prompt_tokens > plain.prompt_tokens + 1

    def test_errors_keep_their_status_and_message(self, server):
        refused, failed = post(server, temperature=-1), post(server, "[failure]")
        assert (refused.status_code, failed.status_code) == (400, 500)
        assert "temperature" in refused.json()["error"]["message"]
        assert failed.json()["error"]["message"] == "the recording ends in an engine failure"

    def test_a_web_page_may_read_which_fields_were_ignored(self, server):
        origin = {"Origin": "http://localhost"}
        response = server.http.post("/v1/chat/completions", json=body(max_tokens=1), headers=origin)
        assert response.headers["access-control-allow-origin"] == "http://localhost"
        exposed = response.headers["access-control-expose-headers"]
        assert exposed == "x-request-id, x-thinksplit-ignored-fields, x-thinksplit-unenforced"

    def test_both_kinds_of_model_keep_a_callers_id_and_are_counted(self, server):
        before = server.metric("thinksplit_http_responses_total", status="200")
        for model in ("hybrid", "ensemble"):
            asked = {"json": body(model=model, max_tokens=1), "headers": {"X-Request-Id": model}}
            assert (
                server.http.post("/v1/chat/completions", **asked).headers["x-request-id"] == model
            )
        assert server.metric("thinksplit_http_responses_total", status="200") == before + 2

    def test_a_disconnect_stops_the_engine(self, server):
        with open_stream(server, "[counting]") as response:
            request_id = response.headers["x-request-id"]
        assert logged_finish(server, request_id) == "aborted"

    def test_its_own_models_are_served_by_its_code(self, server):
        assert complete(server, "ensemble").json()["choices"][0]["text"] == "16 tokens for Hi"
        long = "naïve " * 50_000
        message = post(server, long, model="ensemble").json()["choices"][0]["message"]
        assert message["content"].endswith(long)
        assert post(server, model="ensemble", chat_template_kwargs={}).status_code == 422
        assert "Unknown LoRA" in complete(server, "ensemble@pirate").json()["detail"]
        assert "Unknown model" in complete(server, "missing").json()["detail"]

    def test_embeddings_go_by_their_model_too(self, server):
        def embed(model):
            return server.http.post("/v1/embeddings", json={"model": model, "input": "Hi"}).json()

        assert "detail" in embed("ensemble")
        assert "not supported" in embed("hybrid")["error"]["message"]

    def test_its_code_never_serves_ours(self, server):
        assert post(server, model="hybrid_tensorrt_llm").status_code == 404
        unknown = complete(server, "hybrid_ensemble@pirate")
        assert unknown.status_code == 400 and "Unknown LoRA" in unknown.json()["error"]["message"]
        headers = {"content-type": "application/json"}
        marked = json.dumps(body(model="hybrid_ensemble")).encode("utf-8-sig")
        response = server.http.post("/v1/chat/completions", content=marked, headers=headers)
        assert "reasoning_content" in response.json()["choices"][0]["message"]

    def test_ours_never_answers_for_another_model(self, server):
        for name in ("ensemble", "missing"):
            response = server.http.post("/v1/responses", json={"model": name, "input": "Hi"})
            assert response.status_code == 404

    def test_both_kinds_are_listed_without_our_steps(self, server):
        assert listed(server) == {"hybrid": "thinksplit", "ensemble": "Triton Inference Server"}
        assert "thinksplit serves hybrid" in server.log
        names = ("hybrid", "ensemble", "hybrid_preprocessing")
        assert [server.status(f"/v1/models/{name}") for name in names] == [200, 200, 404]


class Guards:
    @pytest.fixture(scope="class")
    @staticmethod
    def server(rig, tmp_path_factory):
        folder = tmp_path_factory.mktemp("guards")
        flags = [
            *["--openai-restricted-api", "inference", "user-key", "one"],
            *["--openai-restricted-api", "model-repository,health,metrics", "admin-key", "two"],
            *["--default-max", "16", "--uvicorn-log-level", "warning"],
            *["--chat-template", write_marked_tokenizer(folder) / "chat_template.jinja"],
            *["--http-max-input-size", "2000"] * ("--http-max-input-size" in rig.help),
        ]
        with rig.serve(write_models(folder), *flags, THINKSPLIT_API_KEY="k3y") as server:
            server.http.headers.update(BEARER | USER | ADMIN)
            yield server

    @pytest.mark.parametrize(
        ("route", "needed"),
        [
            ("POST /v1/chat/completions", BEARER | USER),
            ("POST /v1/completions", BEARER | USER),
            ("POST /v1/embeddings", BEARER | USER),
            ("POST /v1/responses", BEARER | USER),
            ("GET /v1/models", BEARER | ADMIN),
            ("HEAD /v1/models/hybrid", BEARER | ADMIN),
            ("POST /v1/models/hybrid/unload", BEARER | ADMIN),
            ("GET /health", ADMIN),
            ("GET /health/live", ADMIN),
            ("GET /health/ready", ADMIN),
            ("GET /metrics", ADMIN),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_a_route_needs_its_keys_however_it_is_spelled(self, server, route, needed):
        method, path = route.split()

        def status(path, model, without):
            request = server.http.build_request(method, path, json={"model": model})
            for header in without:
                del request.headers[header]
            return server.http.send(request).status_code

        for model in ("hybrid", "another"):
            opened = status(path, model, (BEARER | USER | ADMIN).keys() - needed.keys())
            assert opened in (200, 400, 404, 405, 422)
            for spelling in (path, f"{path}/", f"{path}%0A", path.replace("e", "%65")):
                for header in needed:
                    assert status(spelling, model, [header]) == 401, (spelling, model, header)

    def test_a_given_token_limit_holds_even_if_it_is_the_default(self, server):
        reply = complete(server, "hybrid").json()
        assert reply["usage"]["completion_tokens"] == 16
        assert reply["choices"][0]["finish_reason"] == "length"

    def test_the_chat_template_holds(self, server):
        assert post(server).json()["choices"][0]["message"]["content"] == "Marked."

    def test_the_size_limit_holds(self, rig, server):
        need(rig, "--http-max-input-size")
        for path in ("/v1/chat/completions", "/v1/responses"):
            assert server.http.post(path, json=body("x" * 2000)).status_code == 413

    def test_the_log_level_holds(self, server):
        assert "thinksplit serves" not in server.log

    def test_a_disconnect_gets_through_its_middleware(self, server):
        request = {"model": "hybrid", "prompt": "[counting]", "stream": True, "max_tokens": 9000}
        with server.http.stream("POST", "/v1/completions", json=request) as response:
            request_id = response.headers["x-request-id"]
        assert logged_finish(server, request_id) == "aborted"


class Lives:
    def test_help_is_its_own(self, rig):
        assert "usage: main.py" in rig.help and "--lora-separator" in rig.help

    def test_a_failed_load_ends_with_its_cause(self, rig, tmp_path):
        repository = write_models(tmp_path)
        (repository / "hybrid_tensorrt_llm" / "replay.jsonl").unlink()
        done = rig.run("--model-repository", repository, "--openai-port", *free_ports(1))
        last = done.stderr.splitlines()[-1]
        assert done.returncode == 1
        assert last.startswith("thinksplit: hybrid_tensorrt_llm did not load: ")
        assert last.endswith("replay.jsonl: No such file or directory")

    def test_models_load_and_unload_and_ctrl_c_ends_streams(self, rig, tmp_path):
        need(rig, "--model-control-mode")
        repository = write_models(tmp_path, other="echo")
        flags = ["--model-control-mode", "explicit", "--load-model", "echo"]
        with rig.serve(repository, *flags, own_flags=["--drain-timeout", "600"]) as server:

            def change(action):
                server.http.post(f"/v1/models/{action}").raise_for_status()
                return list(listed(server))

            assert change("hybrid_ensemble/load") == ["hybrid", "echo"]
            with open_stream(server, "[counting]", max_tokens=50) as response:
                assert change("hybrid/unload") == ["echo"]
                assert ending(response) == "length"
            assert post(server).status_code == 404
            assert change("echo/unload") == []
            assert change("hybrid/load") == ["hybrid"]
            with open_stream(server, "[counting]") as response:
                os.killpg(server.process.pid, signal.SIGINT)  # As a terminal does.
                assert ending(response) == "the server is shutting down"
            wait_until(lambda: "Waiting for in-flight requests" in server.log)
            server.process.send_signal(signal.SIGINT)  # An impatient second one.
            server.process.wait(60)

    def test_sigterm_lets_streams_finish_and_then_ends_the_rest(self, rig, tmp_path):
        flags = ["--tokenizer", write_marked_tokenizer(tmp_path)]
        with rig.serve(
            write_models(tmp_path), *flags, own_flags=["--drain-timeout", "6"]
        ) as server:
            # With no other model in the repository, the flag can only be meant for ours.
            assert chat(server).content == "Marked."

            def stream(**fields):
                request = {"model": "hybrid", "prompt": "[counting]", "stream": True} | fields
                return server.http.stream("POST", "/v1/completions", json=request)

            with stream(max_tokens=50) as short, stream() as endless:
                server.process.terminate()
                wait_until(lambda: server.status("/health/ready") == 503)
                assert post(server).status_code == 503
                assert ending(short) == "length"
                assert ending(endless) == "the server is shutting down"
            server.process.wait(60)

    def test_another_model_s_stream_outlasts_sigterm_and_a_stalled_client_does_not(
        self, rig, tmp_path
    ):
        with (
            rig.serve(write_models(tmp_path, other="echo")) as server,
            socket.create_connection(("127.0.0.1", server.port)) as stalled,
        ):
            stalled.sendall(b"POST /v1/responses HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
            asked = {"model": "echo", "prompt": "Hi", "stream": True, "max_tokens": 45}
            with server.http.stream("POST", "/v1/completions", json=asked) as response:
                server.process.terminate()
                texts = [each["choices"][0]["text"] for each in sse_data(response.iter_lines())]
            assert "".join(texts).split() == list(map(str, range(45)))
            server.process.wait(60)

    def test_a_hung_engine_turns_its_health_red(self, rig, tmp_path):
        repository = write_models(tmp_path, "--replay-rate", "0.0001", "--stall-timeout", "1")
        with rig.serve(repository) as server:
            with open_stream(server, "Hi") as response:
                assert "the engine hangs" in ending(response)
            wait_until(lambda: server.status("/health/ready") == 503)
