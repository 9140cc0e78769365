"""The frontend under `serve`, which listens while its Triton still loads."""

import asyncio
from collections.abc import Callable

from thinksplit.errors import UnavailableError
from thinksplit.frontend.models import Models, ServedModel
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.frontend.triton_client import Triton

STILL_LOADING = "the model is still loading"

HasLoaded = Callable[[], bool]
"""It may block for a moment, and raises a `SetupError` once the load has failed."""


class AwaitedModels(Models):
    """Triton is asked nothing during its load, since until then its port may be another's."""

    def __init__(self, triton: Triton, settings: FrontendSettings, has_loaded: HasLoaded) -> None:
        super().__init__(triton, settings.chat_template, settings.lora_separator)
        self._trouble = STILL_LOADING
        self._has_loaded = has_loaded
        self._is_awaited = True

    async def wait(self, is_wanted: Callable[[], bool]) -> None:
        while not await asyncio.to_thread(self._has_loaded):
            await asyncio.sleep(0.1)
            if not is_wanted():
                return
        self._is_awaited = False
        await self.refresh()

    async def refresh(self) -> None:
        if not self._is_awaited:
            await super().refresh()

    async def load(self, name: str) -> ServedModel:
        if self._is_awaited:
            raise UnavailableError(STILL_LOADING)
        return await super().load(name)
