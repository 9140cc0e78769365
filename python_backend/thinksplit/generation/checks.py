"""Has an engine check guides in a thread, since compiling one takes up to tenths of a second."""

import asyncio
from functools import partial
from hashlib import sha256

from thinksplit.engines.base import Engine
from thinksplit.protocol.sampling import Guide, Sampling
from thinksplit.workers import SmallFirstWorkers

_MAX_REMEMBERED = 10_000


class GuideChecker:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._thread = SmallFirstWorkers(1, "guides")
        self._passed: set[bytes] = set()
        """The choices of a request have the same guides, and so do the turns of an agent."""

    async def check(self, guide: Guide) -> None:
        """Raises what `Engine.check` does. If this is cancelled in time, nothing is compiled."""
        digest = sha256(f"{guide.kind} {guide.source}".encode()).digest()
        if digest in self._passed:
            await asyncio.sleep(0)  # A request can bring hundreds, and other streams go on.
        else:
            work = partial(self._check_once, guide, digest)
            await asyncio.wrap_future(self._thread.submit(len(guide.source), work))

    def _check_once(self, guide: Guide, digest: bytes) -> None:
        if digest not in self._passed:
            self._engine.check(Sampling(), guide)
            if len(self._passed) >= _MAX_REMEMBERED:
                self._passed.clear()
            self._passed.add(digest)
