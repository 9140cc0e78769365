"""A causal language model, as a function from new tokens and a KV cache to logits."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any

import torch

from thinksplit.engines.adapters import Adapter
from thinksplit.engines.transformers.adapters import LoadedAdapters
from thinksplit.engines.transformers.caches import CachedPrefix
from thinksplit.errors import SetupError

log = logging.getLogger("thinksplit")


class Model:
    def __init__(
        self, network: Any, prefill_tokens: int, adapters: Mapping[str, Adapter] = {}
    ) -> None:
        self._network = network
        self._adapters = LoadedAdapters(network, adapters)
        self.input_ids = range(network.get_input_embeddings().num_embeddings)
        parameters = inspect.signature(network.forward).parameters
        # Logits for every token of a piece would take more memory than its cache does.
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        # transformers renamed this in the course of version 5.
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"

        trial = CachedPrefix()
        self.logit_count = len(self.read(trial, [0]))
        if trial.cache is None:
            raise SetupError(f"the transformers engine cannot run {type(network).__name__} models")
        self.prefill_tokens = prefill_tokens if self._can_read_in_pieces() else None
        """None if a prompt must be read whole, into an empty cache."""

    @torch.inference_mode()
    def read(self, prefix: CachedPrefix, token_ids: list[int]) -> torch.Tensor:
        """Add tokens to the prefix. Returns the logits of the next one, in float32 on the CPU."""
        self._adapters.use(prefix.lora)
        output = self._network(
            input_ids=torch.tensor([token_ids], device=self._network.device),
            use_cache=True,
            **{self._cache_name: prefix.cache},
            **self._last_only,
        )
        prefix.cache = output.get(self._cache_name)
        prefix.token_ids += token_ids
        logits: torch.Tensor = output.logits[0, -1].float().cpu()
        return logits

    def _can_read_in_pieces(self) -> bool:
        """Some recurrent layers drop their state when they are given several tokens at once."""
        if not getattr(self._network, "_is_stateful", False):
            return True

        def logits_after(*pieces: list[int]) -> torch.Tensor:
            prefix = CachedPrefix()
            return [self.read(prefix, piece) for piece in pieces][-1]

        start = [1, 2, 3, 4, 5, 6]
        whole = logits_after([*start, 7, 8])
        rounding = (logits_after(start, [7], [8]) - whole).norm() + 1e-5 * whole.norm()
        try:
            agrees = bool((logits_after(start, [7, 8]) - whole).norm() <= 4 * rounding)
        except (RuntimeError, ValueError):
            agrees = False
        if not agrees:
            log.warning("this model reads each prompt whole, so a long one delays other streams")
        return agrees
