"""Choosing where a model runs, in what precision, and how much it reads at a time."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from thinksplit.errors import SetupError

_ROOM_FOR_CACHES = 1.25
_CORE_FLOPS = 50e9
_CONTAINER_LIMITS = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]


def choose_device(name: str) -> torch.device:
    if name == "auto":
        found = (kind for kind in ("cuda", "xpu", "mps") if _is_available(kind))
        name = next(found, "cpu")
    try:
        return torch.empty(1, device=name).device
    except Exception as error:  # Each of PyTorch's backends fails in its own way.
        cause = str(error).strip().partition("\n")[0]
        raise SetupError(f"the device {name!r} cannot be used: {cause}") from None


def choose_dtype(device: torch.device, parameters: int) -> torch.dtype:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16
    if device.type != "cpu":
        return torch.bfloat16
    # A CPU that has to emulate bfloat16 reads a prompt about seven times slower in it.
    fits_float32 = parameters * torch.float32.itemsize * _ROOM_FOR_CACHES < free_memory()
    return torch.float32 if fits_float32 and not cpu_has_bfloat16() else torch.bfloat16


def choose_prefill_tokens(device: torch.device, parameters: int) -> int:
    """About a second's work. It is estimated, not timed, so that seeded output repeats."""
    if device.type != "cpu":
        return 1024 if device.type == "cuda" else 256
    in_a_second = _CORE_FLOPS * torch.get_num_threads() / (2 * parameters)
    return min(max(int(in_a_second), 32), 256)


def cpu_has_bfloat16() -> bool:
    with suppress(OSError):
        return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())
    return False


def free_memory() -> int:
    """In bytes. Inside a container the host's figure can be far too high."""
    limits = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _is_available(kind: str) -> bool:
    backend = torch.backends.mps if kind == "mps" else getattr(torch, kind)
    return bool(backend.is_available())
