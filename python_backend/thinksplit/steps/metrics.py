"""The steps' metrics, which Triton publishes. They count every caller, whatever its frontend."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import triton_python_backend_utils as pb_utils

from thinksplit.steps.backend import log


class Declared(NamedTuple):
    kind: str
    description: str
    label: str = ""
    values: tuple[str, ...] = ("",)
    """Those of its own label, if it has one."""
    buckets: tuple[float, ...] = ()


class Metrics:
    """Each change is a round trip to Triton, so none is made on the path of tokens."""

    def __init__(self, declared: Mapping[str, Declared], ensemble: str) -> None:
        self._declared = declared
        self._labels = {"model": ensemble, "served_name": ""}
        self._families: dict[str, Any] = {}
        self._series: dict[tuple[str, str], Any] = {}
        self._gauges: dict[str, float] = {}
        try:
            for name, each in declared.items():
                kind = getattr(pb_utils.MetricFamily, each.kind)
                self._families[name] = pb_utils.MetricFamily(
                    name=f"thinksplit_{name}", description=each.description, kind=kind
                )
            self._create_series()
        except pb_utils.TritonModelException as error:
            self.close()
            log.warning("no metrics: %s", error)

    def label(self, served_name: str) -> None:
        """Only preprocessing has the name, so the other steps hear of it after their start."""
        if served_name != self._labels["served_name"]:
            self._labels["served_name"] = served_name
            self._create_series()

    def increment(self, name: str, label_value: str, amount: int) -> None:
        if self._series and amount:
            self._series[name, label_value].increment(amount)

    def set(self, name: str, value: float) -> None:
        if self._series and value != self._gauges.get(name, 0):
            self._series[name, ""].set(value)
            self._gauges[name] = value

    def observe(self, name: str, value: float | None) -> None:
        if self._series and value is not None:
            self._series[name, ""].observe(value)

    def close(self) -> None:
        # Triton requires a family to outlive its series.
        self._series.clear()
        self._families.clear()

    def _create_series(self) -> None:
        self._series.clear()
        self._gauges.clear()
        for name, family in self._families.items():
            declared = self._declared[name]
            buckets = {"buckets": list(declared.buckets)} if declared.buckets else {}
            for value in declared.values:
                labels = self._labels | ({declared.label: value} if declared.label else {})
                self._series[name, value] = family.Metric(labels=labels, **buckets)
