"""The results as Markdown tables and as a plot."""

from collections.abc import Iterable
from pathlib import Path

from scripts.benchmark_core.environments import PEERS
from scripts.benchmark_core.race import BARE, OURS, Results
from scripts.benchmark_core.worker import Mode, Sample

_LABELS = {OURS: OURS, BARE: "bare tokenizer"} | {
    name: peer.label + (f" ({peer.stub} stubbed)" if peer.stub else "")
    for name, peer in PEERS.items()
}


def print_table(title: str, head: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def print_times(results: Results, mode: Mode) -> None:
    workloads, lengths, names = _axes(results)
    rows = (
        [workload]
        + [" / ".join(_cell(results[workload, n, mode][name]) for n in lengths) for name in names]
        for workload in workloads
    )
    title = f"{mode.capitalize()}: µs a token at {' / '.join(f'{n:,}' for n in lengths)} tokens"
    print_table(title, ["Long part", *(_LABELS[name] for name in names)], rows)


def print_ratios(results: Results) -> None:
    workloads, lengths, names = _axes(results)
    peers = [name for name in names if name in PEERS]

    def speedups(workload: str, mode: Mode, others: list[str]) -> str:
        ratios = [
            min(right) / samples[OURS].microseconds
            for samples in (results[workload, length, mode] for length in lengths)
            if (right := [samples[n].microseconds for n in others if samples[n].outcome != "wrong"])
        ]
        return f"{min(ratios):.1f} to {max(ratios):.1f}" if ratios else "none"

    def growth(workload: str, mode: Mode) -> str:
        short, long = (results[workload, n, mode][OURS] for n in (lengths[0], lengths[-1]))
        return f"{long.microseconds / short.microseconds:.2f}"

    head = ["Long part", "Against the fastest peer", "Against `DecodeStream`"]
    head += ["Whole, against `decode`", "Cost at the longest against the shortest: streamed, whole"]
    rows = (
        [
            workload,
            speedups(workload, "streamed", peers),
            speedups(workload, "streamed", [BARE]),
            speedups(workload, "whole", [BARE]),
            f"{growth(workload, 'streamed')}, {growth(workload, 'whole')}",
        ]
        for workload in workloads
    )
    print_table("Times as fast, at the worst and the best length", head, rows)


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    workloads, lengths, names = _axes(results)
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = figure.subplots(1, len(workloads), sharey=True, squeeze=False)[0]
    for axes, workload in zip(panels, workloads, strict=True):
        for name in names:
            samples = [results[workload, n, "streamed"][name] for n in lengths]
            times = [each.microseconds if each.outcome == "timed" else None for each in samples]
            axes.loglog(lengths, times, "o-", markersize=3, label=_LABELS[name])
        axes.set_title(workload, fontsize=10)
        axes.set_xticks(lengths, [f"{n // 1000}k" for n in lengths])
        axes.minorticks_off()
    panels[0].set_ylabel("µs a streamed token")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=100)


def _axes(results: Results) -> tuple[list[str], list[int], list[str]]:
    workloads = list(dict.fromkeys(workload for workload, _, _ in results))
    lengths = sorted({length for _, length, _ in results})
    return workloads, lengths, list(next(iter(results.values())))


def _cell(sample: Sample) -> str:
    if sample.outcome == "wrong":
        return "wrong"
    digits = 0 if sample.microseconds >= 10 else 1 if sample.microseconds >= 1 else 2
    return ">" * (sample.outcome != "timed") + f"{sample.microseconds:.{digits}f}"
