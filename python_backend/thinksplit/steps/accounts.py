"""What postprocessing publishes of its streams: a log line for each, and the metrics."""

import json
from collections import Counter, deque

from thinksplit.split.notes import REPAIRS, TEXT_REASONS
from thinksplit.steps.backend import log
from thinksplit.steps.metrics import Declared, Metrics
from thinksplit.steps.stream_state import StreamRecord

_LOGGED_CHARACTERS = 256
_WAITS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
_GAPS = (0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.5, 1, 2.5)
_METRICS = {
    "live_streams": Declared("GAUGE", "Requests that are queued or generating"),
    "waiting_streams": Declared("GAUGE", "Live requests that have no token yet"),
    "running_streams": Declared("GAUGE", "Live requests that have their first token"),
    "tokens_total": Declared(
        "COUNTER", "Tokens of ended requests", "kind", ("prompt", "cached", "reasoning", "answer")
    ),
    "requests_total": Declared(
        "COUNTER",
        "Ended requests",
        "finish_reason",
        ("stop", "length", "tool_calls", "aborted", "error"),
    ),
    "reasoning_cut_short_total": Declared(
        "COUNTER", "Requests that ran out of tokens while reasoning"
    ),
    "malformed_calls_total": Declared(
        "COUNTER", "Tool calls whose arguments are not a JSON object"
    ),
    "call_repairs_total": Declared(
        "COUNTER", "Requests with a tool call that was repaired", "kind", tuple(REPAIRS)
    ),
    "calls_kept_as_text_total": Declared(
        "COUNTER", "Requests in which a call stayed text", "reason", tuple(TEXT_REASONS)
    ),
    "time_to_first_token_seconds": Declared(
        "HISTOGRAM", "From a request's arrival to its first token", buckets=_WAITS
    ),
    "time_to_first_answer_token_seconds": Declared(
        "HISTOGRAM",
        "From a streamed request's arrival to its first content or tool call",
        buckets=_WAITS,
    ),
    "time_between_tokens_seconds": Declared(
        "HISTOGRAM", "The mean time between a request's tokens", buckets=_GAPS
    ),
}


class Accounts:
    """Streams are noted as they end, and summed up and published by another thread."""

    def __init__(self, ensemble: str) -> None:
        self.served_name = ""
        self._ended: deque[StreamRecord] = deque()
        self._metrics = Metrics(_METRICS, ensemble)

    def record(self, ended: StreamRecord) -> None:
        self.served_name = ended.served_name
        self._ended.append(ended)

    def publish(self, live_streams: int, waiting_streams: int) -> None:
        ended = [self._ended.popleft() for _ in range(len(self._ended))]
        for each in ended:
            log.info("%s", _log_line(each))
        metrics = self._metrics
        metrics.label(self.served_name)
        totals: Counter[tuple[str, str]] = Counter()
        for each in ended:
            totals.update(_counts(each))
            metrics.observe("time_to_first_token_seconds", each.first_token_seconds)
            metrics.observe("time_to_first_answer_token_seconds", each.first_answer_seconds)
            metrics.observe("time_between_tokens_seconds", each.seconds_between_tokens)
        for (name, label_value), amount in totals.items():
            metrics.increment(name, label_value, amount)
        metrics.set("waiting_streams", waiting_streams)
        metrics.set("running_streams", live_streams - waiting_streams)
        metrics.set("live_streams", live_streams)

    def close(self) -> None:
        self.publish(0, 0)
        self._metrics.close()


def _log_line(ended: StreamRecord) -> str:
    # As a JSON string, a caller's id can neither break the line nor drive a terminal.
    fields = {
        "id": json.dumps(ended.request_id[:_LOGGED_CHARACTERS]),
        "finish": ended.ending,
        "prompt_tokens": ended.input_tokens,
        "output_tokens": ended.output_tokens,
        "reasoning_tokens": ended.reasoning_tokens,
        "seconds": f"{ended.seconds:.3f}",
        "model": json.dumps(ended.served_name),
        "response_id": ended.response_id,
        "tools": ended.tools or "",
        "calls": ended.calls if ended.tools else "",
        "repairs": ",".join(ended.repairs),
        "kept_as_text": ",".join(ended.kept_as_text),
    }
    return " ".join(["request", *(f"{name}={it}" for name, it in fields.items() if it != "")])


def _counts(ended: StreamRecord) -> dict[tuple[str, str], int]:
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
