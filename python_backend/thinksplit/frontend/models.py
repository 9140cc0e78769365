"""The models that Triton serves: which there are, whether they can serve, and loading them."""

import asyncio
import logging
import time
from collections.abc import Collection, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from thinksplit.chat import ChatTemplate
from thinksplit.errors import RequestError, SetupError, UnavailableError
from thinksplit.frontend.channel import Channel
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.health import STUCK_SECONDS, ask_steps
from thinksplit.frontend.triton_client import Triton
from thinksplit.protocol.errors import EXPECTED_ERRORS
from thinksplit.protocol.messages import Description
from thinksplit.protocol.settings import start_timeout
from thinksplit.protocol.tensors import STEPS

log = logging.getLogger("thinksplit")

_POLL_SECONDS = 1.0
_SHUTDOWN_SECONDS = 30
"""For an engine to release its model, once the live requests have had their time."""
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
            engine_step = self.description.engine_step
            self.channels.append(Channel.open(triton, self.ensemble, engine_step, self.fail))
        return self.channels[-1]

    def card(self, name: str) -> dict[str, Any]:
        length = self.description.context_length
        note = {"plays_recordings": True} if self.description.plays_recordings else {}
        return {
            "id": name,
            "object": "model",
            "created": self.created,
            "owned_by": "thinksplit",
            "context_length": length,
            "max_model_len": length,
            "family": self.description.family,
        } | note

    def fail(self, reason: str) -> None:
        if self.failure is None:
            log.error("%s cannot serve: %s", self.description.name, reason)
        self.failure = reason
        for channel in self.channels:
            channel.fail(UnavailableError(reason))


