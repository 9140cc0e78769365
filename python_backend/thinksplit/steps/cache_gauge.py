"""Publishes how full the engine's KV cache is. Asking an engine can block, so a thread does it."""

import threading

from thinksplit.engines.base import HasCachePool
from thinksplit.steps.backend import log
from thinksplit.steps.metrics import Declared, Metrics

_NAME = "kv_cache_use_ratio"
_METRICS = {_NAME: Declared("GAUGE", "The share of the KV cache that live requests hold")}
_POLL_SECONDS = 1.0


class CacheGauge:
    def __init__(self, engine: HasCachePool, ensemble: str) -> None:
        self.served_name = ""
        self._engine = engine
        self._metrics = Metrics(_METRICS, ensemble)
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_publishing, name="cache", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing.set()
        self._thread.join(timeout=3)  # A dead worker may never answer.
        self._metrics.close()

    def _keep_publishing(self) -> None:
        """No stream depends on this, so a failure is only logged, once until it has passed."""
        has_failed = False
        while not self._is_closing.wait(_POLL_SECONDS):
            try:
                self._metrics.label(self.served_name)
                self._metrics.set(_NAME, self._engine.cache_use())
                has_failed = False
            except Exception as error:
                if not has_failed:
                    log.warning("the use of the KV cache could not be published: %r", error)
                has_failed = True
