"""What runs on the GPUs. Only the first rank generates."""

from itertools import takewhile
from operator import eq

from parrot import Batcher, Parrot

from .._torch.pyexecutor import py_executor_creator
from .._torch.pyexecutor.sampler import TorchSampler, TRTLLMSampler
from .job import Job


class Worker:
    def __init__(self, args):
        self.args = args
        self.prefills_in_chunks = py_executor_creator.load(args)
        self.parrot = Parrot(args.model, args.tokenizer)
        self.batcher = Batcher(args.max_batch_size, Job.allocate, self._report)
        self.sampler = TRTLLMSampler() if args.sampler_type == "TRTLLMSampler" else TorchSampler()
        self.jobs = []
        self._remembered = []

    def submit(self, *request):
        self.jobs.append(job := Job(self, *request))
        with self.batcher.lock:
            self.batcher.waiting.append(job)

    def _report(self, jobs):
        """The jobs that have just ended still count, so the last report never says 0."""
        if self.args.enable_iter_perf_stats:
            config = self.args.kv_cache_config
            size = config.tokens_per_block
            used = sum(-(-(len(job.prompt_ids) + len(job.output_ids)) // size) for job in jobs)
            cache = {"usedNumBlocks": used, "maxNumBlocks": (config.max_tokens or 2**17) // size}
            self.on_stats({"numActiveRequests": len(jobs), "kvCacheStats": cache})

    def remember(self, token_ids, salt):
        self._remembered = [*self._remembered[-15:], (token_ids, salt)]

    def recall(self, prompt_ids, salt):
        """The KV cache is reused in whole blocks, among requests of the same salt."""
        config = self.args.kv_cache_config
        known = (token_ids for token_ids, its_salt in self._remembered if its_salt == salt)
        shared = (sum(takewhile(bool, map(eq, prompt_ids[:-1], each))) for each in known)
        blocks = max(shared, default=0) // config.tokens_per_block
        return blocks * config.tokens_per_block if config.enable_block_reuse else 0
