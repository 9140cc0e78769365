"""From an API's request to its bytes, through both ends of a channel, on a virtual clock."""

import asyncio
import gc
import json
from asyncio import gather, sleep
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.server.chatting import sse_data
from tests.serving.rig import WORD, encode, start_scheduler
from tests.serving.virtual_clock import on_virtual_clock
from tests.serving.wire import Wire
from thinksplit.errors import RequestError, UnavailableError
from thinksplit.frontend import run_response
from thinksplit.frontend.apis.completions import CompletionRequest
from thinksplit.frontend.body_stream import BodyStream
from thinksplit.frontend.channel import UPDATES_PER_REQUEST, Channel
from thinksplit.frontend.errors import HttpError
from thinksplit.frontend.reading_pace import ReadingPace
from thinksplit.frontend.run import Run
from thinksplit.frontend.run_response import IGNORED_FIELDS_HEADER, RunResponse
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.split.events import Content
from thinksplit.split.stream import Stream


def connect(**settings):
    wire = Wire(**settings)
    return wire, Channel.open(wire, "ensemble", "tensorrt_llm", wire.channel_failures.append)


async def ask(channel, max_tokens, prompt="go", *, client=None, settings=None, **fields):
    """The response as an HTTP client gets it. `client` can leave, stall or break its writer."""
    client = SimpleNamespace(**{"stays": 3000, "stalls": 0, "writer": None} | (client or {}))
    settings = settings or FrontendSettings()
    request = CompletionRequest(
        **{"prompt": prompt, "max_tokens": max_tokens, "stream": True} | fields
    )
    job, writer = request.job(None, settings), request.writer("model", settings)
    writer.write = client.writer or writer.write
    run = Run(channel, job, writer.id, settings.defaults)
    run.start(on_end=lambda _: None)
    sent = []

    async def receive():
        await sleep(client.stays)
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)
        if len(sent) == 2:
            await sleep(client.stalls)

    await RunResponse(run, writer, job.stream, keep_alive_seconds=15)(
        {"type": "http"}, receive, send
    )
    raw = b"".join(message.get("body", b"") for message in sent).decode()
    data = sse_data(raw.splitlines()) if job.stream else [json.loads(raw)]
    choices = [choice for each in data for choice in each.get("choices", [])]
    return SimpleNamespace(
        raw=raw,
        headers=dict(sent[0]["headers"]),
        choices=choices,
        text="".join(choice["text"] for choice in choices),
        ending=data[-1]["error"]["message"]
        if "error" in data[-1]
        else choices[-1]["finish_reason"],
    )


async def assert_all_ends(wire, channel):
    await sleep(3)
    assert channel.is_over and wire.engine.running == wire.states.live_streams == 0
    assert all(request.has_ended for request in wire.requests)


@pytest.mark.parametrize("delay", [0, 0.03], ids=["in order", "overtaken by its successor"])
@on_virtual_clock
async def test_texts_stay_whole_while_the_channel_changes_requests(delay):
    wire, channel = connect()
    wire.first_request_delay = delay
    long = 3 * UPDATES_PER_REQUEST + 10
    answers = await gather(ask(channel, long), ask(channel, 7), ask(channel, long, stream=False))
    assert [each.text for each in answers] == [WORD * long, WORD * 7, WORD * long]
    assert 3 <= len([request for request in wire.requests if request.chunks]) <= 4
    await assert_all_ends(wire, channel)


@on_virtual_clock
async def test_a_stream_goes_on_while_its_ensemble_unloads():
    wire, channel = connect()
    asking = asyncio.create_task(ask(channel, 3 * UPDATES_PER_REQUEST))
    await sleep(1)
    wire.is_unloading = True
    with pytest.raises(UnavailableError, match="not ready"):
        await ask(channel, 5)
    assert (await asking).text == WORD * 3 * UPDATES_PER_REQUEST
    await assert_all_ends(wire, channel)


@on_virtual_clock
async def test_a_request_that_waits_long_in_preprocessing_keeps_its_channel_open():
    wire, channel = connect()
    wire.submit_seconds = 60
    assert (await ask(channel, 3)).text == WORD * 3


