"""python -m scripts.benchmark_server: prints the figures, and can plot them."""

import argparse
import io
import math
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from load_tests.replay_server import ReplayServer
from scripts.benchmark_server import latency, report
from scripts.benchmark_server.loads import REQUEST_RATE
from scripts.benchmark_server.memory import watch_memory
from scripts.benchmark_server.peers import PEERS, install_peer, start_peer
from scripts.benchmark_server.race import Race
from scripts.benchmark_server.rig import Rig, start_rig
from scripts.benchmark_server.server import OURS, Server, describe_ours
from scripts.benchmark_server.workload import RATE, SHORT_TOKENS, Workload, write_workload
from thinksplit.system import raise_open_files_limit

_BESIDE_PEERS = ("capacity", "streams", "requests")
_ON_THE_RIG = ("delay", "first-token")
_LADDER = (256, 512, 1024, 1536, 2048)
_COMPARED_STREAMS = 1024


def main() -> None:
    args = _parse_arguments()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    raise_open_files_limit()
    failures = []
    with TemporaryDirectory(prefix="thinksplit-benchmark-") as scratch:
        workload = write_workload(Path(scratch))
        if set(args.only) & set(_BESIDE_PEERS):
            with ExitStack() as stack:
                race = Race(_start_servers(stack, workload, args), workload, args.rounds)
                uvloop.run(_measure_beside_peers(race, args))
            failures = race.failures
        if set(args.only) & set(_ON_THE_RIG):
            with start_rig(_model_flags(args), args.workers) as rig:
                uvloop.run(_measure_on_the_rig(rig, args.only))
        if "memory" in args.only:
            with _our_server(workload, args.memory_rate, args) as replay:
                uvloop.run(watch_memory(replay, args.memory_messages, args.memory_seconds))
    if failures:
        raise SystemExit(f"\nSome runs failed, and gave no figures: {', '.join(set(failures))}")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmark_server")
    add = parser.add_argument
    add(
        "--only",
        choices=[*_BESIDE_PEERS, *_ON_THE_RIG, "memory"],
        action="append",
        help="repeatable (default: all but memory)",
    )
    add("--server", choices=[OURS, *PEERS], action="append", help="repeatable (default: all)")
    add(
        "--streams",
        type=_positive,
        action="append",
        metavar="N",
        help=f"repeatable; replaces the ladder of capacity, and the {_COMPARED_STREAMS} of streams",
    )
    add("--rounds", type=_positive, default=3, metavar="N", help="of streams and requests (3)")
    add("--workers", type=_positive, default=1, metavar="N", help="of our frontend (1)")
    add("--max-message-rate", metavar="N", help="as in thinksplit serve")
    add("--plot", type=Path, metavar="FILE", help="of capacity; needs matplotlib")
    add("--memory-messages", type=_positive, default=1_000_000, metavar="N", help="(1000000)")
    add("--memory-seconds", type=_positive, default=math.inf, metavar="N", help="ends it earlier")
    add("--memory-rate", type=float, default=0, metavar="N", help="its replay rate (0: unpaced)")
    args = parser.parse_args()
    args.only = args.only or [*_BESIDE_PEERS, *_ON_THE_RIG]
    if args.plot and "capacity" not in args.only:
        parser.error("--plot needs the measure capacity")
    return args


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _model_flags(args: argparse.Namespace) -> list[str]:
    return [f"--max-message-rate={args.max_message_rate}"] if args.max_message_rate else []


def _our_server(workload: Workload, rate: float, args: argparse.Namespace) -> ReplayServer:
    # The peers turn no stream away, so neither may ours.
    most_streams = 2 * max(args.streams or _LADDER)
    flags = [f"--workers={args.workers}", f"--max-live-requests={max(most_streams, 2048)}"]
    flags += ["--tritonserver-log-verbose-level=0", *_model_flags(args)]
    return ReplayServer(workload.model, [{"token_ids": workload.token_ids}], rate, flags)


def _start_servers(stack: ExitStack, workload: Workload, args: argparse.Namespace) -> list[Server]:
    servers = []
    for name in dict.fromkeys(args.server or [OURS, *PEERS]):
        if name == OURS:
            server = describe_ours(stack.enter_context(_our_server(workload, RATE, args)))
        else:
            try:
                python = install_peer(name)
            except subprocess.CalledProcessError:
                print(f"Skipping {PEERS[name].packages.label}, which could not be installed.")
                continue
            server = stack.enter_context(start_peer(name, python, workload))
        server.check_loopback()
        servers.append(server)
    return servers


async def _measure_beside_peers(race: Race, args: argparse.Namespace) -> None:
    await race.warm_up()
    if "capacity" in args.only:
        report.print_load_heading("Climbing")
        loads = await race.climb(sorted(args.streams or _LADDER), drop_out=not args.streams)
        report.print_capacities(loads)
        if args.plot:
            report.plot(loads, args.plot)
    if "streams" in args.only:
        for streams in args.streams or [_COMPARED_STREAMS]:
            report.print_load_heading("Taking turns, for the medians below")
            report.print_stream_costs(streams, await race.stream_costs(streams))
    if "requests" in args.only:
        title = f"CPU a request with a {SHORT_TOKENS}-token reply, at {REQUEST_RATE} a second"
        report.print_cpu(title, await race.request_costs(), "ms")


async def _measure_on_the_rig(rig: Rig, measures: list[str]) -> None:
    if "delay" in measures:
        delays = await latency.lone_delays(rig)
        report.print_times("Median delay of a lone stream's tokens", delays, latency.BASELINE)
    if "first-token" in measures:
        times = await latency.first_token_times(rig)
        report.print_times("p95 time to the first token", times, latency.ALONE)


if __name__ == "__main__":
    main()
