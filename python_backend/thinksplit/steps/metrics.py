"""Metrics and the request log. They live here to count every caller, whichever frontend it used.

Each metric update is a round trip to Triton, so they are summed up and published off the hot path.
"""

import json
from collections import Counter, deque
from typing import Any

import triton_python_backend_utils as pb_utils

from thinksplit.split.notes import REPAIRS, TEXT_REASONS
from thinksplit.steps.backend import log
from thinksplit.steps.stream_state import StreamRecord

_SECONDS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300]
_METRICS = {
    "live_streams": ("GAUGE", "Requests that are queued or generating"),
    "tokens_total": ("COUNTER", "Tokens of ended requests: prompt, cached, reasoning or answer"),
    "requests_total": ("COUNTER", "Ended requests, by finish reason"),
    "reasoning_cut_short_total": ("COUNTER", "Requests that ran out of tokens while reasoning"),
    "malformed_calls_total": ("COUNTER", "Tool calls whose arguments are not a JSON object"),
    "call_repairs_total": ("COUNTER", "Requests with a tool call that was repaired, by kind"),
    "calls_kept_as_text_total": ("COUNTER", "Requests in which a call stayed text, by reason"),
    "time_to_first_token_seconds": ("HISTOGRAM", "From a request's arrival to its first token"),
    "time_to_first_answer_token_seconds": (
        "HISTOGRAM",
        "From a streamed request's arrival to its first content or tool call",
    ),
}
_LABELS: dict[str, tuple[str, list[str]]] = {
    "tokens_total": ("kind", ["prompt", "cached", "reasoning", "answer"]),
    "requests_total": ("finish_reason", ["stop", "length", "tool_calls", "aborted", "error"]),
    "call_repairs_total": ("kind", list(REPAIRS)),
    "calls_kept_as_text_total": ("reason", list(TEXT_REASONS)),
}


class Metrics:
    def __init__(self, model: str) -> None:
        self._ended: deque[StreamRecord] = deque()
        self._live = 0
        self._families: list[Any] = []
        self._metrics: dict[tuple[str, str], Any] = {}
        try:
            for name in _METRICS:
                self._register(name, model)
        except pb_utils.TritonModelException as error:
            self._metrics.clear()
            log.warning("no metrics: %s", error)

    def record(self, ended: StreamRecord) -> None:
        self._ended.append(ended)

    def publish(self, live_streams: int) -> None:
        totals: Counter[tuple[str, str]] = Counter()
        for _ in range(len(self._ended)):
            totals.update(self._account(self._ended.popleft()))
        if not self._metrics:
            return
        for key, amount in totals.items():
            if amount:
                self._metrics[key].increment(amount)
        if live_streams != self._live:
            self._metrics["live_streams", ""].set(live_streams)
            self._live = live_streams

    def close(self) -> None:
        self.publish(0)
        # Triton requires a family to outlive its metrics.
        self._metrics.clear()
        self._families.clear()

    def _register(self, name: str, model: str) -> None:
        kind, description = _METRICS[name]
        family = pb_utils.MetricFamily(
            name=f"thinksplit_{name}",
            description=description,
            kind=getattr(pb_utils.MetricFamily, kind),
        )
        self._families.append(family)
        buckets = {"buckets": _SECONDS} if kind == "HISTOGRAM" else {}
        label, values = _LABELS.get(name, ("", [""]))
        for value in values:
            labels = {"model": model} | ({label: value} if label else {})
            self._metrics[name, value] = family.Metric(labels=labels, **buckets)

    def _account(self, ended: StreamRecord) -> dict[tuple[str, str], int]:
        """Logs a stream and observes its times. Returns what it adds to the counters."""
        notes = {"repairs": ended.repairs, "kept_as_text": ended.kept_as_text}
        log.info(
            "request id=%s finish=%s prompt_tokens=%d output_tokens=%d reasoning_tokens=%d "
            "seconds=%.3f%s",
            json.dumps(ended.request_id[:128]),
            ended.ending,
            ended.input_tokens,
            ended.output_tokens,
            ended.reasoning_tokens,
            ended.seconds,
            "".join(f" {field}={','.join(kinds)}" for field, kinds in notes.items() if kinds),
        )
        self._observe("time_to_first_token_seconds", ended.first_token_seconds)
        self._observe("time_to_first_answer_token_seconds", ended.first_answer_seconds)
        return {
            ("requests_total", ended.ending): 1,
            ("tokens_total", "prompt"): ended.input_tokens,
            ("tokens_total", "cached"): ended.cached_tokens,
            ("tokens_total", "reasoning"): ended.reasoning_tokens,
            ("tokens_total", "answer"): ended.output_tokens - ended.reasoning_tokens,
            ("reasoning_cut_short_total", ""): ended.was_cut_in_reasoning,
            ("malformed_calls_total", ""): ended.malformed_calls,
            **{("call_repairs_total", kind): 1 for kind in ended.repairs},
            **{("calls_kept_as_text_total", reason): 1 for reason in ended.kept_as_text},
        }

    def _observe(self, name: str, seconds: float | None) -> None:
        if self._metrics and seconds is not None:
            self._metrics[name, ""].observe(seconds)