@on_virtual_clock
async def test_choices_logprobs_and_ignored_fields_arrive():
    _, channel = connect()
    answer = await ask(channel, 4, n=2, logprobs=0, seed=1)
    for index in (0, 1):
        own = [choice["logprobs"] for choice in answer.choices if choice["index"] == index]
        assert [value for each in own for value in each["token_logprobs"]] == [-0.5] * 4
    assert answer.headers[IGNORED_FIELDS_HEADER.encode()] == b"seed"


@on_virtual_clock
async def test_a_stop_string_stops_the_engine():
    wire, channel = connect()
    answer = await ask(channel, 5000, stop="ide")
    assert (answer.text, answer.ending, wire.engine.running) == (" t", "stop", 0)


@pytest.mark.parametrize("stream", [False, True])
@on_virtual_clock
async def test_a_refusal_comes_before_the_response_with_its_param(stream):
    wire, channel = connect()
    with pytest.raises(RequestError) as refusal:
        await ask(channel, 5000, ["go", "refuse"], stream=stream)
    assert HttpError.of(refusal.value).body()["error"]["param"] == "prompt"
    await assert_all_ends(wire, channel)


@on_virtual_clock
async def test_a_frontends_default_max_tokens_yields_to_min_tokens():
    _, channel = connect()
    settings = FrontendSettings(sampling_defaults={"max_tokens": 5})
    assert (await ask(channel, None, settings=settings)).text == WORD * 5
    assert (await ask(channel, None, settings=settings, min_tokens=9)).text == WORD * 9
    with pytest.raises(RequestError, match="min_tokens"):
        await ask(channel, 5, min_tokens=9)


@pytest.mark.parametrize(
    ("submit_seconds", "endings"), [(0.001, ["aborted"]), (2, [])], ids=["running", "not started"]
)
@on_virtual_clock
async def test_a_client_that_leaves_stops_the_engine(submit_seconds, endings):
    wire, channel = connect()
    wire.submit_seconds = submit_seconds
    with pytest.raises(HttpError, match="disconnected"):
        await ask(channel, 5000, stream=False, client={"stays": 1})
    await sleep(1.1)
    assert wire.engine.running == 0 and [each.ending for each in wire.records] == endings
    await assert_all_ends(wire, channel)


@on_virtual_clock
async def test_a_slow_reader_is_ended_with_its_text_and_holds_nobody_up(monkeypatch):
    monkeypatch.setattr(run_response, "MAX_BACKLOG_BYTES", 20_000)
    wire, channel = connect()
    slow = asyncio.create_task(ask(channel, 5000, client={"stalls": 60}))
    assert (await asyncio.wait_for(ask(channel, 500), 10.1)).ending == "length"
    assert wire.engine.running == 0
    assert "too slowly" in (await slow).ending and (await slow).text.startswith(WORD * 50)


@on_virtual_clock
async def test_a_silent_stream_gets_comments():
    _, channel = connect()
    answer = await ask(channel, 5, "hang", client={"stays": 50})
    assert answer.raw.count(": alive\n\n") == 3


@on_virtual_clock
async def test_a_fault_in_the_engine_or_a_writer_spares_the_other_streams(caplog):
    wire, channel = connect()
    writer = mock.Mock(side_effect=[b"", KeyError("a secret")])
    failed, unwritten, sound = await gather(
        ask(channel, 5000, "fail"), ask(channel, 5000, client={"writer": writer}), ask(channel, 20)
    )
    assert (failed.text, failed.ending) == (WORD * 2, "the engine fails")
    assert unwritten.ending == "internal error: KeyError" and "a secret" in caplog.text
    assert (sound.text, sound.ending) == (WORD * 20, "length")
    await assert_all_ends(wire, channel)


@pytest.mark.parametrize("method", ["__init__", "feed", "finish"])
@on_virtual_clock
async def test_a_fault_in_splitting_spares_the_other_streams(method, monkeypatch):
    real, faults = getattr(Stream, method), [KeyError("once")]

    def faulty(*arguments):
        if faults:
            raise faults.pop()
        return real(*arguments)

    monkeypatch.setattr(Stream, method, faulty)
    wire, channel = connect()
    asking = [ask(channel, 20, stream=False) for _ in range(3)]
    failed, *sound = await gather(*asking, return_exceptions=True)
    assert "splitting failed" in str(failed) and [each.text for each in sound] == [WORD * 20] * 2
    assert method == "__init__" or [each.ending for each in wire.records].count("error") == 1
    await assert_all_ends(wire, channel)


