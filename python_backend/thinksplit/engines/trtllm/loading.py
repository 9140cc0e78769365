"""Starting TensorRT-LLM's `LLM` from inside Triton's Python stub."""

import copy
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thinksplit.engines.base import EngineSetup
from thinksplit.errors import SetupError

log = logging.getLogger("thinksplit")

OLDEST_RELEASE = "1.2.0"
DEFAULT_OPTIONS = {
    # Without it, a prompt longer than max_num_tokens is refused, whatever the context length.
    "enable_chunked_prefill": True,
    # Without one, guides are dropped in silence. This is the library that checks them, too.
    "guided_decoding_backend": "llguidance",
}
# With other values the engine would not stream the token ids of one sequence.
FIXED_OPTIONS = {"backend": "pytorch", "max_beam_width": 1, "num_postprocess_workers": 0}


def load_llm(setup: EngineSetup) -> Any:
    """Blocks until the model is loaded."""
    for name, value in FIXED_OPTIONS.items():
        if setup.options.get(name) not in (None, value):
            raise SetupError(f"the tensorrt_llm engine works only with {name}: {value}")
    _point_sys_executable_at_python()
    with _signals_left_to_triton():
        try:
            import tensorrt_llm
            from tensorrt_llm.llmapi.llm_args import update_llm_args_with_extra_dict
        except Exception as error:  # Importing it loads CUDA and MPI, which fail in many ways.
            raise SetupError(
                "the tensorrt_llm engine needs an NVIDIA GPU and thinksplit's [tensorrt-llm] "
                f"extra: {_one_line(error)}"
            ) from error
        if is_older_than(OLDEST_RELEASE):
            found = tensorrt_llm.__version__
            raise SetupError(f"TensorRT-LLM {found} is too old; {OLDEST_RELEASE} is the oldest")
        log.info("loading %s with TensorRT-LLM %s", setup.model, tensorrt_llm.__version__)
        try:
            # As in trtllm-serve, this builds the nested configs. It changes what it is given.
            options = update_llm_args_with_extra_dict(
                _own_options(setup), copy.deepcopy(setup.options)
            )
            return tensorrt_llm.LLM(**options)
        except Exception as error:
            message = f"TensorRT-LLM cannot load {setup.model}: {_one_line(error)}"
            raise SetupError(message) from error


def is_older_than(release: str) -> bool:
    """A release candidate counts as older than its release, since it has only some of it."""
    import tensorrt_llm
    from packaging.version import Version

    return Version(tensorrt_llm.__version__) < Version(release)


def _own_options(setup: EngineSetup) -> dict[str, Any]:
    folder = Path(setup.model).expanduser()
    options = {
        "model": str(folder.resolve()) if folder.is_dir() else setup.model,
        "trust_remote_code": setup.trust_remote_code,
        **DEFAULT_OPTIONS,
    }
    if setup.options.get("skip_tokenizer_init"):
        del options["guided_decoding_backend"]  # It cannot start without a tokenizer.
    return options


def _one_line(error: BaseException) -> str:
    """With its cause: of a worker that ran out of memory, `LLM` says only that it failed."""
    causes = (each for each in (error, error.__cause__) if each)
    return ": ".join(" ".join(str(each).split()) for each in causes)


def _point_sys_executable_at_python() -> None:
    """MPI starts the workers with `sys.executable`, which an embedded Python can only guess."""
    if not Path(sys.executable or "").name.startswith("python"):
        name = f"python{sys.version_info.major}.{sys.version_info.minor}"
        sys.executable = str(Path(sys.prefix, "bin", name))


@contextmanager
def _signals_left_to_triton() -> Iterator[None]:
    """Off the main thread, any library that sets a signal handler would fail the whole load."""
    original = signal.signal

    def only_on_main_thread(number: int, handler: Any) -> Any:
        if threading.current_thread() is threading.main_thread():
            return original(number, handler)
        return signal.getsignal(number)

    signal.signal = only_on_main_thread  # type: ignore[assignment]
    try:
        yield
    finally:
        signal.signal = original
