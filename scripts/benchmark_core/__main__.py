"""python -m scripts.benchmark_core: prints the figures, and can plot them."""

import argparse
from pathlib import Path

from scripts.benchmark_core import report, streams
from scripts.benchmark_core.case import Case
from scripts.benchmark_core.environments import PEERS
from scripts.benchmark_core.race import MODES, race
from scripts.benchmark_core.workloads import LENGTHS, WORKLOADS, build


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.benchmark_core")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--lengths", nargs="+", type=int, default=LENGTHS, metavar="TOKENS")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cap", type=float, default=10, metavar="SECONDS", help="for one run")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="needs matplotlib")
    args = parser.parse_args()

    cases = [build(name, length) for name in WORKLOADS for length in sorted(args.lengths)]
    results = race(cases, args.peers, args.rounds, args.cap)
    for mode in MODES:
        report.print_times(results, mode)
    report.print_ratios(results)
    _print_streams([case for case in cases if case.length in (cases[0].length, cases[-1].length)])
    if args.plot:
        report.plot(results, args.plot)


def _print_streams(cases: list[Case]) -> None:
    short, long = (streams.start_microseconds(cases[0], length) for length in (100, 128_000))
    print(f"\nStarting a stream: {short:.1f} µs on 100 tokens, {long:.1f} µs on 128,000", end="")
    print(f" ({long / short:.2f} times)")
    rows = ([c.workload, f"{c.length:,}", f"{streams.live_bytes(c):,.0f}"] for c in cases)
    report.print_table("A live stream's memory", ["Long part", "Tokens", "Bytes"], rows)


if __name__ == "__main__":
    main()
