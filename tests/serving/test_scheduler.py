"""The engine step's scheduler and its ends of the channels, on a virtual clock."""

import asyncio
from asyncio import sleep
from unittest import mock

import pytest

from tests.serving.rig import STEP, Request, context, encode, start_scheduler, submit_batch
from tests.serving.virtual_clock import on_virtual_clock
from thinksplit.generation.channel import (
    IDLE_LEASE_SECONDS,
    PRIVATE_LEASE_SECONDS,
    SHARED_LEASE_SECONDS,
)
from thinksplit.protocol.errors import STOPPED, Failure
from thinksplit.protocol.messages import Report


def share(scheduler, number, tokens, order="go", **options):
    submit_batch(scheduler, "c", {number: context(tokens, **options)}, order)


def open_channel(scheduler):
    scheduler.send_through("c", request := Request())
    return request


def call(scheduler, tokens, order="go", **options):
    """A caller without a channel, whose lease is renewed as postprocessing does it."""

    def renew(chunk):
        report = Report(renewed=[chunk.channel])
        if not request.was_cancelled:
            asyncio.get_running_loop().call_later(0.25, scheduler.take_report, report)

    request = Request(renew)
    scheduler.submit(context(tokens, **options), encode(order), request)
    return request


@on_virtual_clock
async def test_a_shared_channel_takes_one_chunk_a_token_whatever_the_message_rate():
    scheduler, _ = start_scheduler(max_message_rate=1)
    request = open_channel(scheduler)
    for number in range(300):
        share(scheduler, number, 50)
    await sleep(51 * STEP + 0.001)
    assert [request.count_tokens(number) for number in range(300)] == [50] * 300
    assert 50 <= len(request.chunks) <= 51
    assert [chunk.index for chunk in request.chunks] == list(range(len(request.chunks)))


@on_virtual_clock
async def test_the_tokens_of_a_whole_answer_cause_no_chunks():
    scheduler, _ = start_scheduler()
    request = open_channel(scheduler)
    share(scheduler, 0, 200, is_streamed=False)
    await sleep(4.1)
    assert (request.count_tokens(), request.outcome()) == (200, "length")
    assert len(request.chunks) <= 7


@on_virtual_clock
async def test_private_channels_share_the_message_rate_and_lose_no_token():
    scheduler, _ = start_scheduler(max_message_rate=100)
    requests = [call(scheduler, 250) for _ in range(10)]
    await sleep(5.1)
    assert {(each.count_tokens(), each.outcome()) for each in requests} == {(250, "length")}
    assert 450 < sum(len(each.chunks) for each in requests) < 540
    assert all(each.has_ended for each in requests)


@on_virtual_clock
async def test_a_wait_in_the_pacers_line_does_not_count_against_the_lease():
    scheduler, _ = start_scheduler(max_message_rate=2)
    requests = [call(scheduler, 1500) for _ in range(40)]
    await sleep(31)
    assert {each.outcome() for each in requests} == {"length"}


@on_virtual_clock
async def test_fewer_messages_leave_while_postprocessing_is_behind():
    scheduler, _ = start_scheduler(max_message_rate=100)
    scheduler.take_report(Report(lag=1.0))
    request = call(scheduler, 250)
    await sleep(5.1)
    assert request.count_tokens() == 250 and len(request.chunks) < 60


@on_virtual_clock
async def test_a_cancelled_caller_loses_its_stream_but_a_waiting_one_does_not():
    scheduler, engine = start_scheduler()
    cancelled, waiting = call(scheduler, 5000), call(scheduler, 5, "hang")
    await sleep(1)
    cancelled.was_cancelled = True
    await sleep(PRIVATE_LEASE_SECONDS - 1)
    assert engine.running == 2
    await sleep(3)
    assert engine.running == 1 and cancelled.outcome().kind == "stopped"
    assert cancelled.has_ended and not waiting.has_ended
    gone, live = cancelled.chunks[0].channel, waiting.chunks[0].channel
    assert scheduler.take_report(Report(silent=[gone, live])) == [gone]


