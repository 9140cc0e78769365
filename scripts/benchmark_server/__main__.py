"""python -m scripts.benchmark_server: prints the figures, and can plot them."""

import argparse
from pathlib import Path

import uvloop

from scripts.benchmark_server.clients import GrpcClient, SseClient
from scripts.benchmark_server.measures import (
    Client,
    Load,
    find_capacity,
    first_token_times,
    lone_delays,
)
from scripts.benchmark_server.rig import Rig, start_rig

_MEASURES = ("delay", "first-token", "capacity")
_BASELINE, _OURS, _OURS_SSE = "baseline over gRPC", "thinksplit over gRPC", "thinksplit as SSE"


async def measure(rig: Rig, measures: list[str], plot: Path | None) -> None:
    clients: dict[str, Client] = {
        _BASELINE: GrpcClient(rig.grpc_url, "baseline"),
        _OURS: GrpcClient(rig.grpc_url, "ensemble"),
        _OURS_SSE: SseClient(rig.port),
    }
    if "delay" in measures:
        delays = await lone_delays(rig, clients)
        _print_times("Median delay of a lone stream's tokens", delays, _BASELINE)
    if "first-token" in measures:
        _print_times("p95 time to the first token", await first_token_times(rig), "alone")
    if "capacity" in measures:
        loads = {}
        for name in (_BASELINE, _OURS_SSE):
            print(f"\nStreams of {name}: slowest rate, median and p95 gap")
            loads[name] = await find_capacity(clients[name], _print_load)
        baseline, ours = (
            max((load.streams for load in each if load.is_kept_up), default=0)
            for each in loads.values()
        )
        print(f"\nKept up with: {ours} against {baseline}, {ours / max(baseline, 1):.1f} times")
        if plot:
            _plot(loads, plot)


def _print_times(title: str, times: dict[str, float], unit: str) -> None:
    print(f"\n{title}")
    for name, seconds in times.items():
        print(
            f"  {name:22} {seconds * 1000:8.3f} ms {seconds / times[unit]:7.2f} times", flush=True
        )


def _print_load(load: Load) -> None:
    gaps = f"{load.median_gap * 1000:5.0f} ms {load.p95_gap * 1000:5.0f} ms"
    verdict = "kept up" if load.is_kept_up else "fell behind"
    print(f"  {load.streams:5} {load.slowest_rate:6.1f}/s {gaps}  {verdict}", flush=True)


def _plot(loads: dict[str, list[Load]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    rates, gaps = figure.subplots(1, 2)
    for name, each in loads.items():
        streams = [load.streams for load in each]
        rates.plot(streams, [load.slowest_rate for load in each], "o-", label=name)
        gaps.plot(streams, [load.p95_gap * 1000 for load in each], "o-")
    for axes, limit, label in (
        (rates, 45, "tokens a second, slowest stream"),
        (gaps, 300, "p95 gap between chunks, ms"),
    ):
        axes.axhline(limit, color="grey", linestyle=":", label="limit")
        axes.set(xlabel="streams of 50 tokens a second", ylabel=label, ylim=(0, None))
    rates.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmark_server")
    parser.add_argument("--only", choices=_MEASURES, action="append")
    parser.add_argument("--workers", type=int, default=1, help="of the frontend")
    parser.add_argument("--max-message-rate", metavar="N")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="needs matplotlib")
    args = parser.parse_args()
    flags = [f"--max-message-rate={args.max_message_rate}"] if args.max_message_rate else []
    with start_rig(flags, args.workers) as rig:
        uvloop.run(measure(rig, args.only or list(_MEASURES), args.plot))


if __name__ == "__main__":
    main()
