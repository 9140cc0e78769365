"""Downloading and loading a model, with word of how it is going."""

import logging
import re
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from thinksplit.engines.base import EngineSetup
from thinksplit.engines.downloads import reporting_load
from thinksplit.engines.transformers import hardware
from thinksplit.engines.transformers.model import Model
from thinksplit.engines.transformers.options import TransformersOptions
from thinksplit.errors import SetupError

log = logging.getLogger("thinksplit")

_WEIGHT_FORMS = (
    r"model\.safetensors",
    r"model[^/]*\d-of-\d+\.safetensors",
    r"pytorch_model\.bin",
    r"pytorch_model[^/]*\d-of-\d+\.bin",
)


def load_model(setup: EngineSetup, options: TransformersOptions) -> Model:
    device = hardware.choose_device(options.device)
    if options.threads:
        torch.set_num_threads(options.threads)
    disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        with reporting_load(setup.model, weight_files):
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


def weight_files(paths: list[str]) -> list[str]:
    """Of the forms in which a model has its weights, transformers takes the first that it knows."""
    for form in _WEIGHT_FORMS:
        if found := [path for path in paths if re.fullmatch(form, path)]:
            return found
    return []
