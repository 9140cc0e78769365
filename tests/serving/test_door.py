"""The frontend's whole application before the real scheduler, on a virtual clock."""

import asyncio
import json
from asyncio import create_task, gather, sleep
from codecs import BOM_UTF8
from types import SimpleNamespace

import pytest

from tests.serving.rig import description
from tests.serving.virtual_clock import on_virtual_clock
from tests.serving.wire import Wire
from thinksplit.frontend import door
from thinksplit.frontend.app import Frontend
from thinksplit.frontend.settings import FrontendSettings


class DescribedWire(Wire):
    def __init__(self, **limits):
        super().__init__()
        self._description = description("ensemble", **limits)

    async def ready_ensembles(self):
        return ["ensemble"]

    async def describe(self, ensemble):
        return self._description


async def open_frontend(max_body_bytes=2**20, **limits):
    settings = FrontendSettings(max_body_bytes=max_body_bytes)
    frontend = Frontend(settings, DescribedWire(**limits))
    await frontend.models.refresh()
    return frontend


async def call(frontend, *parts, path="/v1/completions", headers=(), pause=0, stays=3000):
    """Sends the body in these parts, each after a pause."""
    unsent, sent = list(parts or [b""]), []
    loop = asyncio.get_running_loop()
    started_at = loop.time()

    async def receive():
        if not unsent:
            await sleep(stays)
            return {"type": "http.disconnect"}
        await sleep(pause)
        return {"type": "http.request", "body": unsent.pop(0), "more_body": bool(unsent)}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST" if parts else "GET", "path": path}
    await frontend.app()(scope | {"headers": list(headers), "query_string": b""}, receive, send)
    answer = json.loads(b"".join(each.get("body", b"") for each in sent))
    return SimpleNamespace(
        status=sent[0]["status"],
        headers=dict(sent[0]["headers"]),
        error=answer.get("error"),
        seconds=loop.time() - started_at,
    )


def body(tokens=50, prompt="go", **fields):
    return json.dumps({"prompt": prompt, "max_tokens": tokens} | fields).encode()


def assert_refused_at_once(response, reason):
    assert (response.status, response.headers[b"retry-after"]) == (503, b"1")
    assert reason in response.error["message"] and response.seconds == 0


def assert_holds_nothing(frontend):
    held = frontend.door
    assert not (held.requests or held.choices.total() or held.waiting_bytes.total())


@on_virtual_clock
async def test_a_burst_of_many_choices_never_reaches_triton_and_harms_nobody(caplog):
    frontend = await open_frontend(max_live_requests=300)
    live = create_task(call(frontend, body(200)))
    await sleep(1)
    burst = gather(*(call(frontend, body(n=128)) for _ in range(100)))
    await sleep(0.5)
    assert (await call(frontend, path="/health/ready")).status == 200
    assert (await call(frontend, body(5))).status == 200
    responses = await burst
    assert [each.status for each in (await live, *responses[:2])] == [200] * 3
    for response in responses[2:]:
        assert_refused_at_once(response, "300 live requests")
    assert sum(map(len, frontend.triton.batches)) == 4
    assert len(caplog.messages) == 1
    assert_holds_nothing(frontend)


@on_virtual_clock
async def test_a_full_server_reads_no_body_and_a_client_that_leaves_makes_room():
    frontend = await open_frontend(max_live_requests=4)
    leaving = create_task(call(frontend, body(5000, ["a", "b"], n=2), stays=10))
    await sleep(1)
    assert frontend.objection_to(b"/v1/responses")
    assert not frontend.objection_to(b"/v1/models/a/load")
    assert_refused_at_once(await call(frontend, body(), pause=5), "4 live requests")
    await leaving
    assert (await call(frontend, body(n=4))).status == 200


@on_virtual_clock
async def test_heads_that_are_read_in_one_turn_do_not_share_a_free_place():
    frontend = await open_frontend(max_live_requests=4)
    for _ in range(2):
        are_refused = [bool(frontend.objection_to(b"/v1/responses")) for _ in range(6)]
        assert are_refused == [False] * 4 + [True] * 2
        await sleep(0)