@on_virtual_clock
async def test_a_shared_channel_lives_only_while_its_frontend_renews_it():
    scheduler, engine = start_scheduler()
    request = open_channel(scheduler)
    share(scheduler, 0, 5000)
    for _ in range(40):
        await sleep(1)
        scheduler.take_report(Report(renewed=["c"]))
    assert engine.running == 1
    await sleep(SHARED_LEASE_SECONDS + 1)
    assert engine.running == 0 and request.has_ended and request.chunks[-1].is_last


@on_virtual_clock
async def test_an_idle_channel_ends_by_itself_with_all_its_requests():
    scheduler, _ = start_scheduler()
    first, second, presence = open_channel(scheduler), open_channel(scheduler), Request()
    scheduler.watch("c", presence)
    await sleep(IDLE_LEASE_SECONDS + 1)
    assert first.has_ended and second.has_ended and presence.has_ended
    assert [chunk.is_last for chunk in first.chunks + second.chunks] == [False, True]


@on_virtual_clock
async def test_the_very_next_chunk_after_a_frontends_death_is_final():
    scheduler, engine = start_scheduler()
    request, presence = open_channel(scheduler), Request()
    scheduler.watch("c", presence)
    share(scheduler, 0, 5000)
    await sleep(1.01)
    presence.was_cancelled, count = True, len(request.chunks)
    await sleep(0.6)
    assert len(request.chunks) == count + 1 and request.has_ended and presence.has_ended
    assert engine.running == 0


@on_virtual_clock
async def test_news_waits_for_the_request_that_it_overtook():
    scheduler, _ = start_scheduler()
    share(scheduler, 0, 3)
    await sleep(1)
    request = open_channel(scheduler)
    await sleep(0.001)
    assert (request.count_tokens(), request.outcome()) == (3, "length")


@on_virtual_clock
async def test_a_new_request_takes_over_without_losing_a_token():
    scheduler, _ = start_scheduler()
    old = open_channel(scheduler)
    share(scheduler, 0, 100)
    await sleep(1)
    new = open_channel(scheduler)
    await sleep(1.1)
    assert old.has_ended and not new.has_ended
    assert old.count_tokens() + new.count_tokens() == 100
    assert new.chunks[0].index == old.chunks[-1].index + 1


@on_virtual_clock
async def test_a_failed_send_is_repeated_with_all_its_news(caplog):
    scheduler, _ = start_scheduler()
    shared, private = open_channel(scheduler), call(scheduler, 100)
    share(scheduler, 0, 100)
    await sleep(0.5)
    shared.failing_sends = private.failing_sends = 2
    await sleep(2)
    for request in (shared, private):
        assert (request.count_tokens(), request.outcome()) == (100, "length")
    assert "shared memory is full" in caplog.text


@on_virtual_clock
async def test_a_request_that_takes_no_chunk_loses_only_its_own_stream():
    scheduler, engine = start_scheduler(max_message_rate=10)
    broken, sound = call(scheduler, 5000), call(scheduler, 500)
    broken.failing_sends = 1000
    await sleep(10.1)
    assert sound.outcome() == "length" and engine.running == 0 and not scheduler.failure


@pytest.mark.parametrize(("seconds", "survives"), [(4, True), (60, False)])
@on_virtual_clock
async def test_a_busy_channel_outlasts_failing_sends_or_ends_its_request_later(seconds, survives):
    scheduler, engine = start_scheduler()
    request = open_channel(scheduler)
    request.failing_sends = 10**6
    for number in range(400):
        share(scheduler, number, 7)
        await sleep(0.01)
    await sleep(seconds - 4)
    request.failing_sends = 0
    await sleep(1)
    outcomes = {request.outcome(number) for number in range(400)}
    lost = Failure("unavailable", "its tokens could not be sent: shared memory is full")
    assert outcomes == {"length" if survives else lost}
    assert request.has_ended != survives and engine.running == 0


