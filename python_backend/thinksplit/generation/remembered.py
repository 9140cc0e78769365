"""Work on schemas, done once and in a thread, since compiling one takes tenths of a second."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from hashlib import sha256
from typing import Generic, TypeVar

from thinksplit.workers import SmallFirstWorkers

Result = TypeVar("Result")


class Remembered(Generic[Result]):
    """The choices of a request bring the same schemas, and so do the turns of an agent."""

    def __init__(self, thread: SmallFirstWorkers, capacity: int) -> None:
        self._thread = thread
        self._capacity = capacity
        self._results: OrderedDict[bytes, Result] = OrderedDict()

    async def get(self, source: bytes, work: Callable[[], Result]) -> Result:
        """The result of the work on this source. If this is cancelled in time, it is not done."""
        digest = sha256(source).digest()
        try:
            self._results.move_to_end(digest)
            result = self._results[digest]
        except KeyError:
            future = self._thread.submit(len(source), lambda: self._work_once(digest, work))
            return await asyncio.wrap_future(future)
        await asyncio.sleep(0)  # A request can bring hundreds, and other streams go on.
        return result

    def _work_once(self, digest: bytes, work: Callable[[], Result]) -> Result:
        if digest not in self._results:
            if len(self._results) >= self._capacity:
                self._results.popitem(last=False)
            self._results[digest] = work()
        return self._results[digest]
