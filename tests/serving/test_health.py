"""The frontend's view of its models, on a virtual clock."""

import asyncio
from asyncio import sleep
from unittest import mock

import pytest

from tests.serving.rig import description
from tests.serving.virtual_clock import on_virtual_clock
from thinksplit.errors import UnavailableError
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.health import STUCK_SECONDS
from thinksplit.frontend.models import Models
from thinksplit.frontend.triton_client import Triton
from thinksplit.protocol.messages import Health
from thinksplit.protocol.settings import START_TIMEOUT_VARIABLE


class SlowTriton(Triton):
    infer = close = None

    def __init__(self):
        self.states = {"ensemble": "READY", "other": "READY"}
        self.health_seconds = {"ensemble": 0.01, "other": 0.01}
        self.change_seconds = 1
        self.failing_checks = 0
        self.moving_step = None
        self._loop = asyncio.get_running_loop()

    async def describe(self, ensemble):
        return description(ensemble)

    async def check_health(self, ensemble):
        await sleep(self.health_seconds[ensemble])
        if self.failing_checks and ensemble == "ensemble":
            self.failing_checks -= 1
            raise UnavailableError("shared memory is full")
        return Health(description(ensemble).steps)

    async def queued_seconds(self):
        return {self.moving_step: 100 * self._loop.time()} if self.moving_step else {}

    async def load(self, ensemble):
        await sleep(self.change_seconds)
        self.states[ensemble] = "READY"

    async def _begin_unload(self, model):
        if model in self.states:
            self.states[model] = "UNLOADING"
            self._loop.call_later(self.change_seconds, self.states.pop, model)

    async def _input_names(self, model):
        return ["split_config"]

    async def _states(self):
        return dict(self.states)


async def watch():
    models = Models(triton := SlowTriton())
    await models.refresh()
    triton.watcher = asyncio.create_task(models.watch())
    return triton, models


async def failures_within(seconds, models):
    seen = set()
    for _ in range(10 * seconds):
        await sleep(0.1)
        seen.add(models.failure)
    return seen - {None}


@on_virtual_clock
async def test_a_long_queue_that_moves_is_healthy_and_holds_up_no_other_model():
    triton, models = await watch()
    triton.health_seconds["ensemble"], triton.moving_step = 600, "ensemble_preprocessing"
    assert await failures_within(120, models) == set()
    triton.health_seconds["other"] = 600
    assert await failures_within(2 * STUCK_SECONDS, models)
    assert "stuck" in models.find("other").failure and not models.find("ensemble").failure


@on_virtual_clock
async def test_a_stuck_step_turns_health_red_until_it_answers():
    triton, models = await watch()
    triton.health_seconds["ensemble"] = 600
    assert await failures_within(STUCK_SECONDS, models) == set()
    await sleep(3)
    assert models.failure == f"one of its steps has been stuck for {STUCK_SECONDS} seconds"
    triton.health_seconds["ensemble"] = 0.01
    await sleep(2 * STUCK_SECONDS)
    assert models.failure is None


@pytest.mark.parametrize(("count", "expected"), [(2, set()), (3, {"shared memory is full"})])
@on_virtual_clock
async def test_a_failure_that_passes_in_a_moment_does_not_count(count, expected):
    triton, models = await watch()
    triton.failing_checks = count
    assert await failures_within(5, models) == expected


@on_virtual_clock
async def test_a_fault_in_the_watching_itself_is_red_and_logged_once(caplog):
    triton, models = await watch()
    with mock.patch.object(triton, "_states", side_effect=KeyError):
        assert await failures_within(5, models) == {"the models cannot be checked: KeyError"}
    await sleep(2)
    assert models.failure is None and len(caplog.records) == 1


@on_virtual_clock
async def test_an_unload_that_never_ends_has_a_deadline_and_holds_up_no_other():
    triton, models = await watch()
    triton.change_seconds = 3000
    unloading = asyncio.create_task(models.unload("ensemble", drain_seconds=10))
    await sleep(1)
    triton.change_seconds = 1
    await models.unload("other", drain_seconds=10)
    assert not unloading.done()
    with pytest.raises(HttpError, match="has not unloaded in 40 seconds") as late:
        await unloading
    assert late.value.status == 504
    assert (await models.load("other")).ensemble == "other"


@on_virtual_clock
async def test_a_late_load_gets_a_504_and_goes_on(monkeypatch):
    monkeypatch.setenv(START_TIMEOUT_VARIABLE, "20")
    triton, models = await watch()
    triton.change_seconds, triton.health_seconds["new"] = 60, 0.01
    with pytest.raises(HttpError, match="has not loaded in 20 seconds"):
        await models.load("new")
    await sleep(42)
    assert "new" in models.by_name()


@on_virtual_clock
async def test_statistics_that_fail_once_do_not_turn_a_busy_model_red():
    triton, models = await watch()
    triton.health_seconds["ensemble"] = 2
    triton.queued_seconds = mock.AsyncMock(side_effect=[UnavailableError("late"), *[{}] * 99])
    assert not await failures_within(10, models) and triton.queued_seconds.call_count > 1
