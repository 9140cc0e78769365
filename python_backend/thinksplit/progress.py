"""Word of a long wait, as log lines, since a progress bar inside Triton reaches nobody."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("thinksplit")

QUIET_SECONDS = 3.0


@contextmanager
def never_silent(describe: Callable[[], str], patience: float = 1) -> Iterator[None]:
    """Log what `describe` says whenever nothing was logged for `patience` times `QUIET_SECONDS`."""
    started = heard_at = time.monotonic()
    seconds = patience * QUIET_SECONDS
    done = threading.Event()

    def hear(_: logging.LogRecord) -> bool:
        nonlocal heard_at
        heard_at = time.monotonic()
        return True

    def report() -> None:
        nonlocal heard_at
        while not done.wait(heard_at + seconds - time.monotonic()):
            if time.monotonic() >= heard_at + seconds:
                heard_at, text = time.monotonic(), describe()
                if not done.is_set():
                    log.info("%s, after %.0f s", text, time.monotonic() - started)

    log.addFilter(hear)
    # Nobody waits for this thread, since `describe` may be waiting for the network.
    threading.Thread(target=report, name="thinksplit-progress", daemon=True).start()
    try:
        yield
    finally:
        done.set()
        log.removeFilter(hear)
