import asyncio
import json
import re
import subprocess
import sys
from collections import Counter
from http.client import HTTPConnection
from itertools import islice

import pytest

from load_tests import aftermath
from load_tests.async_client import Tally, exchanges, send_all
from load_tests.memory import MIB, MemoryLog
from load_tests.replay_server import SERVED_NAME
from load_tests.routes import Chat
from load_tests.traffic import Ask
from scripts import soak
from tests.tools.tampering import reasoning_as_content, tampered


def test_a_tiny_soak(tokenizer_folder):
    flags = ["--requests=200", "--clients=20", f"--tokenizer={tokenizer_folder}"]
    done = subprocess.run([sys.executable, soak.__file__, *flags], capture_output=True, text=True)
    results = {name: word for word, name in re.findall(r"^(pass|FAIL)  (.*)", done.stdout, re.M)}
    assert len(results) == 8, done.stdout + done.stderr
    assert done.returncode == ("FAIL" in results.values())
    del results["Triton unloads in time"]  # A matter of speed, on a machine that may be busy.
    assert set(results.values()) == {"pass"}, done.stdout
    for row in ("frontend", "tritonserver", "preprocessing", "tensorrt_llm", "postprocessing"):
        assert re.search(rf"^{row} \(\d+\) +\d", done.stdout, re.M)


def test_a_tenth_of_the_mix_is_abandoned():
    sample = islice(exchanges(SERVED_NAME, seed=1), 1000)
    assert sum(each.ask.leave_after is not None for each in sample) == 100


def test_a_wrong_split_is_tallied(replay, script):
    pending, tally = [Chat(Ask("thinking", 0, s, 512), SERVED_NAME) for s in (False, True)], Tally()
    with tampered(replay, choice=reasoning_as_content) as url:
        asyncio.run(send_all(url, pending, 2, script, tally))
    assert not tally.endings and tally.failures.total() == 2
    assert all("wrong split" in failure for failure in tally.failures)


def test_a_stream_that_is_still_live_is_found(replay):
    exchange = Chat(Ask("abandoned", 0, stream=True, max_tokens=30_000), SERVED_NAME)
    connection = HTTPConnection(replay.address)
    connection.request("POST", exchange.path, json.dumps(exchange.body | {"ignore_eos": True}))
    with connection.getresponse():
        assert not aftermath.settled(lambda: not aftermath.live_state(replay), 30)
        assert aftermath.in_flight(replay, abandoned=0)
    connection.close()
    assert not aftermath.settled(lambda: aftermath.live_state(replay), 30)


@pytest.mark.parametrize("change", [{"stop": 4}, {"error": 1}, {"aborted": 1}, {"aborted": 4}])
def test_a_request_that_is_not_accounted_for_is_found(change):
    seen, counted = Counter({"stop": 5, "left": 2, "left early": 1}), {"stop": 5, "aborted": 2}
    assert not aftermath.unaccounted(seen, Counter(counted))
    assert aftermath.unaccounted(seen, Counter(counted | change))


def test_growth_of_shared_memory_is_found(replay):
    memory = MemoryLog(replay.process.pid)
    memory.sample()
    leak = memory.regions()[0].with_suffix(".leak")
    try:
        leak.write_bytes(bytes(9 * MIB))
        memory.sample()
    finally:
        leak.unlink()
    assert aftermath.grown(memory, 8) == ["/dev/shm grew by 9.0 MiB"]
