"""Our HTTP protocol on top of the real uvicorn's, on a virtual clock."""

import asyncio
import json
import re
from asyncio import sleep

import pytest
import uvicorn
from uvicorn.server import ServerState

from tests.serving.virtual_clock import on_virtual_clock
from thinksplit.frontend.connection import (
    IDLE_SECONDS,
    MAX_HEAD_BYTES,
    REQUEST_SECONDS,
    Connections,
    FrontendConnection,
)

# What Java's default `HttpClient` and `curl --http2` add to each request.
H2C = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"


async def echo(scope, receive, send):
    """Answers with the body, after as many seconds as the path says."""
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    await sleep(float(scope["path"].strip("/") or 0))
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


class Client(asyncio.Transport):
    """The server's end of a socket, with what the client does to it."""

    def __init__(self, connections=None, objection=lambda _: None):
        super().__init__()
        self.received, self.is_closed = b"", False
        config = uvicorn.Config(echo, log_config=None, timeout_keep_alive=IDLE_SECONDS)
        self._protocol = FrontendConnection(
            connections or Connections(),
            objection,
            config=config,
            server_state=ServerState(),
            app_state={},
        )
        self._protocol.connection_made(self)

    async def send(self, *pieces, pause=0.01):
        for piece in pieces:
            if not self.is_closed:
                self._protocol.data_received(piece)
            await sleep(pause)

    @property
    def responses(self):
        found = re.findall(rb"HTTP/1.1 (\d+).*?\r\n\r\n(.*?)(?=HTTP/1.1 \d|$)", self.received, re.S)
        return [(int(status), body) for status, body in found]

    @property
    def error(self):
        *_, (status, body) = self.responses
        return status, json.loads(body)["error"]["code"]

    def write(self, data):
        assert not self.is_closed
        self.received += data

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, None)

    def is_closing(self):
        return self.is_closed

    def pause_reading(self):
        pass

    resume_reading = pause_reading


def post(body, path=b"/", headers=b""):
    return b"POST %b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (path, headers, len(body), body)


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@pytest.mark.parametrize("size", [1, 7, 10_000])
@on_virtual_clock
async def test_an_offer_of_http_2_is_declined_and_loses_no_body(size):
    chunked = b"POST / HTTP/1.1\r\n%bTransfer-Encoding: chunked\r\n\r\n3\r\ntwo\r\n0\r\n\r\n" % H2C
    requests = post(b"one", headers=H2C) + chunked + b"GET / HTTP/1.1\r\n%b\r\n" % H2C
    client = Client()
    await client.send(*cut(requests + post(b"four"), size))
    assert client.responses == [(200, b"one"), (200, b"two"), (200, b""), (200, b"four")]
    assert not client.is_closed


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("part", [b"POST / HT", b"POST / HTTP/1.1\r\nHost: a", post(b"body")[:-2]])
@on_virtual_clock
async def test_a_request_that_stalls_gets_a_408(part, is_first):
    client = Client()
    await client.send(b"" if is_first else post(b"first"), part)
    await sleep(REQUEST_SECONDS - 1)
    assert not client.is_closed
    await sleep(3)
    assert client.is_closed and client.error == (408, "request_timeout")


@pytest.mark.parametrize("sent_first", [b"", b"POST / HTTP/1.1\r\nContent-Length: 999\r\n\r\n"])
@on_virtual_clock
async def test_a_trickle_of_bytes_does_not_put_the_deadline_off(sent_first):
    client = Client()
    await client.send(sent_first, *cut(post(b"", headers=H2C), 1)[: REQUEST_SECONDS + 2], pause=1)
    assert client.is_closed and client.error == (408, "request_timeout")


@on_virtual_clock
async def test_a_slow_upload_and_a_slow_answer_have_no_deadline():
    client, body = Client(), b"x" * 400_000
    await client.send(*cut(post(body, b"/600"), 4000), pause=2)
    await sleep(600)
    assert client.responses == [(200, body)] and not client.is_closed


@pytest.mark.parametrize("sent", [b"", post(b"one")])
@on_virtual_clock
async def test_an_idle_connection_is_closed_without_a_word(sent):
    client = Client()
    await client.send(*filter(None, [sent]))
    await sleep(IDLE_SECONDS - 1)
    assert not client.is_closed
    await sleep(3)
    assert client.is_closed and client.responses == ([(200, b"one")] if sent else [])


