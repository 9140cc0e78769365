"""Has an engine check guides in a thread, since compiling one takes up to tenths of a second."""

import asyncio
from functools import partial
from hashlib import sha256

from thinksplit.engines.base import Engine
from thinksplit.errors import RequestError
from thinksplit.protocol.errors import Failure
from thinksplit.protocol.sampling import Guide, Sampling
from thinksplit.workers import SmallFirstWorkers

_MAX_REMEMBERED = 10_000


class GuideChecker:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._thread = SmallFirstWorkers(1, "guides")
        self._verdicts: dict[bytes, Failure | None] = {}
        """The choices of a request have the same guides, and so do the turns of an agent."""

    async def check(self, guide: Guide) -> None:
        """Raises what `Engine.check` does. If this is cancelled in time, nothing is compiled."""
        digest = sha256(f"{guide.kind} {guide.source}".encode()).digest()
        try:
            refusal = self._verdicts[digest]
            await asyncio.sleep(0)  # A request can bring hundreds, and other streams go on.
        except KeyError:
            work = partial(self._check_once, guide, digest)
            refusal = await asyncio.wrap_future(self._thread.submit(len(guide.source), work))
        if refusal:
            raise refusal.exception()

    def _check_once(self, guide: Guide, digest: bytes) -> Failure | None:
        if digest not in self._verdicts:
            if len(self._verdicts) >= _MAX_REMEMBERED:
                self._verdicts.clear()
            self._verdicts[digest] = self._refusal_of(guide)
        return self._verdicts[digest]

    def _refusal_of(self, guide: Guide) -> Failure | None:
        try:
            self._engine.check(Sampling(), guide)
        except RequestError as error:
            return Failure.of(error)
        return None
