"""Ports, child processes and the terminal."""

import ctypes
import gc
import logging
import pickle
import signal
import socket
import subprocess
import sys
from typing import Any

from thinksplit.errors import SetupError

_PR_SET_PDEATHSIG = 1
_MOST_OPEN_FILES = 65_536


def bind(host: str, port: int, flag: str, *, shared: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, reuse_port=shared, backlog=2048)
    except (OSError, OverflowError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise SetupError(
            f"cannot listen on {address(host, port)}: {cause}; change {flag} or --host"
        ) from None


def choose_port(host: str, given: int | None, usual: int, flag: str) -> int:
    """A port that was asked for must be free. Otherwise any will do if the usual one is taken."""
    try:
        listener = bind(host, usual if given is None else given, flag)
    except SetupError:
        if given is not None:
            raise
        listener = bind(host, 0, flag)
    with listener:
        return int(listener.getsockname()[1])


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def local_address(host: str, port: int) -> str:
    """Where this machine reaches a server that listens on `host`."""
    return address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


def raise_open_files_limit() -> None:
    """Each connection takes a file, and the usual soft limit is 1,024. Children inherit it."""
    import resource  # Windows lacks it, and every command imports this module.

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    except (OSError, ValueError) as error:
        logging.getLogger("thinksplit").warning("only %d files can be open: %s", soft, error)


def end_with_parent() -> None:
    """Have the kernel signal this process when its parent dies, even by SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def python_command(module: str) -> list[str]:
    """The arguments that run a module's `work()`."""
    # With -c, Python would import from the current folder before anywhere else.
    code = f"import sys; sys.path[:] = filter(None, sys.path); import {module}; {module}.work()"
    return [sys.executable, "-c", code]


def start_python(module: str, message: object, **options: Any) -> subprocess.Popen[bytes]:
    """Run a module's `work()` in a child, which finds the message pickled on its standard input.

    Unlike arguments, that shows keys to nobody else.
    """
    child = subprocess.Popen(
        python_command(module),
        stdin=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=end_with_parent,
        **options,
    )
    assert child.stdin is not None
    with child.stdin:
        pickle.dump(message, child.stdin)
    return child


def log_to_terminal(level: str = "info") -> None:
    handler = logging.StreamHandler()
    layout = "%(asctime)s %(levelname)s %(message)s"
    handler.setFormatter(logging.Formatter(layout, "%Y-%m-%dT%H:%M:%S%z"))
    log = logging.getLogger("thinksplit")
    log.handlers = [handler]
    log.setLevel("DEBUG" if level == "trace" else level.upper())
    log.propagate = False


def calm_garbage_collector() -> None:
    """For a process that has loaded and now streams: a full collection stalls every stream."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
