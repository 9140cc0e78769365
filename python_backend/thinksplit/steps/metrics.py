"""The steps' metrics, which Triton publishes. They count every caller, whatever its frontend."""

import ctypes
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
        self._families: list[Any] = []
        self._series: dict[tuple[str, str], Any] = {}
        self._gauges: dict[str, float] = {}
        self._register_all()

    def label(self, served_name: str) -> None:
        """Only preprocessing has the name, so the other steps hear of it after their start."""
        if served_name != self._labels["served_name"]:
            self._labels["served_name"] = served_name
            self._drop()
            self._register_all()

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
        """Leaves the series in Triton, where a later load of the step takes them up again.

        A step that is loaded anew in place shares them with its successor. Triton would free them
        when these objects go, at the latest as the process ends, and crash on their next use.
        """
        for name in list(self._gauges):
            self.set(name, 0)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._families, self._series)))

    def _drop(self) -> None:
        # Triton drops a series only together with its family, which must outlive it.
        self._series.clear()
        self._families.clear()
        self._gauges.clear()

    def _register_all(self) -> None:
        try:
            for name, declared in self._declared.items():
                self._register(name, declared)
        except pb_utils.TritonModelException as error:
            self._drop()
            log.warning("no metrics: %s", error)

    def _register(self, name: str, declared: Declared) -> None:
        family = pb_utils.MetricFamily(
            name=f"thinksplit_{name}",
            description=declared.description,
            kind=getattr(pb_utils.MetricFamily, declared.kind),
        )
        self._families.append(family)
        buckets = {"buckets": list(declared.buckets)} if declared.buckets else {}
        for value in declared.values:
            labels = self._labels | ({declared.label: value} if declared.label else {})
            self._series[name, value] = family.Metric(labels=labels, **buckets)
