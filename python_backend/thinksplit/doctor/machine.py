"""Checks of the machine: GPUs, Triton, shared memory, /tmp and ports."""

import os
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

from thinksplit.doctor.rows import Check, Finding, Start
from thinksplit.errors import SetupError
from thinksplit.launch.backend_files import MORE_SHARED_MEMORY, SHARED_MEMORY_FOLDER
from thinksplit.launch.install import check_tmp, scratch_folder, triton_command
from thinksplit.launch.process import TritonProcess
from thinksplit.launch.serve import triton_flags
from thinksplit.system import choose_port

OLDEST_DRIVER = 580
"""TensorRT-LLM is built for CUDA 13."""

_MIB = 2**20
_LEAST_FREE_BYTES = 32 * _MIB
_SHARED_BYTES_FOR_GPUS = 1024 * _MIB

_TRIAL_CONFIG = """\
backend: "python"
instance_group { kind: KIND_CPU }
input { name: "sent" data_type: TYPE_INT32 dims: [1] }
output { name: "echo" data_type: TYPE_INT32 dims: [1] }
"""
_TRIAL_MODEL = """\
import triton_python_backend_utils as pb_utils

from thinksplit.steps import engine, postprocessing, preprocessing


class TritonPythonModel:
    def execute(self, requests):
        echo = pb_utils.Tensor("echo", requests[0].inputs()[0].as_numpy().copy())
        return [pb_utils.InferenceResponse([echo])]
"""
_TRIAL_REQUEST = '{"inputs": [{"name": "sent", "datatype": "INT32", "shape": [1], "data": [391]}]}'


def _gpus(start: Start) -> Finding:
    if not start.uses_tensorrt_llm:
        return Finding("n/a", "only the tensorrt_llm engine needs one")
    if not shutil.which("nvidia-smi"):
        raise SetupError("there is no nvidia-smi")
    query = ["--query-gpu=driver_version,name,memory.free", "--format=csv,noheader"]
    done = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True)
    gpus = [line.split(", ") for line in done.stdout.splitlines()]
    if done.returncode or not gpus:
        raise SetupError(f"nvidia-smi says: {done.stdout}{done.stderr}")
    driver = gpus[0][0]
    seen = f"driver {driver}, " + ", ".join(f"{name} ({free} free)" for _, name, free in gpus)
    # The entry point of NVIDIA's images says so where it has brought in a newer CUDA library.
    is_compatible = os.environ.get("_CUDA_COMPAT_STATUS") == "CUDA Driver OK"
    if int(driver.partition(".")[0]) < OLDEST_DRIVER and not is_compatible:
        return Finding("FAIL", seen, f"install a driver of version {OLDEST_DRIVER} or later")
    count = len(gpus)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        count = min(count, len([each for each in visible.split(",") if each not in ("", "-1")]))
    if count < start.gpus:
        remedy = "lower tensor_parallel_size, or see to --gpus and CUDA_VISIBLE_DEVICES"
        return Finding("FAIL", f"{seen}; {count} can be used, and {start.gpus} needed", remedy)
    return Finding("ok", seen)


def _triton(_: Start) -> Finding:
    """Only a real start shows that Triton's Python is this one, and gets on with its NumPy."""
    with scratch_folder() as scratch:
        command = triton_command(scratch)
        (model := scratch / "models" / "trial" / "1").mkdir(parents=True)
        (model / "model.py").write_text(_TRIAL_MODEL)
        (model.parent / "config.pbtxt").write_text(_TRIAL_CONFIG)
        flags = [
            f"--model-repository={scratch / 'models'}",
            "--disable-auto-complete-config",
            "--http-address=127.0.0.1",
            f"--http-port={choose_port('127.0.0.1', None, 0, 'nothing')}",
            "--allow-grpc=false",
            "--allow-metrics=false",
        ]
        triton = TritonProcess(command, flags)
        try:
            triton.wait_until_serving()
            answer = triton.ask("POST", "/v2/models/trial/infer", _TRIAL_REQUEST)
        finally:
            triton.stop(is_healthy=False)
    if b"[391]" not in (answer or b""):
        seen = f"{command.arguments[0]} loses the tensors of NumPy {version('numpy')}"
        return Finding("FAIL", seen, "use NumPy 1, or a Triton of 2025 or later")
    return Finding("ok", f"{command.arguments[0]} starts, and its Python has thinksplit")


def _shared_memory(start: Start) -> Finding:
    free = _free_bytes(SHARED_MEMORY_FOLDER)
    seen = f"{free // _MIB:,} MiB free"
    if start.uses_tensorrt_llm and free < _SHARED_BYTES_FOR_GPUS:
        # Several GPUs talk through it, so they cannot even start.
        return Finding("FAIL" if start.gpus > 1 else "warn", seen, MORE_SHARED_MEMORY)
    return Finding("ok", seen)


def _tmp(start: Start) -> Finding:
    check_tmp()
    seen = f"{_free_bytes(Path('/tmp')) // _MIB:,} MiB free"
    if start.uses_tensorrt_llm and os.statvfs("/tmp").f_flag & os.ST_NOEXEC:
        remedy = "mount it with exec, since kernels that are compiled there have to be loaded"
        return Finding("warn", f"{seen}, mounted noexec", remedy)
    return Finding("ok", seen)


def _free_bytes(folder: Path) -> int:
    if not os.access(folder, os.W_OK):
        raise SetupError("it cannot be written to")
    if (free := shutil.disk_usage(folder).free) < _LEAST_FREE_BYTES:
        raise SetupError(f"only {free // _MIB} MiB are free")
    return free


def _ports(start: Start) -> Finding:
    flags, _ = triton_flags(start.frontend, start.triton)
    ports = [flag.partition("=")[2] for flag in flags if flag.partition("=")[0].endswith("-port")]
    return Finding("ok", f"{start.frontend.port} is free, and Triton gets {', '.join(ports)}")


GPUS = Check("driver and GPUs", _gpus, "install NVIDIA's driver, and give Docker --gpus all")
TRITON = Check(
    "Triton", _triton, 'use deploy/Dockerfile, or pip install ".[serve]" in a new environment'
)
SHARED_MEMORY = Check("/dev/shm", _shared_memory, MORE_SHARED_MEMORY)
TMP = Check("/tmp", _tmp, "mount a writable /tmp with room in it")
PORTS = Check("ports", _ports, "stop what holds the port, or choose another")
