"""Starting TensorRT-LLM's `LLM` from inside Triton's Python stub."""

import copy
import logging
import re
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined]
from packaging.version import Version

from thinksplit.checkpoint import find_folder, read_config
from thinksplit.engines.base import EngineSetup
from thinksplit.engines.downloads import reporting_load
from thinksplit.engines.tensorrt_llm import mpi
from thinksplit.engines.tensorrt_llm.choices import OptionChoice, choose_options
from thinksplit.engines.tensorrt_llm.release import (
    check_loadable,
    check_openai,
    import_release,
    one_line,
)
from thinksplit.errors import SetupError

log = logging.getLogger("thinksplit")

# With other values the engine would not stream the token ids of one sequence.
FIXED_OPTIONS = {"backend": "pytorch", "max_beam_width": 1, "num_postprocess_workers": 0}

_OF_GUIDES = re.compile("vocab_size_padded|guided_decod|llguidance|xgrammar", re.IGNORECASE)


@dataclass(frozen=True)
class Load:
    """All that is settled, and checked, before the long load."""

    setup: EngineSetup
    """Its checkpoint has the config of the weights, also where the tokenizer is another's."""
    context_length: int
    release: Version
    options: dict[str, Any]
    choices: list[OptionChoice]

    @classmethod
    def plan(cls, setup: EngineSetup) -> "Load":
        for name, value in FIXED_OPTIONS.items():
            if setup.options.get(name) not in (None, value):
                raise SetupError(f"the tensorrt_llm engine works only with {name}: {value}")
        count_gpus(setup.options)
        model = str(setup.options.get("model") or setup.model)
        folder, checkpoint = find_folder(model), setup.checkpoint
        config = read_config(folder) or checkpoint.config
        setup = replace(setup, model=model, checkpoint=replace(checkpoint, config=config))
        context_length = setup.options.get("max_seq_len") or setup.checkpoint.context_length
        if not context_length:
            raise SetupError(
                f"found no config.json with a context length for {setup.model}; "
                "set the engine option max_seq_len"
            )
        if not setup.end_ids:
            raise SetupError(f"{setup.model} declares no end token")
        with _loading(setup.model):
            release = import_release()
            check_loadable(config, setup.options, release)
            options, choices = choose_options(setup, release)
        if folder != checkpoint.folder:
            options.setdefault("tokenizer", str(checkpoint.folder))  # Guides are compiled for it.
        return cls(setup, context_length, release, options, choices)

    def run(self) -> Any:
        """Blocks until the model is loaded, and returns the `LLM`."""
        check_openai()
        log.info("loading %s with TensorRT-LLM %s", self.setup.model, self.release)
        for choice in self.choices:
            log.log(logging.WARNING if choice.is_loss else logging.INFO, "chose %s", choice)
        model, revision = self.setup.model, self.options.get("revision")
        with reporting_load(model, _downloaded_files, revision), _loading(model):
            import tensorrt_llm

            arguments = self.arguments()
            return mpi.watching_workers(lambda: tensorrt_llm.LLM(**arguments))

    def arguments(self) -> dict[str, Any]:
        from tensorrt_llm.llmapi.llm_args import update_llm_args_with_extra_dict

        folder = Path(self.setup.model).expanduser()
        own = {
            "model": str(folder.resolve()) if folder.is_dir() else self.setup.model,
            "trust_remote_code": self.setup.trust_remote_code,
        }
        # As in trtllm-serve, this builds the nested configs. It changes what it is given.
        return dict(update_llm_args_with_extra_dict(own, copy.deepcopy(self.options)))


def count_gpus(options: Mapping[str, Any]) -> int:
    """There is a worker for each. MPI would answer a size below 1 with a riddle."""
    count = 1
    for name in ("tensor_parallel_size", "pipeline_parallel_size", "context_parallel_size"):
        size = str(options.get(name, 1))
        if not size.isdecimal() or int(size) < 1:
            raise SetupError(f"the engine option {name} must be a whole number from 1, not {size}")
        count *= int(size)
    return count


def _downloaded_files(paths: list[str]) -> Iterable[str]:
    """As in TensorRT-LLM's `download_hf_model`, which takes every form of the weights."""
    return filter_repo_objects(paths, ignore_patterns="original/**/*")


@contextmanager
def _loading(model: str) -> Iterator[None]:
    """Around whatever calls TensorRT-LLM during a load: any failure becomes one line."""
    try:
        with _signals_left_to_triton():
            yield
    except SetupError:
        raise
    except Exception as error:
        cause = one_line(error)
        if _OF_GUIDES.search(cause):
            cause += "; the engine option guided_decoding_backend: null starts without guides"
        raise SetupError(f"TensorRT-LLM cannot load {model}: {cause}") from error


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