@pytest.mark.parametrize("tokens", [3, 500], ids=["at its end", "in mid-stream"])
@on_virtual_clock
async def test_a_value_that_cannot_be_packed_fails_only_its_stream(tokens):
    scheduler, engine = start_scheduler()
    request, private = open_channel(scheduler), call(scheduler, tokens, "odd")
    share(scheduler, 0, tokens, "odd")
    share(scheduler, 1, 20)
    await sleep(1)
    assert "odd value" in request.outcome(0).message and "odd value" in private.outcome().message
    assert (request.count_tokens(1), request.outcome(1), engine.running) == (20, "length", 0)


@on_virtual_clock
async def test_a_stream_that_comes_after_its_channels_end_is_soon_stopped():
    scheduler, engine = start_scheduler()
    share(scheduler, 0, 5000)
    await sleep(IDLE_LEASE_SECONDS + 1)
    assert engine.running == 0


@pytest.mark.parametrize(
    ("order", "failure", "tokens"),
    [
        ("refuse", Failure("invalid_request", "the engine refuses", "prompt"), 0),
        ("fail", Failure("generation_failed", "the engine fails"), 2),
        ("surrogate", Failure("generation_failed", r"cannot open b\udcc3d"), 2),
        ("cancel", Failure("generation_failed", "the engine has cancelled the stream"), 2),
    ],
)
@on_virtual_clock
async def test_a_failure_ends_its_stream_and_spares_the_others(order, failure, tokens):
    scheduler, _ = start_scheduler()
    request = open_channel(scheduler)
    share(scheduler, 0, 20, order)
    share(scheduler, 1, 20)
    await sleep(1)
    assert (request.count_tokens(0), request.outcome(0)) == (tokens, failure)
    assert any(0 in chunk.starts for chunk in request.chunks) == bool(tokens)
    assert request.outcome(1) == "length" and not scheduler.failure


@on_virtual_clock
async def test_the_limit_counts_both_kinds_of_stream_and_a_stop_makes_room():
    scheduler, _ = start_scheduler(max_live_requests=2)
    request, stopped = open_channel(scheduler), call(scheduler, 500, cancel_key="k")
    share(scheduler, 0, 500)
    share(scheduler, 1, 5)
    await sleep(0.1)
    scheduler.stop("k")
    share(scheduler, 2, 5)
    await sleep(0.2)
    assert (request.outcome(1).kind, request.outcome(2)) == ("unavailable", "length")
    assert stopped.outcome() == Failure("stopped", STOPPED)


@on_virtual_clock
async def test_a_stop_that_comes_early_is_remembered_for_ten_minutes():
    scheduler, _ = start_scheduler()
    scheduler.stop("soon")
    scheduler.stop("late")
    await sleep(599)
    soon = call(scheduler, 1, cancel_key="soon")
    await sleep(2)
    late = call(scheduler, 1, cancel_key="late")
    await sleep(1)
    assert (soon.outcome().kind, late.outcome()) == ("stopped", "length")


@pytest.mark.parametrize("fault", ["hangs", "is broken", "scheduler has failed"])
@on_virtual_clock
async def test_a_lasting_fault_ends_every_stream_and_turns_the_step_unready(fault):
    scheduler, engine = start_scheduler(stall_timeout=2)
    shared, private = open_channel(scheduler), call(scheduler, 5, "hang")
    share(scheduler, 0, 5, "hang")
    if fault == "is broken":
        engine.is_dead = True
        call(scheduler, 5)
    elif fault == "scheduler has failed":
        engine.failure = mock.Mock(side_effect=KeyError)
    await sleep(3)
    assert fault in scheduler.failure and engine.running == 0
    for request in (shared, private, call(scheduler, 5)):
        assert request.has_ended and request.outcome() == Failure("unavailable", scheduler.failure)


@on_virtual_clock
async def test_a_requests_choices_get_in_together_or_not_at_all():
    scheduler, engine = start_scheduler(max_live_requests=5)
    request = open_channel(scheduler)
    share(scheduler, 0, 5, choices=3)
    share(scheduler, 3, 5, choices=3)
    share(scheduler, 6, 5, choices=2)
    await sleep(1)
    served = [request.outcome(number) == "length" for number in range(8)]
    assert served == [True] * 3 + [False] * 3 + [True] * 2 and len(engine.generations) == 5
