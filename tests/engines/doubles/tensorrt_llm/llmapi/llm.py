import os
from dataclasses import fields
from itertools import takewhile
from operator import eq

from parrot import Batcher, Parrot

from .._torch.pyexecutor.sampler import TorchSampler, TRTLLMSampler
from ..executor.job import Job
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
        if args.skip_tokenizer_init and args.guided_decoding_backend:
            raise RuntimeError("Executor worker returned error") from AssertionError("no tokenizer")
        self.parrot = Parrot(model)
        self.batcher = Batcher(args.max_batch_size or 2048)
        self.sampler = TRTLLMSampler() if args.sampler_type == "TRTLLMSampler" else TorchSampler()
        self.jobs = []
        self._remembered = []

    def generate_async(
        self,
        inputs,
        sampling_params=None,
        lora_request=None,
        prompt_adapter_request=None,
        streaming=False,
    ):
        if self.batcher is None:
            raise RuntimeError("LLM is shutting down")
        if not isinstance(inputs, list) or not inputs or type(inputs[0]) is not int:
            raise TypeError(f"The inputs must be type str or list of int, but got {type(inputs)}")
        if not self.args.enable_chunked_prefill and len(inputs) > self.args.max_num_tokens:
            raise RequestError("The prompt length should not exceed max_num_tokens")
        if not streaming or lora_request or prompt_adapter_request or not sampling_params.end_id:
            raise NotImplementedError("the stand-in only streams, and has no tokenizer")
        job = Job(self, inputs, sampling_params)
        self.jobs.append(job)
        with self.batcher.lock:
            self.batcher.waiting.append(job)
        return job.result

    def shutdown(self):
        if self.batcher:
            self.batcher.close()
            self.batcher = None

    def remember(self, token_ids):
        self._remembered = [*self._remembered[-7:], token_ids]

    def recall(self, prompt_ids):
        """The KV cache is reused in whole blocks."""
        config = self.args.kv_cache_config
        shared = (sum(takewhile(bool, map(eq, prompt_ids[:-1], each))) for each in self._remembered)
        blocks = max(shared, default=0) // config.tokens_per_block
        return blocks * config.tokens_per_block if config.enable_block_reuse else 0
