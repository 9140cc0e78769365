"""Runs locust headless for a set time, against a replay server of its own or a given one."""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import msgspec

from load_tests.replay_server import ReplayServer, fetch
from load_tests.script import MODEL, Script
from load_tests.target import VARIABLE, Target
from load_tests.traffic import LONG_PROMPT_WORDS
from thinksplit.checkpoint import Checkpoint
from thinksplit.cli.flags import number

_ROOT = Path(__file__).resolve().parents[1]
_HTTP_USERS = ("ChatUser", "ResponsesUser", "MessagesUser", "CompletionsUser")
_RAMP_SECONDS = 3
_OVERTIME_SECONDS = 60


def main() -> int:
    args = _parser().parse_args()
    with ExitStack() as stack:
        if not (args.url or args.grpc_url):
            checkpoint = Checkpoint.open(args.tokenizer)
            recordings = Script(checkpoint.tokenizer).recordings()
            server = stack.enter_context(ReplayServer(checkpoint.folder, recordings, args.rate))
            args.url, args.grpc_url, args.exact = server.url, server.grpc_url, True
        return _run_locust(_target(args), args)


def _target(args: argparse.Namespace) -> Target:
    url = args.url and args.url.rstrip("/").removesuffix("/v1")
    model = args.model or ""
    if url and not model:
        headers = {"authorization": f"Bearer {args.api_key}"} if args.api_key else {}
        try:
            model = json.loads(fetch(f"{url}/v1/models", headers))["data"][0]["id"]
        except (OSError, ValueError, LookupError) as error:
            sys.exit(f"{url} names no model: {error}")
    return Target(
        url=url,
        grpc_url=args.grpc_url,
        model=model,
        ensemble=args.ensemble,
        api_key=args.api_key,
        triton_key=args.triton_key,
        script_tokenizer=str(Checkpoint.open(args.tokenizer).folder) if args.exact else None,
        long_prompt_words=args.long_prompt_words,
        timeout=args.timeout,
        prints_tables=args.tables,
    )


def _run_locust(target: Target, args: argparse.Namespace) -> int:
    """In a process of its own, because importing locust patches the standard library."""
    report = args.report.resolve()
    report.parent.mkdir(parents=True, exist_ok=True)
    report.unlink(missing_ok=True)  # An older report must not get this run's summary.
    command = [
        *(sys.executable, "-m", "load_tests.run_locust"),
        *("--headless", "--only-summary", "--loglevel=WARNING"),
        f"--locustfile={_ROOT / 'load_tests' / 'locustfile.py'}",
        f"--host={target.url or target.grpc_url}",
        f"--users={args.users}",
        f"--spawn-rate={max(args.users / _RAMP_SECONDS, 20)}",
        f"--run-time={args.seconds}s",
        f"--stop-timeout={args.stop_timeout}",
        f"--html={report}",
        f"--csv={report.with_suffix('')}",
        *_HTTP_USERS * bool(target.url),
        *["EnsembleUser"] * bool(target.grpc_url),
    ]
    environment = os.environ | {VARIABLE: msgspec.json.encode(target).decode()}
    limit = args.seconds + args.stop_timeout + _OVERTIME_SECONDS
    try:
        status = subprocess.run(command, cwd=_ROOT, env=environment, timeout=limit).returncode
    except subprocess.TimeoutExpired:
        sys.exit(f"locust was still running after {limit} seconds")
    print(f"The report is {report}")
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m load_tests", description=__doc__)
    whole, seconds = number(int, 1), {"metavar": "SECONDS", "type": number(int, 1)}
    add = parser.add_argument
    add("--users", type=whole, default=48, help="requests at a time (%(default)s)")
    add("--seconds", default=60, help="how long new requests are sent (%(default)s)", **seconds)
    add("--stop-timeout", default=30, help="for the last requests (%(default)s)", **seconds)
    add("--timeout", default=300, help="the longest silence (%(default)s)", **seconds)
    add("--long-prompt-words", type=whole, default=LONG_PROMPT_WORDS, help="default: %(default)s")
    add("--report", type=Path, default=_ROOT / "reports" / "load.html", help="reports/load.html")
    add("--tables", action="store_true", help="print locust's own tables after the summary")

    add = parser.add_argument_group("a server of its own, which is the default").add_argument
    add("--rate", type=number(float, 1), default=50, help="tokens a second per stream (50)")
    add("--tokenizer", default=MODEL, metavar="NAME|FOLDER", help="where SmolLM3's files are")

    add = parser.add_argument_group("a given server").add_argument
    add("--url", help="the OpenAI frontend, for HTTP users")
    add("--grpc-url", metavar="HOST:PORT", help="Triton's gRPC port, for ensemble users")
    add("--model", help="default: the first that is listed")
    add("--ensemble", default="ensemble", help="its name in Triton (%(default)s)")
    for flag, variable in (("api", "THINKSPLIT_API_KEY"), ("triton", "THINKSPLIT_TRITON_KEY")):
        add(f"--{flag}-key", default=os.environ.get(variable), metavar="KEY", help=f"or {variable}")
    add("--exact", action="store_true", help="it plays the recordings of load_tests/script.py")
    return parser


if __name__ == "__main__":
    sys.exit(main())