@pytest.mark.parametrize("what", ["lost_chunk", "lost_update"])
@on_virtual_clock
async def test_a_lost_message_fails_its_streams_and_never_passes_as_a_shorter_text(what):
    wire, channel = connect()
    setattr(wire, what, 5)
    answers = await gather(*(ask(channel, tokens) for tokens in (5, 6, 7, 5000)))
    for answer, tokens in zip(answers, (5, 6, 7, 5000), strict=True):
        assert answer.ending != "length" or answer.text == WORD * tokens
    assert answers[-1].ending != "length" and not channel.is_open
    await assert_all_ends(wire, channel)


@pytest.mark.parametrize("what", ["lost_chunk", "lost_update"])
@on_virtual_clock
async def test_a_stream_ends_although_its_channels_very_last_news_is_lost(what):
    wire, channel = connect()
    await ask(channel, 2)
    last = wire.requests[0].chunks[-1].index
    wire, channel = connect()
    setattr(wire, what, last)
    assert (await asyncio.wait_for(ask(channel, 2), 4)).ending != "length"
    await assert_all_ends(wire, channel)


@pytest.mark.parametrize("pause", [0, 1], ids=["at once", "joined with later updates"])
@on_virtual_clock
async def test_an_update_that_cannot_be_packed_fails_only_its_stream(pause, monkeypatch):
    real, odd = Stream.feed, [[Content("\ud800")]]
    monkeypatch.setattr(Stream, "feed", lambda *given: odd.pop() if odd else real(*given))
    wire, channel = connect()
    wire.reading_pause = pause
    failed, sound = await gather(ask(channel, 5000), ask(channel, 20), return_exceptions=True)
    assert "splitting failed" in str(failed) and sound.text == WORD * 20
    await assert_all_ends(wire, channel)


@on_virtual_clock
async def test_a_stream_is_stopped_if_its_submission_fails_after_the_engine_has_taken_it():
    wire, channel = connect()
    other = asyncio.create_task(ask(channel, 500))
    await sleep(1)
    wire.fails_after_submitting = True
    with pytest.raises(UnavailableError, match="broken"):
        await ask(channel, 5000, stream=False)
    await sleep(1)
    assert wire.engine.running == 1 and (await other).text == WORD * 500


@on_virtual_clock
async def test_a_retired_channel_finishes_its_streams_on_the_step_that_was_replaced():
    wire, channel = connect()
    asking = asyncio.create_task(ask(channel, 1000))
    await sleep(1)
    wire.scheduler, _ = start_scheduler()
    channel.is_retired = True
    assert (await asking).text == WORD * 1000


@on_virtual_clock
async def test_streams_end_with_the_reason_when_the_engine_step_gives_up():
    wire, channel = connect(stall_timeout=2)
    assert "the engine hangs" in (await ask(channel, 5, "hang")).ending
    await assert_all_ends(wire, channel)


@pytest.mark.parametrize("refuses_requests", [True, False])
@on_virtual_clock
async def test_streams_fail_if_triton_drops_their_chunks_without_a_word(refuses_requests):
    wire, channel = connect(stall_timeout=5)
    asking = asyncio.create_task(ask(channel, 5000, "hang"))
    await sleep(1)
    wire.drops_chunks, wire.refuses_requests = True, refuses_requests
    assert (await asyncio.wait_for(asking, 15)).ending == "Triton has stopped answering"
    await sleep(0.1)
    assert channel.is_over


@pytest.mark.parametrize("stream", [True, False])
@on_virtual_clock
async def test_live_streams_finish_although_triton_takes_no_more_requests(stream):
    wire, channel = connect()
    asking = asyncio.create_task(ask(channel, 1250, stream=stream))
    await sleep(1)
    wire.refuses_requests = True
    assert (await asking).text == WORD * 1250


