"""A frontend's channel through a real Triton, which must be able to end whatever befalls it."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests import assets
from tests.server import recordings
from tests.server.chatting import chat, ending, open_stream, post
from tests.server.conftest import add_model
from tests.server.recordings import COUNTING
from tests.servers import Server, free_ports, wait_until
from thinksplit.launch.install import triton_command


@contextmanager
def lone_triton(folder, log):
    """As an operator runs it, with nothing around it that would end it by force."""
    (port,), command = free_ports(1), triton_command(folder)
    flags = [f"--model-repository={folder / 'models'}", "--disable-auto-complete-config"]
    flags += ["--grpc-address=127.0.0.1", f"--grpc-port={port}"]
    flags += ["--allow-http=false", "--allow-metrics=false"]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [*command.arguments, *flags], env=command.environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            yield process, f"127.0.0.1:{port}"
        finally:
            process.terminate()


def test_streams_share_their_messages_and_stay_whole_as_requests_change(serve):
    def messages():
        return server.metric("nv_inference_request_success", model="postprocessing")

    with serve("--replay-rate", "200") as server, ThreadPoolExecutor(16) as pool:
        replies = pool.map(
            lambda _: chat(server, "[counting]", stream=True, max_tokens=800), range(16)
        )
        (text,) = {reply.content for reply in replies}
        assert len(text) > 700 and COUNTING.startswith(text)
        assert messages() < 2 * 800
    assert server.process.returncode == 0


def test_a_refusal_names_its_param_from_whichever_step(server):
    too_large = [{"type": "function", "function": {"name": "f", "parameters": {"const": 2**70}}}]
    no_schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "thing"}}}
    for fields, param in [
        ({"response_format": no_schema}, "response_format"),
        ({"temperature": 3}, "temperature"),
        ({"thinking_budget": 2**40}, "thinking_budget"),
        ({"tools": too_large}, "tools"),
        ({"min_tokens": 9, "max_tokens": 5}, "min_tokens"),
    ]:
        response = post(server, stream=True, **fields)
        assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_bad_request_spares_the_others_of_its_batch(server):
    call = {
        "id": "a",
        "type": "function",
        "function": {"name": "f", "arguments": r'{"a": "\ud800"}'},
    }
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    too_large = [{"type": "function", "function": {"name": "f", "parameters": {"const": 2**70}}}]
    requests = [{}, {"tools": too_large}, {"messages": history}, {"logit_bias": {2**70: 1}}] * 16
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(lambda fields: post(server, **fields), requests))
    assert [response.status_code for response in responses] == [200, 400, 200, 400] * 16
    assert "logit_bias" in responses[3].text


def test_triton_ends_cleanly_after_a_killed_frontend_and_with_an_open_channel(tmp_path):
    (template := tmp_path / "template.jinja").write_text(assets.template("qwen3"))
    model, lines = assets.small_qwen3_vocabulary(), recordings.qwen3("<think>\n")
    flags = ["--chat-template", template, "--replay-rate", "2"]
    add_model(tmp_path / "models", "hybrid", model, lines, *flags)
    with (
        lone_triton(tmp_path, log := tmp_path / "triton.log") as (triton, url),
        Server(tmp_path, "--triton-url", url, command="frontend") as killed,
        Server(tmp_path, "--triton-url", url, command="frontend") as living,
    ):
        with open_stream(killed, "[counting]") as response:
            received = response.iter_lines()
            next(line for line in received if "reasoning_content" in line)
            killed.process.kill()
        wait_until(lambda: "finish=aborted" in log.read_text())
        with open_stream(living, "[counting]", max_tokens=2) as response:
            assert ending(response) == "length"
        triton.terminate()  # The channel stays open for a second or two more.
        assert triton.wait(25) == 0, log.read_text()