@pytest.mark.parametrize(
    ("sent", "error"),
    [
        (b"GET / HTTP/1.1\r\nCookie: " + b"x" * MAX_HEAD_BYTES, (431, "headers_too_large")),
        (b"\x16\x03\x01\x02\x00", (400, "invalid_http")),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", (400, "invalid_http")),
    ],
    ids=["long", "TLS", "proxy"],
)
@on_virtual_clock
async def test_what_is_no_request_is_named(sent, error):
    client = Client()
    await client.send(*cut(sent, 4096))
    assert client.is_closed and client.error == error


@on_virtual_clock
async def test_at_the_limit_the_longest_idle_connection_goes_and_never_a_busy_one(caplog):
    connections = Connections(limit=3)
    busy, talkative, silent = (Client(connections) for _ in range(3))
    await busy.send(post(b"busy", b"/20"))
    await talkative.send(post(b"one"))
    new = Client(connections)
    await new.send(post(b"new"))
    assert silent.is_closed and silent.error == (503, "unavailable")
    assert not talkative.is_closed
    for _ in range(100):
        Client(connections)
    await sleep(21)
    assert (busy.responses, new.responses) == ([(200, b"busy")], [(200, b"new")])
    assert len(caplog.messages) == 2 and caplog.messages[1].endswith("(100 more in 5 seconds)")


@on_virtual_clock
async def test_an_early_refusal_keeps_the_connection_and_the_order_of_responses():
    client = Client(objection=lambda target: "it is full" if target == b"/0" else None)
    await client.send(post(b"refused", b"/0"), post(b"slow", b"/1"), post(b"queued", b"/0"))
    await sleep(2)
    await client.send(*[post(b"refused", b"/0", H2C)] * 3, pause=IDLE_SECONDS - 5)
    assert [status for status, _ in client.responses] == [503, 200, 200, 503, 503, 503]
    assert client.responses[1:3] == [(200, b"slow"), (200, b"queued")]
    assert client.received.count(b"\r\nretry-after: 1\r\n") == 4 and not client.is_closed


@on_virtual_clock
async def test_a_refusal_that_the_application_never_sees_has_the_callers_id_and_no_more():
    connections = Connections()
    client = Client(connections, objection=lambda _: "it is full")
    await client.send(post(b"a", b"/v1/messages", b"x-Request-ID:  one\rSet-Cookie: a \r\n"))
    await client.send(post(b"a", b"/v1/messages"))
    await client.send(post(b"ab", headers=b"X-Request-Id: two\r\n")[:-1], pause=REQUEST_SECONDS + 2)
    assert [status for status, _ in client.responses] == [503, 503, 408]
    assert re.findall(rb"\nx-request-id: (.*)\r", client.received) == [b"oneSet-Cookie: a", b"two"]
    assert b'{route="/v1/messages",status="503"} 2\n' in connections.counts.as_metric()


@pytest.mark.parametrize(
    ("reads", "bodies"),
    [
        ([post(b"a") + post(b"b")], [b"a", b"b"]),
        ([post(b"ab")[:-1], b"b"], [b"ab"]),
        ([post(post(b"a"))[: -len(post(b"a"))], post(b"a")], [post(b"a")]),
        ([post(b"a", headers=b"Origin: http://localhost\r\n")], [b"a"]),
        ([post(b"a", headers=b"Connection: close\r\n")], [b"a"]),
    ],
    ids=["two in a read", "one in two reads", "a body like a request", "a browser's", "the last"],
)
@on_virtual_clock
async def test_all_but_one_whole_plain_request_is_left_to_the_application(reads, bodies):
    client = Client(objection=lambda _: "it is full")
    await client.send(*reads)
    assert client.responses == [(200, body) for body in bodies]


@on_virtual_clock
async def test_a_long_head_is_refused_also_in_one_read_and_a_long_body_is_not():
    client = Client()
    await client.send(post(b"a" * 2 * MAX_HEAD_BYTES))
    await client.send(post(b"b", headers=b"Cookie: %b\r\n" % (b"c" * MAX_HEAD_BYTES)))
    assert client.responses[0][0] == 200 and client.error == (431, "headers_too_large")