@on_virtual_clock
async def test_a_refusal_reaches_a_client_whose_connection_will_close():
    frontend = await open_frontend(max_live_requests=1)
    live = create_task(call(frontend, body(5000)))
    await sleep(1)
    closing = await call(frontend, b"{", b"}", pause=2, headers=[(b"connection", b"close")])
    assert (closing.status, closing.seconds) == (503, pytest.approx(4))
    expecting = await call(frontend, b"{}", pause=2, headers=[(b"expect", b"100-continue")])
    assert_refused_at_once(expecting, "1 live requests")
    assert expecting.headers[b"connection"] == b"close" and (await live).status == 200


@pytest.mark.parametrize("fields", [{"n": 5}, {"n": 3, "prompt": ["a", "b"]}])
@on_virtual_clock
async def test_more_choices_than_could_ever_run_are_not_worth_a_retry(fields):
    frontend = await open_frontend(max_live_requests=4)
    response = await call(frontend, body(**fields))
    assert (response.status, response.error["param"]) == (400, "n")
    assert_holds_nothing(frontend)


@on_virtual_clock
async def test_long_prompts_count_only_while_they_wait_and_short_ones_pass():
    frontend = await open_frontend(max_waiting_bytes=25_000)
    frontend.triton.submit_seconds, long = 10, body(2000, "go " * 4000)
    waiting = gather(call(frontend, long), call(frontend, long))
    await sleep(1)
    assert_refused_at_once(await call(frontend, long), "25000 bytes of prompts")
    short = create_task(call(frontend, body()))
    await sleep(10)
    over_the_limit_alone = await call(frontend, body(5, "go " * 10_000))
    assert {each.status for each in (*await waiting, await short, over_the_limit_alone)} == {200}
    assert_holds_nothing(frontend)


@on_virtual_clock
async def test_uploads_share_a_limit_that_small_bodies_pass(monkeypatch):
    monkeypatch.setattr(door, "MAX_UPLOADING_BYTES", 50_000)
    frontend = await open_frontend(max_body_bytes=30_000)
    padding = b" " * 20_000
    stalled = gather(*(call(frontend, padding, body(), pause=5) for _ in range(2)))
    await sleep(6)
    assert_refused_at_once(await call(frontend, padding, body()), "50000 bytes being uploaded")
    assert (await call(frontend, body())).status == 200
    assert [each.status for each in await stalled] == [200, 200]
    assert (await call(frontend, padding, body())).status == 200


@on_virtual_clock
async def test_open_files_limit_the_requests_but_not_health():
    frontend = await open_frontend()
    frontend.door.max_requests = 1
    live = create_task(call(frontend, body()))
    await sleep(0.1)
    assert_refused_at_once(await call(frontend, body()), "open files")
    assert (await call(frontend, path="/health/ready")).status == (await live).status == 200


@pytest.mark.parametrize(
    ("sent", "headers", "status", "said"),
    [
        (BOM_UTF8 + body(), [], 200, None),
        (body().decode().encode("utf-16"), [], 400, "UTF-16"),
        (b"\x1f\x8b", [(b"content-encoding", b"gzip")], 415, "gzip"),
        (body(n="many"), [], 400, "n: "),
        (body(n=10**30), [], 400, "n: "),
        (body(model=5), [], 400, "model: "),
        (body(temperature=9), [], 400, "temperature"),
        (body(prompt="refuse"), [], 400, "the engine refuses"),
        (body(prompt="fail"), [], 500, "the engine fails"),
    ],
)
@on_virtual_clock
async def test_each_ending_is_named_and_gives_its_room_back(sent, headers, status, said):
    frontend = await open_frontend()
    response = await call(frontend, sent, headers=headers)
    assert response.status == status
    assert said in response.error["message"] if said else response.error is None
    assert_holds_nothing(frontend)