@on_virtual_clock
async def test_waiting_requests_share_a_batch_but_not_large_or_abandoned_ones():
    wire, channel = connect()
    wire.submit_seconds, large = 1, "long " * 2000
    first = asyncio.create_task(ask(channel, 1, "first"))
    await sleep(0.1)
    one, left, _, three = await gather(
        ask(channel, 1, "one"),
        ask(channel, 2, "left", client={"stays": 0.1}),
        ask(channel, 2, large),
        ask(channel, 3, "three of them"),
        return_exceptions=True,
    )
    assert wire.batches == [["first"], [large], ["one", "three of them"]]
    assert [each.text for each in (await first, one, three)] == [WORD, WORD, WORD * 3]
    assert left.status == 499 and wire.engine.generations[-1].prompt_ids == encode("three of them")
    await assert_all_ends(wire, channel)


@on_virtual_clock
async def test_a_batch_is_bounded_by_its_text_and_a_large_requests_prompts_travel_together():
    wire, channel = connect()
    prompt = "long " * 1600
    await gather(ask(channel, 1, [prompt] * 3), *(ask(channel, 1, prompt) for _ in range(20)))
    assert [len(each) for each in wire.batches] == [3, 9, 9, 2]


@on_virtual_clock
async def test_a_client_that_leaves_before_its_admission_stops_the_planning(monkeypatch):
    planned = []

    async def plan_slowly(*_):
        planned.append(await sleep(2))

    wire, channel = connect()
    monkeypatch.setattr(wire.scheduler._planner, "plan", plan_slowly)
    with pytest.raises(HttpError, match="disconnected"):
        await ask(channel, 1, client={"stays": 0.1})
    await assert_all_ends(wire, channel)
    assert not planned


@on_virtual_clock
async def test_choices_are_submitted_once_and_differ_in_their_seeds():
    wire, channel = connect()
    await ask(channel, 1, n=3, seed=-2)
    assert wire.batches == [["go"]]
    assert [each.sampling.seed for each in wire.engine.generations] == [2**64 - 2, 2**64 - 1, 0]


@on_virtual_clock
async def test_updates_that_waited_leave_as_one_chunk_with_all_that_they_held():
    wire, channel = connect()
    wire.reading_pause = 1
    whole, failed = await gather(ask(channel, 9, logprobs=0, seed=1), ask(channel, 9, "fail"))
    (choice,) = whole.choices
    assert (choice["text"], choice["logprobs"]["token_logprobs"]) == (WORD * 9, [-0.5] * 9)
    assert whole.headers[IGNORED_FIELDS_HEADER.encode()] == b"seed"
    assert (failed.text, failed.ending) == (WORD * 2, "the engine fails")
    await assert_all_ends(wire, channel)


def test_only_a_run_of_long_turns_changes_the_reading_pace():
    pace = ReadingPace()
    turns = [0.001, 2, 0.001, 0.001, 0.001, 0.001] + [0.04] * 3 + [0.05] * 5 + [9] * 3 + [0.001] * 3
    assert [pace.spacing for each in turns if pace.note_turn(each)] == [0.12, 0.25, 0]


@on_virtual_clock
async def test_a_busy_frontend_gets_fewer_chunks_and_all_the_text():
    wire, channel = connect()
    channel._pace = SimpleNamespace(spacing=0.2, note_turn=lambda _: True)
    assert (await ask(channel, 200)).text == WORD * 200
    times = [chunk.sent_at for request in wire.requests for chunk in request.chunks]
    assert len(times) > 5 and min(map(float.__sub__, times[2:], times[1:])) > 0.199


@pytest.mark.parametrize("tokens", [1, 20])
@on_virtual_clock
async def test_a_served_request_leaves_nothing_for_the_garbage_collector(tokens):
    _, channel = connect()
    gc.collect()
    gc.disable()
    try:
        await ask(channel, tokens)
        await sleep(0.1)
        assert not [each for each in gc.get_objects() if type(each) is Run]
    finally:
        gc.enable()


@on_virtual_clock
async def test_a_comment_that_cannot_be_written_ends_its_stream_with_a_log_line(
    monkeypatch, caplog
):
    write = BodyStream.write
    monkeypatch.setattr(
        BodyStream, "write", lambda body, data: 1 / 0 if b": alive" in data else write(body, data)
    )
    wire, channel = connect()
    answer = await ask(channel, 3000)
    assert "ZeroDivisionError" in answer.ending and "ZeroDivisionError" in caplog.text
    await assert_all_ends(wire, channel)
