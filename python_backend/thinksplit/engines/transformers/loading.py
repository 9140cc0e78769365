"""Downloading and loading a model, with word of how it is going."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.constants import HF_HUB_CACHE
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from thinksplit.engines.base import EngineSetup
from thinksplit.engines.transformers import hardware
from thinksplit.engines.transformers.model import Model
from thinksplit.engines.transformers.options import TransformersOptions
from thinksplit.errors import SetupError

log = logging.getLogger("thinksplit")

PROGRESS_SECONDS = 10.0


def load_model(setup: EngineSetup, options: TransformersOptions) -> Model:
    device = hardware.choose_device(options.device)
    if options.threads:
        torch.set_num_threads(options.threads)
    disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        with _progress(setup.model):
            return _load(setup, options, device)
    except SetupError:
        raise
    except Exception as error:  # The hub, the config, the weights or the memory may be at fault.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        if "trust_remote_code" in str(error):
            cause = "it comes with code of its own, which runs only with --trust-remote-code"
        raise SetupError(f"transformers cannot load {setup.model}: {cause}") from error


def _load(setup: EngineSetup, options: TransformersOptions, device: torch.device) -> Model:
    folder = Path(setup.model).expanduser()
    source = str(folder) if folder.is_dir() else setup.model
    trust: dict[str, Any] = {"trust_remote_code": setup.trust_remote_code}
    config = AutoConfig.from_pretrained(source, **trust)
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(config, **trust)  # type: ignore[no-untyped-call]
    parameters = outline.num_parameters()

    is_chosen = options.dtype != "auto"
    dtype = (
        getattr(torch, options.dtype) if is_chosen else hardware.choose_dtype(device, parameters)
    )
    precision = str(dtype).removeprefix("torch.")
    gigabytes = parameters * dtype.itemsize / 1e9
    log.info("loading %s on %s in %s (%.1f GB)", setup.model, device, precision, gigabytes)
    network: Any = AutoModelForCausalLM.from_pretrained(source, dtype=dtype, **trust)
    prefill_tokens = options.prefill_tokens or hardware.choose_prefill_tokens(device, parameters)
    return Model(network.to(device), prefill_tokens, setup.adapters)


@contextmanager
def _progress(model: str) -> Iterator[None]:
    """Log lines, since a progress bar inside Triton reaches nobody."""
    started = time.monotonic()
    done = threading.Event()

    def report() -> None:
        at_first = before = _downloaded_bytes(model)
        while not done.wait(PROGRESS_SECONDS):
            now = _downloaded_bytes(model)
            if now > before:
                log.info("downloading %s: %.1f GB so far", model, (now - at_first) / 1e9)
            else:
                log.info("still loading %s, after %.0f s", model, time.monotonic() - started)
            before = now

    reporter = threading.Thread(target=report, name="thinksplit-progress", daemon=True)
    reporter.start()
    try:
        yield
    finally:
        done.set()
        reporter.join()
    log.info("loaded %s in %.0f s", model, time.monotonic() - started)


def _downloaded_bytes(model: str) -> int:
    total = 0
    for blob in Path(HF_HUB_CACHE, "models--" + model.replace("/", "--"), "blobs").glob("*"):
        with suppress(OSError):  # A finished download is renamed.
            total += blob.stat().st_size
    return total
