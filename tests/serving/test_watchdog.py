"""A busy engine is never taken for a hung one, nor the other way round."""

from asyncio import sleep

import pytest

from tests.serving.rig import PIECES_TO_READ, Request, context, encode, start_scheduler
from tests.serving.test_scheduler import call
from tests.serving.virtual_clock import on_virtual_clock
from thinksplit.protocol.messages import Report


@pytest.mark.parametrize("sampling", [{}, {"thinking_token_budget": 8}], ids=["plain", "steered"])
@on_virtual_clock
async def test_reading_a_long_prompt_is_progress_also_for_those_behind_it(sampling):
    scheduler, _ = start_scheduler(stall_timeout=3)
    reading = Request(lambda chunk: scheduler.take_report(Report(renewed=[chunk.channel])))
    asked = context(5)
    asked.sampling |= sampling
    scheduler.submit(asked, encode("read"), reading)
    queued = call(scheduler, 5, "hang")
    await sleep(PIECES_TO_READ + 1)
    assert (reading.count_tokens(), reading.outcome()) == (5, "length")
    assert scheduler.failure is None and not queued.has_ended


@on_virtual_clock
async def test_the_silences_of_abandoned_requests_do_not_add_up():
    scheduler, _ = start_scheduler(stall_timeout=6)
    for _ in range(5):
        call(scheduler, 5, "hang", cancel_key="impatient")
        await sleep(4)
        scheduler.stop("impatient")
        await sleep(60)
    assert scheduler.failure is None


@on_virtual_clock
async def test_clients_that_give_up_early_do_not_hide_a_hung_engine():
    scheduler, engine = start_scheduler(stall_timeout=6)
    generate = engine.generate
    engine.generate = lambda asked: generate(type(asked)(encode("hang"), asked.max_tokens))
    call(scheduler, 5, cancel_key="impatient")
    await sleep(4)
    scheduler.stop("impatient")
    await sleep(7)
    assert scheduler.failure == "the engine hangs: no progress for 6 seconds"
