import json
import os
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path

from .._utils import is_1_3
from ..executor.proxy import InProcess, Proxy
from ..executor.result import RequestError
from .llm_args import TorchLlmArgs


class LLM:
    def __init__(self, model, **kwargs):
        if unknown := kwargs.keys() - {each.name for each in fields(TorchLlmArgs)}:
            raise ValueError(f"LLM got invalid argument: {unknown.pop()}")
        self.args = args = TorchLlmArgs(model, **kwargs)
        gpus = len(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(","))
        if gpus < (needed := args.tensor_parallel_size):
            raise RuntimeError(f"Only {gpus} GPUs are available, but {needed} are required.")
        self.reports_usage = is_1_3() and os.environ.get("TRTLLM_NO_USAGE_STATS") != "1"
        spawns = find_spec("mpi4py") and not os.environ.get("TLLM_WORKER_USE_SINGLE_PROCESS")
        try:
            self.executor = Proxy(args) if spawns else InProcess(args)
        except Exception as error:
            raise RuntimeError("Executor worker returned error") from error

    def generate_async(
        self,
        inputs,
        sampling_params=None,
        lora_request=None,
        prompt_adapter_request=None,
        streaming=False,
        cache_salt=None,
    ):
        if self.executor is None:
            raise RuntimeError("LLM is shutting down")
        if not isinstance(inputs, list) or not inputs or type(inputs[0]) is not int:
            raise TypeError(f"The inputs must be type str or list of int, but got {type(inputs)}")
        if not self.args.enable_chunked_prefill and len(inputs) > self.args.max_num_tokens:
            raise RequestError("The prompt length should not exceed max_num_tokens")
        if is_1_3() and len((cache_salt or "").encode()) > 256:
            raise ValueError("cache_salt is too long")
        if not streaming or prompt_adapter_request or not sampling_params.end_id:
            raise NotImplementedError("the stand-in only streams, and has no tokenizer")
        if lora_request:
            self._check_adapter(lora_request)
        # A cached block's key has both.
        salt = cache_salt if lora_request is None else (cache_salt, lora_request.lora_int_id)
        return self.executor.submit(inputs, sampling_params, salt)

    def get_stats(self, timeout=2):
        return self.executor.stats.take(timeout)

    def _check_adapter(self, request):
        rank = json.loads(Path(request.lora_path, "adapter_config.json").read_text())["r"]
        if not (config := self.args.lora_config) or not config.lora_target_modules:
            raise RequestError("LoRA is not enabled")
        if rank > config.max_lora_rank:
            raise RequestError("Invalid low_rank: it exceeds max_lora_rank")

    def shutdown(self):
        if self.executor:
            self.executor.shutdown()
            self.executor = None