class Models:
    def __init__(
        self, triton: Triton, chat_template: str | None = None, lora_separator: str = ""
    ) -> None:
        self._lora_separator = lora_separator
        self._triton = triton
        self._chat_template = chat_template
        self._loaded: dict[str, ServedModel] = {}
        self._ever_loaded: dict[str, ServedModel] = {}
        self._ever_listed: set[str] = set()
        self._trouble: str | None = "Triton has not answered yet"
        self._refreshing = asyncio.Lock()
        self._examinations: dict[str, asyncio.Task[str | None]] = {}
        self._change_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._changes: set[asyncio.Task[None]] = set()

    @property
    def loaded(self) -> Collection[ServedModel]:
        return self._loaded.values()

    @property
    def failure(self) -> str | None:
        """Why requests cannot be served now. Having no model loaded is no failure."""
        failures = (model.failure for model in self._loaded.values())
        return next(filter(None, failures), self._trouble)

    @property
    def is_refreshing(self) -> bool:
        return self._refreshing.locked() or not all(
            each.done() for each in self._examinations.values()
        )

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

    def cards(self) -> list[dict[str, Any]]:
        """Each model is followed by its adapters."""
        separator = self._lora_separator
        cards = []
        for name, model in self.by_name().items():
            cards.append(model.card(name))
            for adapter in model.description.adapters:
                own_name = f"{name}{separator}{adapter}" if separator else adapter
                cards.append(model.card(own_name) | {"parent": name})
        return cards

    def is_ours(self, name: str) -> bool:
        """Whether it names one of the ensembles, or a step or an adapter, even once unloaded."""
        names = set(self._ever_listed)
        for model in self._ever_loaded.values():
            names.update((model.description.name, *model.steps, *model.description.adapters))
        return name in names or any(self._adapter_in(name, each) is not None for each in names)

    def find_with_adapter(self, name: str) -> tuple[ServedModel, str | None]:
        """An adapter goes by its own name, and by its model's with the separator between."""
        named = self.by_name()
        if name in self._loaded or name in named:
            return self.find(name), None
        for model in self._loaded.values():
            if name in model.description.adapters:
                return model, name
        unknown = None
        # Either name may hold the separator itself, so the whole cannot simply be cut at it.
        for base, model in (*named.items(), *self._loaded.items()):
            if (adapter := self._adapter_in(name, base)) in model.description.adapters:
                return model, adapter
            unknown = unknown or adapter
        if unknown:
            message = f"Unknown LoRA: {unknown[:200]}; for model: {name[:200]}"
            raise RequestError(message, param="model")
        return self.find(name), None

    def _adapter_in(self, name: str, base: str) -> str | None:
        start = base + self._lora_separator
        return name.removeprefix(start) if self._lora_separator and name.startswith(start) else None

    def find(self, name: str) -> ServedModel:
        named = self.by_name()
        model = named.get(name) or self._loaded.get(name)
        if model is None and name in ("ensemble", "") and len(named) == 1:
            (model,) = named.values()
        if model is None and self._trouble:
            raise UnavailableError(self._trouble)
        if model is None:
            served = ", ".join(card["id"] for card in self.cards()) or "no model"
            message = f"Unknown model: {name[:200]}. This server has {served}."
            raise HttpError(404, message, code="model_not_found")
        return model

    async def load(self, name: str) -> ServedModel:
        known = {model.description.name: model.ensemble for model in self._ever_loaded.values()}
        ensemble = known.get(name, name)
        if ensemble.endswith(STEPS):  # Triton would start it anew, beside its live streams.
            raise RequestError(f"'{name}' is a step: load its ensemble")
        async with self._change_locks.setdefault(ensemble, asyncio.Lock()):
            if ensemble in self._loaded:
                raise RequestError(
                    f"Model '{name}' is already loaded. "
                    "Loading and unloading need --model-control-mode explicit."
                )
            seconds = start_timeout()
            late = f"'{name}' has not loaded in {seconds:g} seconds. Triton goes on loading it."
            await self._change(self._triton.load(ensemble), seconds, late)
        return self.find(ensemble)

    async def unload(self, name: str, drain_seconds: float) -> None:
        async with self._change_locks.setdefault(self.find(name).ensemble, asyncio.Lock()):
            seconds = drain_seconds + _SHUTDOWN_SECONDS
            late = (
                f"'{name}' takes no new request, but has not unloaded in {seconds:g} seconds. "
                "It does once its open requests have ended. "
                "Some releases of Triton never end one that a gRPC client has cancelled."
            )
            await self._change(self._unload(self.find(name)), seconds, late)

    async def watch(self) -> None:
        while True:
            try:
                await self.refresh()
            except Exception as error:  # Health must not stay at its last value.
                trouble = f"the models cannot be checked: {type(error).__name__}"
                if trouble != self._trouble:
                    log.exception("the models cannot be checked")
                self._trouble = trouble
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
            troubles = await self._examine_all(ensembles)
            known = self._ever_loaded
            self._loaded = {name: known[name] for name in ensembles if name in known}
            self._report(next(filter(None, troubles), None))

    async def _unload(self, model: ServedModel) -> None:
        """The ensemble goes first. Its live streams need the steps until they have finished."""
        if await self._triton.unload(model.ensemble):
            await asyncio.gather(*map(self._triton.unload, model.steps))

    async def _change(self, work: Coroutine[Any, Any, None], seconds: float, late: str) -> None:
        """Triton cannot take a load or an unload back, so one that is late goes on."""
        change = asyncio.create_task(work)
        self._changes.add(change)
        change.add_done_callback(self._changes.discard)
        await asyncio.wait([change], timeout=seconds)
        if not change.done():
            log.error("%s", late)
            change.add_done_callback(_log_late_failure)
            raise HttpError(504, late, code="timeout")
        change.result()
        await self.refresh()

    async def _examine_all(self, ensembles: list[str]) -> list[str | None]:
        """A busy model's examination outlasts this call, and holds up no later one."""
        running = self._examinations
        due = [name for name in ensembles if name not in running or running[name].done()]
        for name in due:
            running[name] = asyncio.create_task(self._examine(name))
        if due:
            await asyncio.wait([running[name] for name in due], timeout=STUCK_SECONDS)
        unknown = [name for name in ensembles if name not in self._ever_loaded]
        return [
            running[name].result() if running[name].done() else f"{name} has not answered yet"
            for name in unknown
        ]

    def _report(self, trouble: str | None) -> None:
        if trouble and trouble != self._trouble:
            log.warning("%s", trouble)
        self._trouble = trouble

    async def _examine(self, ensemble: str) -> str | None:
        """Checks a model's health. Returns why a new model cannot be listed, if it cannot."""
        model = self._ever_loaded.get(ensemble)
        try:
            if model is None:
                description = await self._describe(ensemble, [])
                model = ServedModel(ensemble, description, ChatTemplate(description.chat))
            elif await self._was_loaded_anew(model):
                for channel in model.channels:
                    channel.is_retired = True
                description = await self._describe(ensemble, model.steps)
                model.description, model.template = description, ChatTemplate(description.chat)
        except Exception as error:
            if not isinstance(error, _CANNOT_SERVE) and not (model and model.failure):
                log.exception("%s cannot be checked", ensemble)
            if await self._was_unloaded(ensemble):
                return None
            if model is None:
                return f"{ensemble} cannot serve: {error}"
            model.fail(str(error) or type(error).__name__)
        else:
            model.failure = None
            self._ever_loaded[ensemble] = model
        return None

    async def _was_loaded_anew(self, model: ServedModel) -> bool:
        """Raises unless all its steps can serve."""
        ask = partial(self._triton.check_health, model.ensemble)
        return (await ask_steps(self._triton, model.steps, ask)).steps != model.description.steps

    async def _describe(self, ensemble: str, steps: list[str]) -> Description:
        description = await ask_steps(self._triton, steps, partial(self._triton.describe, ensemble))
        if not description.max_live_requests:
            raise SetupError("its Triton runs an older release of thinksplit than this frontend")
        if self._chat_template:
            description.chat = msgspec.structs.replace(
                description.chat, template=self._chat_template
            )
        return description

    async def _was_unloaded(self, ensemble: str) -> bool:
        """Its live streams go on then, although it takes no new request."""
        try:
            return ensemble not in await self._triton.ready_ensembles()
        except UnavailableError:
            return False


def _log_late_failure(change: asyncio.Task[None]) -> None:
    if not change.cancelled() and (error := change.exception()):
        log.error("a late load or unload has failed: %s", error)
