"""The models that Triton serves, and their health.

Triton can call a model ready while one of its steps is dead. So health is a request that passes
through all three steps but needs no room in the engine: load alone never fails it.
"""

import asyncio
import logging
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec

from thinksplit.chat import ChatTemplate
from thinksplit.errors import RequestError, SetupError, UnavailableError
from thinksplit.frontend.channel import Channel
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.triton_client import Triton
from thinksplit.protocol.errors import EXPECTED_ERRORS
from thinksplit.protocol.messages import Description
from thinksplit.protocol.tensors import STEPS

log = logging.getLogger("thinksplit")

_POLL_SECONDS = 1.0
_CANNOT_SERVE: tuple[type[Exception], ...] = (*EXPECTED_ERRORS, SetupError, msgspec.MsgspecError)


@dataclass
class ServedModel:
    ensemble: str
    description: Description
    template: ChatTemplate
    created: int = field(default_factory=lambda: int(time.time()))
    failure: str | None = None
    channels: list[Channel] = field(default_factory=list)
    """The last may be open. Any others are being read to their end."""

    @property
    def steps(self) -> list[str]:
        return [step.name for step in self.description.steps]

    def channel(self, triton: Triton) -> Channel:
        if self.failure:
            raise UnavailableError(self.failure)
        last = self.channels[-1] if self.channels else None
        if last is None or last.is_retired or not last.is_open:
            self.channels = [channel for channel in self.channels if not channel.is_over]
            self.channels.append(Channel.open(triton, self.ensemble, self.description.engine_step))
        return self.channels[-1]

    def card(self, name: str) -> dict[str, Any]:
        length = self.description.context_length
        return {
            "id": name,
            "object": "model",
            "created": self.created,
            "owned_by": "thinksplit",
            "context_length": length,
            "max_model_len": length,
            "family": self.description.family,
        }

    def fail(self, reason: str) -> None:
        if self.failure is None:
            log.error("%s cannot serve: %s", self.description.name, reason)
        self.failure = reason
        for channel in self.channels:
            channel.fail(UnavailableError(reason))


class Models:
    def __init__(self, triton: Triton, chat_template: str | None = None) -> None:
        self._triton = triton
        self._chat_template = chat_template
        self._loaded: dict[str, ServedModel] = {}
        self._ever_loaded: dict[str, ServedModel] = {}
        self._ever_listed: set[str] = set()
        self._trouble: str | None = "Triton has not answered yet"
        self._refreshing = asyncio.Lock()
        self._changing = asyncio.Lock()

    @property
    def failure(self) -> str | None:
        """Why requests cannot be served now. Having no model loaded is no failure."""
        failures = (model.failure for model in self._loaded.values())
        return next(filter(None, failures), self._trouble)

    @property
    def is_refreshing(self) -> bool:
        return self._refreshing.locked()

    @property
    def channels(self) -> list[Channel]:
        """Those on which Triton still owes a response."""
        models = self._ever_loaded.values()
        return [channel for model in models for channel in model.channels if not channel.is_over]

    def by_name(self) -> dict[str, ServedModel]:
        """An ensemble whose served name is taken goes by its name in Triton."""
        named: dict[str, ServedModel] = {}
        for model in self._loaded.values():
            name = model.description.name
            named[model.ensemble if name in named else name] = model
        return named

    def is_ours(self, name: str) -> bool:
        """Whether it names one of the ensembles or their steps, even one that was unloaded."""
        return name in self._ever_listed or any(
            name in (model.description.name, *model.steps) for model in self._ever_loaded.values()
        )

    def find(self, name: str) -> ServedModel:
        named = self.by_name()
        model = named.get(name) or self._loaded.get(name)
        if model is None and name in ("ensemble", "") and len(named) == 1:
            (model,) = named.values()
        if model is None and self._trouble:
            raise UnavailableError(self._trouble)
        if model is None:
            served = ", ".join(named) or "no model"
            message = f"Unknown model: {name[:200]}. This server has {served}."
            raise HttpError(404, message, code="model_not_found")
        return model

    async def load(self, name: str) -> ServedModel:
        known = {model.description.name: model.ensemble for model in self._ever_loaded.values()}
        ensemble = known.get(name, name)
        if ensemble.endswith(STEPS):  # Triton would start it anew, beside its live streams.
            raise RequestError(f"'{name}' is a step: load its ensemble")
        async with self._changing:
            if ensemble in self._loaded:
                raise RequestError(
                    f"Model '{name}' is already loaded. "
                    "Loading and unloading need --model-control-mode explicit."
                )
            await self._triton.load(ensemble)
            await self.refresh()
        return self.find(ensemble)

    async def unload(self, name: str) -> None:
        """The ensemble goes first. Its live streams need the steps until they have finished."""
        async with self._changing:
            model = self.find(name)
            await self._triton.unload(model.ensemble)
            await asyncio.gather(*map(self._triton.unload, model.steps))
            await self.refresh()

    async def watch(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(_POLL_SECONDS)

    async def refresh(self) -> None:
        async with self._refreshing:
            try:
                ensembles = await self._triton.ready_ensembles()
            except UnavailableError as error:
                # Live streams have calls of their own, which fail if Triton is gone.
                self._report(str(error))
                return
            self._ever_listed.update(ensembles)
            troubles = await asyncio.gather(*map(self._examine, ensembles))
            known = self._ever_loaded
            self._loaded = {name: known[name] for name in ensembles if name in known}
            self._report(next(filter(None, troubles), None))

    def _report(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble:
            log.warning("%s", trouble)
        self._trouble = trouble

    async def _examine(self, ensemble: str) -> str | None:
        """Checks a model's health. Returns why a new model cannot be listed, if it cannot."""
        model = self._ever_loaded.get(ensemble)
        try:
            if model is None:
                description = await self._describe(ensemble)
                model = ServedModel(ensemble, description, self._compile(description))
            elif (await self._triton.check_health(ensemble)).steps != model.description.steps:
                for channel in model.channels:
                    channel.is_retired = True
                description = await self._describe(ensemble)
                model.description, model.template = description, self._compile(description)
        except _CANNOT_SERVE as error:
            if await self._was_unloaded(ensemble):
                return None
            if model is None:
                return f"{ensemble} cannot serve: {error}"
            model.fail(str(error))
        else:
            model.failure = None
            self._ever_loaded[ensemble] = model
        return None

    async def _describe(self, ensemble: str) -> Description:
        description = await self._triton.describe(ensemble)
        if not description.steps:
            raise SetupError("its Triton runs an older release of thinksplit than this frontend")
        return description

    async def _was_unloaded(self, ensemble: str) -> bool:
        """Its live streams go on then, although it takes no new request."""
        try:
            return ensemble not in await self._triton.ready_ensembles()
        except UnavailableError:
            return False

    def _compile(self, description: Description) -> ChatTemplate:
        template = self._chat_template or description.chat.template
        return ChatTemplate(msgspec.structs.replace(description.chat, template=template))
