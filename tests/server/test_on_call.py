"""What an operator has to go on: request ids, the log, HTTP counts and `--record`."""

import json
import re
import socket
import stat

import httpx
import pytest

from tests import assets
from tests.server.chatting import body, chat, post, sse_data
from tests.server.recordings import TOOLS
from tests.servers import run_command, wait_until
from thinksplit.cli import main

CHAT = "/v1/chat/completions"
RESPONSES = "thinksplit_http_responses_total"


def post_as(server, request_id, *prompt, **fields):
    return server.http.post(
        CHAT, json=body(*prompt, **fields), headers={"X-Request-Id": request_id}
    )


def test_a_log_line_has_the_date_the_model_and_both_ids(server, stream):
    request_id = f"ticket-{stream}"
    response = post_as(server, request_id, "[call]", model="opened", tools=TOOLS, stream=stream)
    assert response.headers.get_list("x-request-id") == [request_id]
    first = sse_data(response.iter_lines())[0] if stream else response.json()
    logged = server.logged_request(request_id)
    assert (logged["response_id"], logged["model"]) == (first["id"], '"opened"')
    assert (logged["tools"], logged["calls"]) == ("1", "1")
    assert re.search(
        rf'^\d{{4}}-\d\d-\d\dT[\d:+-]+ INFO request id="{request_id}"', server.log, re.M
    )


def test_a_callers_id_stays_text(server):
    request_id = 'é" finish=x %s \x9b2J ' + "a" * 300
    kept = request_id.encode()[:256]
    assert dict(post_as(server, request_id.encode()).headers.raw)[b"x-request-id"] == kept
    wait_until(lambda: f"request id={json.dumps(kept.decode())} " in server.log)


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [("POST", CHAT, 400), ("GET", CHAT, 405), ("GET", "/v1/none", 404), ("GET", "/health", 200)],
)
def test_every_response_has_an_id(server, method, path, status):
    response = server.http.request(method, path, headers={"X-Request-Id": "mine"})
    assert (response.status_code, response.headers["x-request-id"]) == (status, "mine")
    assert server.http.request(method, path).headers["x-request-id"].startswith("req-")


def test_a_refusal_is_logged_with_its_field_and_message(server):
    request_id = post(server, temperature=9).headers["x-request-id"]
    expected = f'refused id="{request_id}" model="hybrid" path="{CHAT}" status=400 '
    assert f'{expected}field="temperature" message="temperature: Expected' in server.log
    post_as(server, "odd", model="none\n2026 INFO forged")
    assert 'code="model_not_found" message="Unknown model: none\\n2026 INFO forged.' in server.log


def test_health_checks_and_scrapes_are_no_traffic(server):
    def counts():
        return server.metric(RESPONSES), server.metric(RESPONSES, route=CHAT, status="404")

    total, missing = counts()
    for path in ("/health", "/health/live", "/health/ready", "/", "/page/chat.js"):
        assert server.status(path) == 200
    assert counts() == (total, missing)
    post(server, model="none")
    assert counts() == (total + 1, missing + 1)


def test_a_body_that_breaks_off_is_counted_with_the_status_that_it_got(server):
    before = server.metric(RESPONSES, status="400")
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n".encode())
        assert re.match(rb"HTTP/1.1 400 .*\r\nx-request-id: req-", client.recv(1000))
    wait_until(lambda: server.metric(RESPONSES, status="400") == before + 1)


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_an_api_that_has_no_place_for_an_explanation_says_so(server, api):
    asked = body(input="Hi", max_tokens=9, return_explanation=True)
    assert "use chat completions" in server.http.post(f"/v1/{api}", json=asked).text


def test_the_time_between_tokens_is_counted_under_the_served_name(server, stream):
    def counts():
        name, labels = "thinksplit_time_between_tokens_seconds", {"served_name": "slow"}
        return server.metric(f"{name}_count", **labels), server.metric(f"{name}_sum", **labels)

    count, seconds = counts()
    chat(server, model="slow", stream=stream)
    wait_until(lambda: counts()[0] > count)
    assert counts()[1] > seconds
    assert 'served_name=""' not in server.http.get("/metrics").text


REQUESTS = {
    "repair": {"prompt": "[repair]", "tools": TOOLS},
    "no tools": {"prompt": "[call]"},
    "stop": {"prompt": "[counting]", "stop": " 7", "include_stop_str_in_output": True},
    "budget": {
        "prompt": "[long thought]",
        "thinking_token_budget": 5,
        "reasoning_format": "inline",
    },
    "thinking off": {"prompt": "Hi", "enable_thinking": False},
    "cut": {"prompt": "Hi", "max_tokens": 4, "n": 2},
    "failure": {"prompt": "[late failure]"},
}


def reply_to(server, request_id, prompt, **fields):
    """Without the ids of calls, which are random."""
    reply = post_as(server, request_id, prompt, **fields).json()
    return re.sub(r"call_\w+", "", json.dumps(reply.get("choices") or reply["error"]))


def test_a_recorded_request_is_explained_and_reproduced_by_its_id(serve, tmp_path):
    file = tmp_path / "enregistré.jsonl"
    with serve("--record", file, "--workers", "2", "--no-page") as server:
        replies = {name: reply_to(server, name, **each) for name, each in REQUESTS.items()}
        response_id = post_as(server, "named twice", "[json]").json()["id"]
        assert server.status("/") == server.status("/page/chat.js") == 404

        wait_until(lambda: len(server.listening_workers()) == 2)
        for _ in range(20):  # Each has a connection of its own, and so goes to either worker.
            httpx.post(server.url + CHAT, trust_env=False)
        assert server.metric(RESPONSES, status="400") == 20
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert len(set(replies.values())) == len(REQUESTS)

    model = assets.small_qwen3_vocabulary()
    flags = ["--chat-template", tmp_path / "template.jinja", "--replay", file]
    shown = run_command("explain", model, *flags, "--request-id", "repair").stdout
    assert re.search(r'tools +\["tide_times"\]', shown) and re.search("repaired +quote", shown)

    assert main(["init", str(model), str(tmp_path / "models"), *map(str, flags)]) == 0
    assert stat.S_IMODE((tmp_path / "models/tensorrt_llm/replay.jsonl").stat().st_mode) == 0o600

    with serve(lines=map(json.loads, file.read_text().splitlines())) as server:
        for name, each in REQUESTS.items():
            assert reply_to(server, name, "Anything", n=each.get("n")) == replies[name], name
            assert reply_to(server, "no such id", **each) == replies[name], name
        assert "Oban" in reply_to(server, response_id, "Anything")
        as_text = {"json": {"prompt": "Anything"}, "headers": {"X-Request-Id": "repair"}}
        assert "pier" in server.http.post("/v1/completions", **as_text).json()["choices"][0]["text"]
        assert "X-Request-Id" in reply_to(server, "no such id", "Anything")
