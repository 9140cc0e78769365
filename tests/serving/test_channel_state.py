"""Postprocessing's end of the channels."""

from types import SimpleNamespace

from tests.serving.rig import WORD, encode, model
from thinksplit.protocol.messages import Chunk, End, Report, SplitContext, Start
from thinksplit.split.events import Content, Finish
from thinksplit.steps import stream_state
from thinksplit.steps.channel_state import ChannelStates


def chunk(index, **fields):
    start = Start(SplitContext(request_id="id", received_at=0, is_streamed=True), [])
    news = {"starts": {0: start} if index == 0 else {}, "tokens": {0: encode(WORD)}}
    return Chunk(channel="c", index=index, sent_at=0, **news | fields)


def take(states, *chunks, now=0):
    return states.state_for(chunks[-1], now).take(list(chunks))


def test_chunks_that_waited_together_get_one_update():
    states = ChannelStates(model()[1], [].append)
    update = take(states, chunk(0), chunk(1), chunk(2, ends={0: End("stop")}, is_last=True))
    assert update.updates[0].events == [Content(WORD * 3), Finish("stop", 3, 0)]
    assert states.live_streams == 0


def test_only_a_private_channel_is_renewed_and_only_for_a_chunk():
    for is_shared, renewed in ((False, ["c"]), (True, [])):
        states = ChannelStates(model()[1], [].append)
        take(states, chunk(0, is_shared=is_shared))
        assert states.take_report(0.25) == Report(renewed=renewed)
        assert states.take_report(0.5) == Report()


def test_a_silent_channel_is_dropped_only_once_the_engine_step_has_closed_it():
    records = []
    states = ChannelStates(model()[1], records.append)
    take(states, chunk(0))
    assert states.take_report(500).silent == ["c"]
    states.reap([], 500)
    states.reap(["c"], 501)
    assert states.live_streams == 1
    states.reap(["c"], 505)
    assert states.live_streams == 0 and [each.ending for each in records] == ["aborted"]


def test_a_stream_waits_until_its_first_token():
    states = ChannelStates(model()[1], [].append)
    take(states, chunk(0, tokens={}))
    assert (states.live_streams, states.waiting_streams) == (1, 1)
    take(states, chunk(1))
    assert (states.live_streams, states.waiting_streams) == (1, 0)


def test_the_time_between_tokens_leaves_out_the_wait_for_the_first(monkeypatch):
    records = []
    states = ChannelStates(model()[1], records.append)
    five = {0: encode(WORD) * 5}
    arrivals = {30: chunk(0, tokens=five), 32: chunk(1, tokens=five, ends={0: End("stop")})}
    for now, each in arrivals.items():
        monkeypatch.setattr(stream_state, "time", SimpleNamespace(monotonic=lambda now=now: now))
        take(states, each)
    assert (records[0].first_token_seconds, records[0].seconds_between_tokens) == (30, 0.4)


def test_lag_is_reported_until_it_is_over():
    states = ChannelStates(model()[1], [].append)
    take(states, chunk(0, is_last=True), now=2)
    assert [states.take_report(2).lag for _ in range(3)] == [2, 0, None]
