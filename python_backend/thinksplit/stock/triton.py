"""The start and the stop of the Triton that NVIDIA's `main()` creates in this process."""

import gc
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tritonserver

from thinksplit.errors import SetupError, UnavailableError
from thinksplit.frontend.triton_client import Triton
from thinksplit.launch.backend_files import BackendFiles
from thinksplit.stock.client import InProcessClient, message_of

_SETUP_ERROR = re.compile(r"SetupError: (.*)")


@contextmanager
def managed_server(files: BackendFiles) -> Iterator[Callable[[], Triton]]:
    """Yields the way to the server that starts in the block. It is stopped however that ends."""
    running: list[Any] = []
    start, stop = tritonserver.Server.start, tritonserver.Server.stop

    def start_or_explain(server: Any, *_: object, **__: object) -> Any:
        python_backend = server.options.backend_configuration.setdefault("python", {})
        python_backend["shm-region-prefix-name"] = files.region_prefix
        # Triton's own error says only "failed to load all models". Told to go on, it keeps each
        # model's reason. It would then never get ready, so nothing here waits for that.
        server.options.exit_on_error = False
        # Python would act on Ctrl-C only after the load. The steps end when this process does.
        handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
        start(server)
        running.append(server)
        files.find_folder()
        signal.signal(signal.SIGINT, handler)
        _check_loaded(server)
        return server

    def stop_once(server: Any) -> None:
        if server in running:
            running.remove(server)
            # A further signal would run NVIDIA's handler again, which fails on what has stopped.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            # A failed response is in a cycle with its error, and keeps its model from unloading.
            gc.collect()
            stop(server)

    tritonserver.Server.start, tritonserver.Server.stop = start_or_explain, stop_once
    try:
        try:
            yield lambda: InProcessClient(running[0])
        finally:
            for server in list(running):
                stop_once(server)
    except tritonserver.TritonError as error:
        raise UnavailableError(f"Triton: {message_of(error)}") from None
    finally:
        files.remove()


def _check_loaded(server: Any) -> None:
    """Fail where Triton would have: if a model that it was to load is not ready."""
    index = list(server.models().values())
    wanted = set(server.options.startup_models)
    if "*" in wanted or server.options.model_control_mode != tritonserver.ModelControlMode.EXPLICIT:
        wanted = {model.name for model in index}
    missing = wanted - {model.name for model in index if model.state == "READY"}
    failed = [model for model in index if model.state == "UNAVAILABLE" and model.reason]
    if failed:
        found = _SETUP_ERROR.search(failed[0].reason)
        cause = found[1] if found else failed[0].reason.partition("\n")[0]
        raise SetupError(f"{failed[0].name} did not load: {cause}")
    if missing:
        raise SetupError(f"{min(missing)} did not load: Triton's log above says why")
