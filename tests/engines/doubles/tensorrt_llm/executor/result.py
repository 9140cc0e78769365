import asyncio
from dataclasses import dataclass, field


class RequestError(RuntimeError):
    pass


@dataclass(slots=True)
class Logprob:
    logprob: float
    rank: int | None = None


@dataclass(slots=True)
class CompletionOutput:
    index: int
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[dict[int, Logprob]] = field(default_factory=list)
    finish_reason: str | None = None


class GenerationResult:
    """Each step of iteration applies one response to this same object."""

    def __init__(self, sampling_params, abort):
        self.outputs = [CompletionOutput(0)]
        self.cached_tokens = 0
        self.sampling_params = sampling_params
        self._abort = abort
        self._done = False
        self._loop = asyncio.get_running_loop()
        self._responses = asyncio.Queue()

    @property
    def finished(self):
        return self._done

    def abort(self):
        self._abort()

    def deliver(self, response):
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._responses.put_nowait, response)

    def __aiter__(self):
        return self

    async def __anext__(self):
        if self._done:
            raise StopAsyncIteration
        response = await self._responses.get()
        if isinstance(response, str):
            raise RequestError(response)
        token_ids, logprobs, reason, self.cached_tokens = response
        output = self.outputs[0]
        output.token_ids.extend(token_ids)
        output.logprobs += logprobs
        if reason == "stop_words" and not self.sampling_params.include_stop_str_in_output:
            output.token_ids = output.token_ids[:-1]
        output.finish_reason = {"end_id": "stop", "stop_words": "stop", "max_tokens": "length"}.get(
            reason, reason
        )
        self._done = reason is not None
        return self
