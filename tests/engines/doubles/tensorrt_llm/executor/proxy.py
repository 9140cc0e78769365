"""The two ways from `LLM` to its worker: in this process, or through MPI and ZeroMQ."""

import queue
import threading
import uuid
from contextlib import suppress
from functools import partial

from .result import GenerationResult
from .worker import Worker


class Stats(queue.SimpleQueue):
    def take(self, timeout):
        """Like upstream's, it returns only once a wait has found nothing."""
        taken = []
        with suppress(queue.Empty):
            while True:
                taken.append(self.get(timeout=timeout))
        return taken


class InProcess:
    def __init__(self, args):
        self.stats = Stats()
        self.worker = Worker(args)
        self.worker.on_stats = self.stats.put

    def submit(self, prompt_ids, params, salt):
        number = len(self.worker.jobs)
        result = GenerationResult(params, lambda: self.worker.jobs[number].abort())
        self.worker.submit(prompt_ids, params, salt, result.deliver)
        return result

    def shutdown(self):
        self.worker.batcher.close()


class Proxy:
    """Like upstream's, it notices neither a failed spawn nor a worker that was killed."""

    def __init__(self, args):
        import zmq
        from mpi4py.futures import MPIPoolExecutor

        address = f"ipc://@stand-in-{uuid.uuid4().hex}"
        self._requests, self._responses = (zmq.Context.instance().socket(zmq.PAIR) for _ in "ab")
        self._requests.bind(f"{address}-requests")
        self._responses.bind(f"{address}-responses")
        self._pool = MPIPoolExecutor(args.tensor_parallel_size)
        ranks = range(args.tensor_parallel_size)
        futures = [self._pool.submit(worker_main, args, address) for _ in ranks]
        while not self._responses.poll(100):
            for future in filter(lambda future: future.done(), futures):
                future.result()
        self._responses.recv_pyobj()
        self._results, self.stats = [], Stats()
        threading.Thread(target=self._dispatch, daemon=True).start()

    def submit(self, prompt_ids, params, salt):
        abort = partial(self._requests.send_pyobj, len(self._results))
        self._results.append(result := GenerationResult(params, abort))
        self._requests.send_pyobj((prompt_ids, params, salt))  # With no peer, this blocks.
        return result

    def shutdown(self):
        self._requests.send_pyobj(None)
        self._pool.shutdown()

    def _dispatch(self):
        while True:
            number, response = self._responses.recv_pyobj()
            (self.stats.put if number is None else self._results[number].deliver)(response)


def worker_main(args, address):
    import zmq
    from mpi4py import MPI

    MPI.COMM_WORLD.barrier()  # So that each rank takes one of the tasks.
    worker = Worker(args)
    if MPI.COMM_WORLD.rank == 0:
        requests, responses = (zmq.Context.instance().socket(zmq.PAIR) for _ in "ab")
        requests.connect(f"{address}-requests")
        responses.connect(f"{address}-responses")
        responses.send_pyobj("ready")
        worker.on_stats = partial(_respond, responses, None)
        while (message := requests.recv_pyobj()) is not None:
            if isinstance(message, int):
                worker.jobs[message].abort()
            else:
                worker.submit(*message, partial(_respond, responses, len(worker.jobs)))
    worker.batcher.close()


def _respond(responses, number, response):
    responses.send_pyobj((number, response))
