"""The few figures that a report leads with. Locust's own tables can only hold milliseconds."""

import csv
import html
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

FIRST_TOKEN = "time to first token (ms)"
FIRST_ANSWER = "time to first answer token (ms)"
GAP = "gap between chunks (ms)"
SPEED = "tokens a second"

_ALL = "all"
# The second figure is that of the worst twentieth, which for a speed is the lowest.
_COLUMNS = {
    FIRST_TOKEN: ("First token (ms)", 0.95),
    FIRST_ANSWER: ("First answer (ms)", 0.95),
    GAP: ("Chunk gap (ms)", 0.95),
    SPEED: ("Tokens/s a stream", 0.05),
}
_LEGEND = "Of streamed requests: the median / the worst 5% (p95 of times, p5 of tokens/s)."
_SHOWN_FAILURES = 5
_STYLE = """
#summary { max-width: 1200px; margin: 32px auto 0; padding: 0 24px; font-family: sans-serif }
#summary div { overflow-x: auto }
#summary table { border-collapse: collapse; white-space: nowrap }
#summary th, #summary td { padding: 6px 16px; border-bottom: 1px solid #ccc; text-align: right }
#summary tr > :first-child { padding-left: 0; text-align: left }
#summary tr:last-child { font-weight: bold }
"""


@dataclass
class _Way:
    requests: int = 0
    failures: int = 0
    values: defaultdict[str, Counter[float]] = field(default_factory=lambda: defaultdict(Counter))


class Summary:
    def __init__(self) -> None:
        self._ways: defaultdict[str, _Way] = defaultdict(_Way)
        self._failures: Counter[str] = Counter()
        self._tokens = 0

    def add(
        self, way: str, tokens: int, failure: str | None, measures: Iterable[tuple[str, float]]
    ) -> None:
        self._tokens += tokens
        if failure is not None:
            self._failures[f"{way}: {failure[:150]}"] += 1
        # With three digits, a run of any length has a bounded number of different values.
        rounded = [(name, float(f"{value:.3g}")) for name, value in measures]
        for row in (self._ways[way], self._ways[_ALL]):
            row.requests += 1
            row.failures += failure is not None
            for name, value in rounded:
                row.values[name][value] += 1

    def text(self, seconds: float) -> str:
        rows = self._rows()
        first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
        table = ["  ".join([way.ljust(first), *map(str.rjust, row, others)]) for way, *row in rows]
        return "\n".join([self._headline(seconds), "", *table, "", *self._notes()])

    def lead_report(self, report: Path, seconds: float) -> None:
        """Puts the summary at the top of locust's HTML, and its table beside locust's CSV files."""
        head, *body = self._rows()
        lines = [_tags("th", head), *(_tags("td", row) for row in body)]
        table = "".join(f"<tr>{line}</tr>" for line in lines)
        section = (
            f'<style>{_STYLE}</style><section id="summary">'
            f"<h1>{html.escape(self._headline(seconds))}</h1>"
            f"<div><table>{table}</table></div>{_tags('p', self._notes())}</section>"
        )
        # The page's script, which comes first, may hold the same tag.
        before, root, after = report.read_text("utf-8").rpartition('<div id="root">')
        report.write_text(before + section + root + after, "utf-8")
        with report.with_name(f"{report.stem}_summary.csv").open("w", newline="") as file:
            csv.writer(file).writerows(self._numbers())

    def _headline(self, seconds: float) -> str:
        total = self._ways[_ALL]
        return (
            f"{total.requests:,} requests in {seconds:.0f} s, {total.failures:,} failed, "
            f"{self._tokens / seconds:,.0f} tokens a second"
        )

    def _rows(self) -> list[list[str]]:
        rows = [["Route", "Requests", "Failed", *(title for title, _ in _COLUMNS.values())]]
        for name, way in self._in_order():
            pairs = (_pair(way.values[measure], worst) for measure, (_, worst) in _COLUMNS.items())
            rows.append([name, f"{way.requests:,}", f"{way.failures:,}", *pairs])
        return rows

    def _numbers(self) -> list[list[object]]:
        """The table for a spreadsheet, with one plain number in each cell."""
        figures = [(name, at) for name, (_, worst) in _COLUMNS.items() for at in (0.5, worst)]
        titles = (f"{_COLUMNS[name][0]} p{share * 100:.0f}" for name, share in figures)
        rows: list[list[object]] = [["Route", "Requests", "Failed", *titles]]
        for route, way in self._in_order():
            measured = [(way.values[name], share) for name, share in figures]
            cells = (_percentile(values, share) if values else "" for values, share in measured)
            rows.append([route, way.requests, way.failures, *cells])
        return rows

    def _in_order(self) -> list[tuple[str, _Way]]:
        return [(name, self._ways[name]) for name in [*sorted(self._ways.keys() - {_ALL}), _ALL]]

    def _notes(self) -> list[str]:
        commonest = self._failures.most_common(_SHOWN_FAILURES)
        return [_LEGEND, *(f"{count:,} failed on {failure}" for failure, count in commonest)]


def _pair(values: Counter[float], worst: float) -> str:
    figures = (_percentile(values, share) for share in (0.5, worst))
    return " / ".join(f"{each:,.{0 if each >= 10 else 1}f}" for each in figures) if values else "-"


def _percentile(values: Counter[float], share: float) -> float:
    ordered, rank = sorted(values), share * values.total()
    counts = accumulate(values[each] for each in ordered)
    return next(value for value, count in zip(ordered, counts, strict=True) if count >= rank)


def _tags(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)
