"""Makes one call in a running server raise. The product itself has no hooks for this.

Each watched call is a site, named after its function and its callers. The server's processes note
the sites that they pass in a folder, and a file in that folder arms one of them for one call.
"""

import pkgutil
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

MESSAGE = "an injected fault"

_SEND = "c_python_backend_utils.InferenceResponseSender.send"
_CALL = "c_python_backend_utils.InferenceRequest.exec"
_METRIC = "c_python_backend_utils.Metric"

SENDS = {
    "frontend": [
        "thinksplit.frontend.triton_client.TritonClient.infer",
        "thinksplit.frontend.body_stream.BodyStream.write",
        "uvicorn.protocols.http.httptools_impl.RequestResponseCycle.send",
    ],
    "preprocessing": [_SEND, _CALL],
    "tensorrt_llm": [_SEND],
    "postprocessing": [_SEND, _CALL],
}
"""By process. Each place that calls one of these is a site of its own."""

METRICS = {
    "postprocessing": [
        *(f"{_METRIC}.{name}" for name in ("increment", "observe", "set")),
        "thinksplit.steps.accounts.Accounts.record",
    ]
}

LOOPS = {
    "frontend": [
        "thinksplit.frontend.channel.Channel._deliver",
        "thinksplit.frontend.channel.Channel._send",
        "thinksplit.frontend.channel.Channel._start_reader",
        "thinksplit.frontend.channel.Channel._take_withdrawn",
        "thinksplit.frontend.channel.Channel.close",
        "thinksplit.frontend.connection.Connection.count_second",
        "thinksplit.frontend.models.Models.refresh",
        "thinksplit.frontend.run.Run._receive",
        "thinksplit.launch.step_watch.StepWatch._look",
        "thinksplit.launch.supervisor.Supervisor.judge",
        "thinksplit.launch.triton_log.TritonLog.take",
    ],
    "preprocessing": ["thinksplit.steps.preprocessing.TritonPythonModel._prepare"],
    "tensorrt_llm": [
        "thinksplit.engines.replay.engine._Clock._strike",
        "thinksplit.generation.channel.Channel._send",
        "thinksplit.generation.channel.Channel.add",
        "thinksplit.generation.pacer.Pacer._serve_line",
        "thinksplit.generation.scheduler.Scheduler._tend_channels",
        "thinksplit.generation.scheduler.Scheduler._watch_engine",
    ],
    "postprocessing": [
        "thinksplit.steps.channel_state.ChannelState.take",
        "thinksplit.steps.postprocessing.TritonPythonModel._report",
        "thinksplit.steps.stream_state.StreamState.feed",
    ],
}
"""For each loop, timer and thread, a function that it calls in its turns."""

_NAMED_CALLERS = 2
_RELAYS = ("backend.py", "_exception_handler.py", "errors.py", "cors.py", Path(__file__).name)
"""These only pass a call on, so they do not tell one site from another."""


class Sites:
    def __init__(self, folder: Path) -> None:
        self._passed, self._armed = folder / "passed", folder / "armed"
        for each in (self._passed, self._armed):
            each.mkdir(exist_ok=True)

    def take_passed(self) -> list[str]:
        """Those that were passed since the last call."""
        files = sorted(self._passed.iterdir())
        for file in files:
            file.unlink()
        return [file.name for file in files]

    def arm(self, site: str) -> None:
        (self._armed / site).touch()

    def is_armed(self, site: str) -> bool:
        return (self._armed / site).exists()

    def disarm(self, site: str) -> bool:
        """Whether it was armed. Of calls that race, only one can remove the file."""
        with suppress(FileNotFoundError):
            (self._armed / site).unlink()
            return True
        return False

    def note_passed(self, site: str) -> None:
        (self._passed / site).touch()


def site_prefix(process: str, function: str) -> str:
    return f"{process} {'.'.join(function.split('.')[-2:])}"


def install(folder: str, process: str) -> None:
    """For the start of one of the server's processes."""
    sites = Sites(Path(folder))
    for function in SENDS[process]:
        _watch(sites, process, function, _NAMED_CALLERS)
    for function in METRICS.get(process, []) + LOOPS[process]:
        _watch(sites, process, function, callers=0)


def _watch(sites: Sites, process: str, function: str, callers: int) -> None:
    path, _, name = function.rpartition(".")
    owner = pkgutil.resolve_name(path)
    original: Callable[..., Any] = getattr(owner, name)
    # Triton's own calls fail with an exception of their own, which the steps treat apart.
    module = sys.modules[owner.__module__]
    error: type[Exception] = getattr(module, "TritonModelException", RuntimeError)

    def watched(*arguments: Any, **named: Any) -> Any:
        site = " from ".join([site_prefix(process, function), *_callers(callers)])
        if function == _SEND and arguments[-1]:  # Its flags. A final send cannot be repeated.
            site += ", final"
        sites.note_passed(site)
        if sites.disarm(site):
            raise error(MESSAGE)
        return original(*arguments, **named)

    setattr(owner, name, watched)


def _callers(count: int) -> list[str]:
    names: list[str] = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        if len(names) == count:
            break
        if not frame.f_code.co_filename.endswith(_RELAYS):
            names.append(f"{_function_name(frame)}:{line}")
    return names


def _function_name(frame: FrameType) -> str:
    """With the class of `self`, which tells a shared channel from a private one."""
    owner = frame.f_locals.get("self")
    return ("" if owner is None else f"{type(owner).__name__}.") + frame.f_code.co_name
