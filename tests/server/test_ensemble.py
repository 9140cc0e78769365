"""The ensemble over plain gRPC and HTTP, as Triton's own clients and frontend call it."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.server.chatting import chat
from tests.server.recordings import COUNTING, THOUGHT, TIDE_TIMES, TOOLS
from tests.servers import Server


def prompt(question):
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def text(responses, name="text_output"):
    return "".join(each.get(name, "") for each in responses)


def stock_inputs(question, stream, max_tokens=1000):
    """Exactly what Triton's stock OpenAI frontend sends."""
    return {
        "text_input": prompt(question),
        "stream": stream,
        "max_tokens": max_tokens,
        "stop_words": ["never said"],
        "temperature": 1.0,
        "top_p": 1.0,
        "frequency_penalty": 0.0,
        "presence_penalty": 0.0,
        "seed": np.uint64([[7]]),
        "exclude_input_in_output": True,
        "return_num_input_tokens": True,
        "return_num_output_tokens": True,
    }


@pytest.fixture
def grpc(server):
    with server.grpc() as stream:
        yield stream


def test_the_stock_frontend_gets_clean_content_and_right_counts(server, grpc, stream):
    responses = grpc.infer("hybrid_ensemble", **stock_inputs("Hi", stream))
    usage = chat(server, "Hi").completion.usage
    assert stream or len(responses) == 1
    assert text(responses) == "391"
    assert text(responses, "reasoning_output") == THOUGHT
    assert {each["num_input_tokens"] for each in responses} == {usage.prompt_tokens}
    assert sum(each["num_output_tokens"] for each in responses) == usage.completion_tokens
    reasoning_tokens = sum(each.get("num_reasoning_tokens", 0) for each in responses)
    assert reasoning_tokens == usage.completion_tokens_details.reasoning_tokens
    assert [each.get("finish_reason") for each in responses][-2:] in (["stop"], [None, "stop"])


def test_the_stock_frontends_guide_binds_after_the_reasoning(grpc):
    guide = {
        "guided_decoding_guide_type": "json_schema",
        "guided_decoding_guide": TIDE_TIMES["parameters"],
    }
    responses = grpc.infer("hybrid_ensemble", **stock_inputs("[json]", False), **guide)
    assert text(responses) == '{"port": "Oban"}'


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--reasoning-format", "inline"], "<think>\nstep 0\n</think>\n\n"),
        (["--unclosed-reasoning", "content"], "step 0"),
    ],
)
def test_defaults_that_show_the_stock_frontend_a_cut_reply(serve, tmp_path, flags, expected):
    with serve(*flags) as server, server.grpc() as grpc:
        for stream in (False, True):
            responses = grpc.infer("ensemble", **stock_inputs("[long thought]", stream, 5))
            assert text(responses) == expected


def test_our_frontend_stands_beside_others_on_one_triton(server, grpc, tmp_path):
    flags = ["--triton-url", server.grpc_url, "--metrics-url", f"127.0.0.1:{server.metrics_port}"]
    with Server(tmp_path, *flags, "--default-max-tokens", "50", command="frontend") as frontend:
        grpc.send("slow_ensemble", **stock_inputs("Hi", True))
        assert chat(frontend, model="slow").reasoning == THOUGHT
        assert text(grpc.drain()) == "391"
        assert chat(frontend, "[counting]").output_tokens == 50
        assert frontend.metric("thinksplit_requests_total") > 0
    assert frontend.process.returncode == 0


def test_calls_come_whole_or_as_deltas(grpc):
    inputs = {"text_input": prompt("[call]"), "split_config": {"tools": TOOLS}}
    (whole,) = grpc.infer("slow_ensemble", **inputs)
    (call,) = json.loads(whole["tool_calls"])
    assert call["function"] == {"name": "tide_times", "arguments": '{"port": "Oban"}'}
    assert whole["finish_reason"] == "tool_calls"

    responses = grpc.infer("slow_ensemble", stream=True, **inputs)
    deltas = [delta for each in responses for delta in json.loads(each.get("tool_calls", "[]"))]
    assert len(deltas) > 2 and deltas[0]["function"] == {"name": "tide_times", "arguments": ""}
    assert "".join(delta["function"]["arguments"] for delta in deltas) == '{"port": "Oban"}'


def test_http_generate(server):
    url = f"http://127.0.0.1:{server.http_port}/v2/models/hybrid_ensemble/generate"
    request = {"text_input": prompt("Hi"), "max_tokens": 99, "bad_words": "", "stop_words": ""}
    answer = httpx.post(url, json=request, trust_env=False).json()
    assert (answer["reasoning_output"], answer["text_output"]) == (THOUGHT, "391")


def test_the_prompt_can_be_echoed(grpc):
    responses = grpc.infer(
        "hybrid_ensemble", text_input=prompt("Hi"), exclude_input_in_output=False
    )
    assert text(responses) == prompt("Hi") + "391"


@pytest.mark.parametrize("request_id", ["", "same"])
def test_streams_with_equal_or_empty_ids_never_mix(server, request_id):
    def ask(number):
        config = {"reasoning_format": "hidden" if number % 2 else "separate"}
        inputs = {"split_config": config, "stop_words": [f" {number + 1} "], "stream": True}
        with server.grpc() as grpc:
            return grpc.infer(
                "slow_ensemble", request_id, text_input=prompt("[counting]"), **inputs
            )

    with ThreadPoolExecutor(64) as pool:
        for number, responses in enumerate(pool.map(ask, range(64))):
            assert text(responses) == COUNTING.partition(f" {number + 1} ")[0]
            assert text(responses, "reasoning_output") == ("" if number % 2 else "Count.")


@pytest.mark.parametrize(
    ("inputs", "named"),
    [
        ({"beam_width": 4}, "beam_width"),
        ({"num_return_sequences": 2}, "num_return_sequences"),
        ({"bad_words": ["no"]}, "bad_words"),
        ({"end_id": 2}, "end_id"),
        ({"lora_task_id": np.uint64([[1]])}, "lora_task_id"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": float("nan")}, "temperature"),
        ({"split_config": "{"}, "split_config"),
        ({"split_config": {"reasoning_fromat": "raw"}}, "reasoning_fromat"),
        ({"sampling_config": {"typical_p": 0.5}}, "typical_p"),
        ({"guided_decoding_guide_type": "structural_tag"}, "guide"),
        ({"literal_spans": np.int32([[[5, 2]]])}, "span"),
        ({"text_input": np.array([[b"\xff"]], object)}, "text_input"),
        ({"text_input": ""}, "text_input"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(grpc, inputs, named):
    with pytest.raises(InferenceServerException, match=rf"\[invalid_request\] .*{named}"):
        grpc.infer("hybrid_ensemble", **{"text_input": prompt("Hi")} | inputs)


def test_a_stop_ends_its_request_with_an_error(server, grpc):
    grpc.send("slow_ensemble", text_input=prompt("[counting]"), stream=True, cancel_key="k1")
    grpc.receive()
    with server.grpc() as other:
        other.infer("slow_tensorrt_llm", stop=True, cancel_key="k1")
    with pytest.raises(InferenceServerException, match="stopped by its cancel_key"):
        grpc.drain()


def test_a_stop_that_overtakes_its_request_still_stops_it(grpc):
    grpc.infer("slow_tensorrt_llm", stop=True, cancel_key="k2")
    with pytest.raises(InferenceServerException, match="stopped by its cancel_key"):
        grpc.infer("slow_ensemble", text_input=prompt("[counting]"), cancel_key="k2")
