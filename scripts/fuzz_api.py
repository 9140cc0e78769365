#!/usr/bin/env python3
"""Runs schemathesis against a replay server of its own. Any 5xx or logged traceback fails it."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import schemathesis  # noqa: E402

from load_tests.replay_server import ReplayServer  # noqa: E402
from load_tests.script import MODEL  # noqa: E402

_RECORDING = {"text": '<think>\nSo.\n</think>\n\n{"port": "Oslo"}'}


@schemathesis.hook
def before_call(context: object, case: Any, kwargs: object) -> None:
    """A made-up model name would end most requests at a 404."""
    if isinstance(case.body, dict):
        case.body.pop("model", None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=200, help="for each route (200)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with ReplayServer(MODEL, [_RECORDING], rate=0) as server, TemporaryDirectory() as scratch:
        command = [Path(sys.executable).with_name("schemathesis"), "run"]
        command += [f"{server.url}/openapi.json", "--checks=not_a_server_error"]
        command += [f"--max-examples={args.examples}", f"--seed={args.seed}"]
        command += [
            "--suppress-health-check=all",
            "--continue-on-failure",
            "--phases=coverage,fuzzing",
        ]
        hooks = {"SCHEMATHESIS_HOOKS": "scripts.fuzz_api", "PYTHONPATH": str(ROOT), "no_proxy": "*"}
        status = subprocess.run(command, cwd=scratch, env=os.environ | hooks).returncode
        print(f"{server.metric('thinksplit_requests_total'):.0f} requests reached the engine.")
        if "Traceback" in server.log:
            print(server.log[server.log.index("Traceback") :][:4000])
            return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
