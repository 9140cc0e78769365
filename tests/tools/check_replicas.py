"""Two replicas behind HAProxy with `deploy/haproxy.cfg`, of which one is stopped under load.

It needs `haproxy`, so it runs only when named: scripts/test.sh tests/tools/check_replicas.py -s
"""

import asyncio
import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import takewhile
from pathlib import Path

import httpx
import pytest

from load_tests import aftermath
from load_tests.async_client import Tally, exchanges, send_all
from load_tests.checks import check
from load_tests.replay_server import SERVED_NAME, ReplayServer, free_ports
from load_tests.routes import Chat
from load_tests.traffic import Ask
from tests.servers import wait_until

CONFIG = Path(__file__).parents[2] / "deploy" / "haproxy.cfg"
CONVERSATIONS = [f"conversation-{number}" for number in range(24)]
SHORT = Ask("cut off", 0, stream=False, max_tokens=2)
LONG = Ask("abandoned", 0, stream=True, max_tokens=1000)
"""Twenty seconds of reasoning, read to its end."""


@pytest.fixture
def fleet(tokenizer_folder, script):
    haproxy = shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy")
    assert haproxy, "install HAProxy 2.6 or later"
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(ReplayServer(tokenizer_folder, script.recordings(), 50))
            for _ in range(2)
        ]
        address = f"127.0.0.1:{free_ports(1)[0]}"
        places = {f"REPLICA_{n}": each.address for n, each in enumerate(replicas, 1)}
        environment = {"PATH": os.environ["PATH"], "PROXY_ADDRESS": address} | places
        proxy = stack.enter_context(subprocess.Popen([haproxy, "-f", CONFIG], env=environment))
        stack.callback(proxy.terminate)
        http = stack.enter_context(
            httpx.Client(base_url=f"http://{address}", timeout=120, trust_env=False)
        )
        wait_until(lambda: status(http, "/health/ready") == 200)
        yield http, replicas


def status(http, url):
    with suppress(httpx.TransportError):
        return http.get(url).status_code


def send(http, exchange, conversation):
    headers = {"x-conversation-id": conversation}
    request = http.build_request("POST", exchange.path, json=exchange.body, headers=headers)
    response = http.send(request, stream=exchange.ask.stream)
    assert response.status_code == 200
    return response


def homes(http, replicas):
    """The replica that answers each conversation now, by the request's line in its log."""

    def home(response):
        logged = f"request id={json.dumps(response.headers['x-request-id'])}"
        return wait_until(lambda: next((each for each in replicas if logged in each.log), None))

    responses = {name: send(http, Chat(SHORT, SERVED_NAME), name) for name in CONVERSATIONS}
    return {name: home(response) for name, response in responses.items()}


def test_a_replica_stops_under_load_and_no_request_fails(fleet, script):
    http, (going, staying) = fleet
    before = homes(http, [going, staying])
    assert set(before.values()) == {going, staying}
    assert homes(http, [going, staying]) == before
    pinned = next(name for name in CONVERSATIONS if before[name] is going)

    tally, enough = Tally(), threading.Event()
    pending = takewhile(lambda _: not enough.is_set(), exchanges(SERVED_NAME, seed=0))
    with ThreadPoolExecutor() as pool:
        load = pool.submit(asyncio.run, send_all(str(http.base_url), pending, 48, script, tally))
        try:
            wait_until(lambda: tally.endings.total() > 100, seconds=60)
            long = Chat(LONG, SERVED_NAME)
            with closing(send(http, long, pinned)) as stream:
                live = going.metric("thinksplit_live_streams")
                going.process.terminate()
                wait_until(lambda: status(http, f"{going.url}/health/ready") == 503)
                assert set(homes(http, [going, staying]).values()) == {staying}
                for line in stream.iter_lines():
                    long.take_line(line.encode())
            check(LONG, long.reply, script)
            assert stream.headers["x-request-id"] in wait_for_exit(going)
            answered = tally.endings.total()
            wait_until(lambda: tally.endings.total() > answered + 100, seconds=60)
        finally:
            enough.set()
        load.result()

    print(f"\n{live:.0f} streams were live at SIGTERM. Replies: {dict(tally.endings)}")
    assert live > 1 and not tally.failures
    # Only if the proxy passes on disconnects, since an abandoned reply would go on for 80 s.
    assert not aftermath.settled(lambda: aftermath.live_state(staying), 10)


def wait_for_exit(replica):
    assert replica.process.wait(90) == 0
    assert not aftermath.held_at_shutdown(replica.log)
    return replica.log


def test_one_constant_id_does_not_overload_a_replica(fleet):
    http, replicas = fleet
    with ExitStack() as streams:
        for _ in range(12):
            streams.enter_context(closing(send(http, Chat(LONG, SERVED_NAME), "always the same")))
        wait_until(lambda: all(each.metric("thinksplit_live_streams") for each in replicas), 5)


def test_the_proxy_is_ready_without_a_replica(fleet):
    http, replicas = fleet
    for replica in replicas:
        replica.process.terminate()
        wait_for_exit(replica)
    assert (status(http, "/health/proxy"), status(http, "/health/ready")) == (200, 503)
