"""What must hold of a server once its clients are gone. Each check returns its faults."""

import json
import re
import time
from collections import Counter
from collections.abc import Callable

from load_tests.memory import MIB, MemoryLog
from load_tests.replay_server import ReplayServer, fetch

_REASONS = ("stop", "length", "tool_calls", "aborted", "error")
_TROUBLE = re.compile(r"^(?:\S+ ERROR (?!triton: .*(?:NVML|DCGM|CUDA|Cuda))|.*Traceback).*$", re.M)
_HELD = re.compile(r"Model '.*in-flight inferences")


def settled(check: Callable[[], list[str]], seconds: float) -> list[str]:
    """Metrics trail the requests, and the frontend's health probe is in flight now and then."""
    deadline = time.monotonic() + seconds
    while (faults := check()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return faults


def live_state(server: ReplayServer) -> list[str]:
    live = server.metric("thinksplit_live_streams")
    return [f"{live:.0f} streams are live"] if live else []


def counted_endings(server: ReplayServer) -> Counter[str]:
    name = "thinksplit_requests_total"
    return Counter({r: int(server.metric(name, f'finish_reason="{r}"')) for r in _REASONS})


def unaccounted(seen: Counter[str], counted: Counter[str]) -> list[str]:
    """Compares the clients' endings with the server's."""
    faults = [
        f"clients saw {seen[reason]} end in {reason}, the server {counted[reason]}"
        for reason in _REASONS
        if reason != "aborted" and seen[reason] != counted[reason]
    ]
    # A request that is left before the engine admits it never becomes a stream.
    least, most = seen["left"], seen["left"] + seen["left early"]
    if not least <= counted["aborted"] <= most:
        faults.append(f"{counted['aborted']} streams were aborted, not {least} to {most}")
    return faults


def in_flight(server: ReplayServer, abandoned: int) -> list[str]:
    """Triton counts an ensemble's request when it lets go of it, and the first step's at once.

    It counts a failed one once or twice, so only `held_at_shutdown` is exact for abandoned ones.
    """
    models = json.loads(fetch(f"{server.triton_http_url}/v2/models/stats"))["model_stats"]
    counts = {model["name"]: model["inference_stats"] for model in models}
    entered = sum(counts["preprocessing"][way]["count"] for way in ("success", "fail"))
    failed = min(abandoned, counts["ensemble"]["fail"]["count"])
    faults = []
    if (held := entered - counts["ensemble"]["success"]["count"] - failed) > 0:
        faults.append(f"{held} requests entered the ensemble and have not left it")
    if pending := server.metric("nv_inference_pending_request_count"):
        faults.append(f"{pending:.0f} requests wait in Triton's queues")
    return faults


def grown(memory: MemoryLog, allowed_mib: float) -> list[str]:
    return [
        f"{name} grew by {growth / MIB:.1f} MiB"
        for name, growth in memory.growth().items()
        if growth > allowed_mib * MIB
    ]


def unclean_shutdown(server: ReplayServer, memory: MemoryLog, seconds: float) -> list[str]:
    """Stops the server. One that is still there after `seconds` is killed, which is a fault."""
    faults = [f"the log has: {line}" for line in _TROUBLE.findall(server.log)[:5]]
    if status := server.stop(seconds):
        faults.append(f"the exit status is {status}")
    return faults + [f"{region} was left behind" for region in memory.regions()]


def held_at_shutdown(log: str) -> list[str]:
    """Triton's own word, which `serve` does not put into its exit status."""
    if "All models are stopped, unloading models" in log:
        return []
    return _HELD.findall(log)[-1:] or ["Triton never said that all its requests had ended"]


def unfinished_unloading(log: str) -> list[str]:
    return re.findall(r"Exit timeout expired.*", log)
