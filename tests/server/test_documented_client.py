"""The gRPC client of docs/ensemble.md prints what that page shows, from the page's recording."""

import json
import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "ensemble.md"
ADDRESS = "127.0.0.1:8001"


def block(language):
    section = PAGE.read_text("utf-8").split("\n## A gRPC client\n")[1].split("\n## ")[0]
    [text] = re.findall(rf"^```{language}\n(.*?)^```$", section, re.DOTALL | re.MULTILINE)
    return text


def test_the_client_prints_thinking_answer_and_calls_apart(serve):
    code = block("python")
    assert code.count(ADDRESS) == 1
    # At this rate each token is a response of its own, so the call arrives in deltas.
    with serve("--replay-rate", "100", lines=[json.loads(block("json"))]) as server:
        command = [sys.executable, "-c", code.replace(ADDRESS, server.grpc_url)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() == block("text").strip()
