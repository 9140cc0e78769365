"""`thinksplit serve`: Triton and the frontend, which start and stop together."""

import json
import logging
import secrets
import shlex
import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from thinksplit.engines.registry import choose_engine
from thinksplit.errors import SetupError
from thinksplit.frontend.app import Frontend
from thinksplit.frontend.server import run_frontend
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.triton_client import KEY_HEADER
from thinksplit.launch.backend_files import BackendFiles, check_shared_memory
from thinksplit.launch.install import scratch_folder, triton_command
from thinksplit.launch.janitor import janitor
from thinksplit.launch.process import TritonProcess
from thinksplit.launch.repository import check_settings, write_repository
from thinksplit.launch.step_watch import StepWatch
from thinksplit.launch.supervisor import Supervisor
from thinksplit.progress import never_silent
from thinksplit.protocol.settings import START_TIMEOUT_VARIABLE, Settings, start_timeout
from thinksplit.system import bind, choose_port, local_address, raise_open_files_limit

log = logging.getLogger("thinksplit")

_QUESTION = "What is 17 * 23? Answer in one sentence."
"""`thinksplit demo --stay` has a recording for it."""
_GUARDED = "metadata,inference,shared-memory,model-config,model-repository,statistics,trace,logging"
_PATIENCE = 1.3
"""An engine that reports its own load knows more, so it gets to speak first."""


@dataclass(frozen=True)
class TritonOptions:
    is_public: bool = False
    """Whether its ports listen on the frontend's host. Otherwise they stay on loopback."""
    http_port: int | None = None
    grpc_port: int | None = None
    metrics_port: int | None = None
    control_mode: str = "none"
    load_models: tuple[str, ...] = ()
    verbose_level: int = 0
    start_seconds: float | None = None
    """By default, what the environment says."""
    completes_configs: bool = True


def serve(models: Settings | Path, settings: FrontendSettings, options: TritonOptions) -> None:
    """Serve one model, or an existing repository, until a signal comes or a part fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Until the frontend takes over.
    start_seconds = options.start_seconds or start_timeout()
    flags, settings = triton_flags(settings, options)
    raise_open_files_limit()
    with scratch_folder() as scratch, janitor(scratch) as note:
        repository = scratch / "models"
        command = triton_command(scratch)
        check_shared_memory()
        command.environment[START_TIMEOUT_VARIABLE] = str(start_seconds)
        if isinstance(models, Settings):
            _prepare(models, repository)
            if options.control_mode == "explicit" and not options.load_models:
                flags.append("--load-model=*")
        elif models.is_dir():
            repository.symlink_to(models.resolve())
        else:
            raise SetupError(f"--model-repository: {models} is not a folder")
        # Our own configs are complete, and to find that out Triton would start each step twice.
        if isinstance(models, Settings) or not options.completes_configs:
            flags.append("--disable-auto-complete-config")
        log.info("starting Triton")
        flags.append(f"--model-repository={repository}")
        is_verbose, files = options.verbose_level > 0, BackendFiles(note)
        triton = TritonProcess(command, flags, is_verbose, settings.triton_key, files)
        is_healthy = False
        try:
            _run_supervised(settings, triton, start_seconds)
            is_healthy = True
        finally:
            triton.stop(is_healthy)


def announce_once(settings: FrontendSettings) -> Callable[[Frontend], None]:
    """A watcher that prints a request to try as soon as there is a model to answer it."""
    is_announced = False

    def announce(frontend: Frontend) -> None:
        nonlocal is_announced
        names = list(frontend.models.by_name())
        if is_announced or not names or frontend.models.failure:
            return
        is_announced = True
        root = f"http://{local_address(settings.host, settings.port)}/"
        url = f"{root}v1"
        request = {"model": names[0], "messages": [{"role": "user", "content": _QUESTION}]}
        page = f"Open {root} in a browser, or try" if settings.serves_page else "Try"
        key = ' -H "Authorization: Bearer $THINKSPLIT_API_KEY"' if settings.api_keys else ""
        print(
            f"\nServing {', '.join(names)} at {url}\n"
            f"Triton's gRPC port is {settings.triton_url}. {page}:\n\n"
            f"  curl {url}/chat/completions -H 'Content-Type: application/json'{key} \\\n"
            f"    -d {shlex.quote(json.dumps(request))}\n",
            flush=True,
        )

    return announce


def _run_supervised(
    settings: FrontendSettings, triton: TritonProcess, start_seconds: float
) -> None:
    announce, steps = announce_once(settings), StepWatch(triton)
    supervisor, is_loaded = Supervisor(triton, steps), False

    def watchdog(frontend: Frontend) -> str | None:
        announce(frontend)
        return supervisor.judge(frontend.models.failure)

    def has_loaded() -> bool:
        nonlocal is_loaded
        if is_loaded := triton.has_started(start_seconds):
            loading.close()
            serving.enter_context(steps.watching())
        return is_loaded

    with ExitStack() as loading, ExitStack() as serving:
        loading.enter_context(never_silent(triton.activity, _PATIENCE))
        run_frontend(settings, watchdog, has_loaded)
    if not is_loaded:
        raise KeyboardInterrupt  # A signal has cut the start short, and the exit status says so.


def _prepare(settings: Settings, repository: Path) -> None:
    settings = msgspec.structs.replace(settings, engine=choose_engine(settings.engine))
    folder = check_settings(settings, logs_family=False)  # The preprocessing step logs it.
    log.info("the engine is %s", settings.engine)
    # With the folder named, no step has to ask the hub again.
    write_repository(msgspec.structs.replace(settings, tokenizer=str(folder)), repository)


def triton_flags(
    settings: FrontendSettings, options: TritonOptions
) -> tuple[list[str], FrontendSettings]:
    """Triton's flags, and the frontend's settings with the way to reach it.

    Raises a `SetupError` if a port that was asked for is taken.
    """
    bind(settings.host, settings.port, "--openai-port").close()
    host = settings.host if options.is_public else "127.0.0.1"
    metrics_host = "127.0.0.1" if "metrics" in settings.restricted else host
    taken = [settings.port, options.http_port, options.grpc_port, options.metrics_port]

    def port(given: int | None, usual: int, flag: str) -> int:
        if given and taken.count(given) > 1:
            raise SetupError(f"{flag} {given}: another of the ports has the same number")
        return choose_port(host, given, 0 if usual in taken else usual, flag)

    grpc_port = port(options.grpc_port, 8001, "--kserve-grpc-port")
    metrics_port = port(options.metrics_port, 8002, "--metrics-port")
    flags = [
        f"--http-address={host}",
        f"--http-port={port(options.http_port, 8000, '--kserve-http-port')}",
        f"--grpc-address={f'[{host}]' if ':' in host else host}",
        f"--grpc-port={grpc_port}",
        f"--metrics-address={metrics_host}",
        f"--metrics-port={metrics_port}",
        f"--model-control-mode={options.control_mode}",
        f"--log-verbose={options.verbose_level}",
        *(f"--load-model={name}" for name in options.load_models),
    ]
    key = settings.triton_key
    if settings.api_keys or settings.restricted.keys() & {"inference", "model-repository"}:
        key = key or secrets.token_hex(16)  # An open port beside the frontend would undo its keys.
    if key:
        flags.append(f"--grpc-restricted-protocol={_GUARDED}:{KEY_HEADER}={key}")
        flags.append(f"--http-restricted-api={_GUARDED}:{KEY_HEADER}={key}")
    return flags, replace(
        settings,
        triton_url=local_address(host, grpc_port),
        triton_key=key,
        metrics_url=local_address(metrics_host, metrics_port),
    )
