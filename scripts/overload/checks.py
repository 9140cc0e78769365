"""The rows of the table that the command prints."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Check(NamedTuple):
    """One without a target is a figure for the reader, and gets no verdict."""

    name: str
    result: str
    target: str = ""
    is_met: bool = True

    @property
    def verdict(self) -> str:
        if not self.is_met:
            return "FAIL"
        return "pass" if self.target else ""


def table(cases: Mapping[str, Sequence[Check]]) -> str:
    rows = [("Measure", "Result", "Target", "")]
    for case, checks in cases.items():
        rows += [
            (f"{case}: {each.name}", each.result, each.target, each.verdict) for each in checks
        ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms"


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
