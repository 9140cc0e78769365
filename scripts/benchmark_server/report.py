"""Prints the figures with their ratios, and plots the loads."""

from collections.abc import Mapping
from pathlib import Path

from scripts.benchmark_server.loads import LEAST_RATE, LONGEST_GAP, Load
from scripts.benchmark_server.peers import PEERS, REFERENCE
from scripts.benchmark_server.workload import RATE

_PER_SECOND = {"ms": 1e3, "µs": 1e6}


def print_load_heading(title: str) -> None:
    print(f"\n{title}")
    print(f"  {'':12}{'streams':>8}{'slowest/s':>11}{'p50 ms':>9}{'p95 ms':>9}{'µs a token':>12}")


def print_load(name: str, load: Load) -> None:
    gaps = f"{load.median_gap * 1e3:9.1f}{load.p95_gap * 1e3:9.1f}"
    cpu = sum(load.cpu.values()) * 1e6
    verdict = "kept up" if load.is_kept_up else "fell behind"
    print(f"  {name:12}{load.streams:8}{load.slowest_rate:11.1f}{gaps}{cpu:12.1f}  {verdict}")


def print_capacities(loads: dict[str, list[Load]]) -> None:
    most = {
        name: max((load.streams for load in each if load.is_kept_up), default=0)
        for name, each in loads.items()
    }
    print("\nMost streams kept up with, of those tried")
    for name, streams in most.items():
        print(f"  {name:22}{streams:9}{_ratio(most, name, REFERENCE)}")


def print_stream_costs(streams: int, loads: dict[str, Load]) -> None:
    at = f"at {streams:,} streams"
    print_times(f"p50 gap {at}", {name: load.median_gap for name, load in loads.items()})
    print_times(f"p95 gap {at}", {name: load.p95_gap for name, load in loads.items()})
    print_cpu(f"CPU a token {at}", {name: load.cpu for name, load in loads.items()}, "µs")


def print_times(title: str, times: dict[str, float], reference: str = REFERENCE) -> None:
    print(f"\n{title}")
    for name, seconds in times.items():
        print(f"  {name:22}{seconds * 1e3:9.2f} ms{_ratio(times, name, reference)}")


def print_cpu(title: str, cpu: dict[str, dict[str, float]], unit: str) -> None:
    scale = _PER_SECOND[unit]
    totals = {name: sum(roles.values()) for name, roles in cpu.items()}
    print(f"\n{title}")
    for name, roles in cpu.items():
        print(f"  {name:22}{totals[name] * scale:9.2f} {unit}{_ratio(totals, name, REFERENCE)}")
        for role, seconds in roles.items():
            print(f"    {role:20}{seconds * scale:9.2f}")


def _ratio(figures: Mapping[str, float], name: str, reference: str) -> str:
    if not figures.get(reference):
        return ""
    return f"{figures[name] / figures[reference]:8.2f} times"


def plot(loads: dict[str, list[Load]], path: Path) -> None:
    from matplotlib.figure import Figure  # type: ignore[import-not-found, unused-ignore]

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    rates, gaps = figure.subplots(1, 2)
    for name, each in loads.items():
        label = PEERS[name].packages.label if name in PEERS else name
        streams = [load.streams for load in each]
        rates.plot(streams, [load.slowest_rate for load in each], "o-", label=label)
        gaps.plot(streams, [load.p95_gap * 1e3 for load in each], "o-")
    for axes, limit, label in (
        (rates, LEAST_RATE, "tokens a second, slowest stream"),
        (gaps, LONGEST_GAP * 1e3, "p95 gap between chunks, ms"),
    ):
        axes.axhline(limit, color="grey", linestyle=":", label="limit")
        axes.set(xlabel=f"streams of {RATE} tokens a second", ylabel=label, ylim=(0, None))
    rates.set_ylim(top=1.1 * RATE)
    rates.legend()
    figure.savefig(path, dpi=100)
