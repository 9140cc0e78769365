"""Whatever happens, and in whatever order, each stream and each request ends exactly once."""

import asyncio
from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.serving.rig import Request, context, encode, model, start_scheduler, submit_batch
from tests.serving.virtual_clock import VirtualLoop
from thinksplit.generation.channel import SHARED_LEASE_SECONDS
from thinksplit.protocol.errors import Failure
from thinksplit.protocol.messages import Batch, Report, StreamId

FRONTENDS = st.sampled_from([0, 1])
ORDERS = st.sampled_from(["go", "go", "fail", "hang", "refuse", "odd", "cancel"])
TOKENS = st.sampled_from([1, 4, 60, 5000])
KEYS = st.sampled_from(["a", "b"])


class Frontend:
    """As the real one, it opens a new channel once the engine step has closed the old."""

    def __init__(self, machine):
        self.key = f"channel {len(machine.requests)}"
        self.presence = machine.new_request()
        self.is_open = True
        self.submitted = 0
        self.short = {}
        """The streams that end by themselves within two seconds, with their lengths."""
        self.chunks = []
        self._machine = machine
        machine.frontends.append(self)
        machine.do(machine.scheduler.watch, self.key, self.presence)
        self.read()

    def read(self):
        request = self._machine.new_request(self.chunks.append)
        self._machine.do(self._machine.scheduler.send_through, self.key, request)

    def new_streams(self, count):
        self.submitted += count
        return self.submitted - count


class SchedulerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.loop = VirtualLoop()
        self.requests, self.callers, self.frontends, self.current = [], [], [], {}
        self.scheduler, self.engine = self.do(
            start_scheduler, max_live_requests=5, max_message_rate=20, stall_timeout=8
        )

    def do(self, function, *arguments, **options):
        async def on_loop():
            return function(*arguments, **options)

        return self.loop.run_until_complete(on_loop())

    def new_request(self, on_chunk=None):
        self.requests.append(request := Request(on_chunk))
        return request

    def frontend(self, which):
        known = self.current.get(which)
        if not known or not known.is_open or known.presence.has_ended:
            self.current[which] = Frontend(self)
        return self.current[which]

    @rule(
        which=FRONTENDS, order=ORDERS, tokens=TOKENS, is_streamed=st.booleans(), n=st.integers(1, 3)
    )
    def submit(self, which, order, tokens, is_streamed, n):
        frontend = self.frontend(which)
        first = frontend.new_streams(n)
        request = context(tokens, is_streamed=is_streamed, choices=n)
        self.do(submit_batch, self.scheduler, frontend.key, {first: request}, order)
        if order != "hang" and tokens <= 60:
            frontend.short |= dict.fromkeys(range(first, first + n), tokens)

    @rule(which=FRONTENDS)
    def refuse_in_preprocessing(self, which):
        frontend = self.frontend(which)
        refusals = {frontend.new_streams(1): Failure("invalid_request", "no")}
        self.do(self.scheduler.submit_batch, Batch(frontend.key, refusals=refusals), [])

    @rule(order=ORDERS, tokens=TOKENS, is_streamed=st.booleans(), key=KEYS)
    def call_without_a_channel(self, order, tokens, is_streamed, key):
        self.callers.append(sender := self.new_request())
        request = context(tokens, is_streamed=is_streamed, cancel_key=key)
        self.do(self.scheduler.submit, request, encode(order), sender)

    @rule(key=KEYS)
    def stop(self, key):
        self.do(self.scheduler.stop, key)

    @rule(which=FRONTENDS, number=st.integers(0, 3))
    def cancel(self, which, number):
        key = self.frontend(which).key
        self.do(self.scheduler.take_report, Report([key], [StreamId(key, number)]))

    @rule(which=FRONTENDS)
    def change_requests(self, which):
        self.frontend(which).read()

    @rule(which=FRONTENDS, is_killed=st.booleans())
    def leave(self, which, is_killed):
        frontend = self.frontend(which)
        frontend.is_open, frontend.presence.was_cancelled = False, is_killed
        if not is_killed:
            self.do(self.scheduler.take_report, Report(closed=[frontend.key]))

    @precondition(lambda self: len(self.requests) > 8)
    @rule()
    def kill_the_engine(self):
        self.engine.is_dead = True

    @precondition(lambda self: self.requests)
    @rule(back=st.integers(1, 4))
    def fail_a_send(self, back):
        self.requests[-back:][0].failing_sends = 2

    @rule(seconds=st.sampled_from([0, 0.001, 0.02, 0.1, 1, 4]))
    def wait(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))

    @invariant()
    def nothing_follows_a_streams_end(self):
        for chunks in [each.chunks for each in self.frontends + self.callers]:
            assert [chunk.index for chunk in chunks] == list(range(len(chunks)))
            started, ended = set(), set()
            for chunk in chunks:
                assert started.isdisjoint(chunk.starts)
                started |= chunk.starts.keys()
                assert chunk.tokens.keys() <= started
                assert ended.isdisjoint([*chunk.starts, *chunk.tokens, *chunk.ends])
                ended |= chunk.ends.keys()

    def check_that_short_streams_have_ended_whole(self):
        for frontend in [each for each in self.frontends if not each.presence.was_cancelled]:
            ends = {number: end for chunk in frontend.chunks for number, end in chunk.ends.items()}
            for number, tokens in frontend.short.items():
                count = sum(len(chunk.tokens.get(number, ())) for chunk in frontend.chunks)
                assert ends[number].outcome != "length" or count == tokens

    def teardown(self):
        try:
            self.wait(4)  # Leases and the watchdog would end any stream, but only later.
            self.check_that_short_streams_have_ended_whole()
            self.wait(SHARED_LEASE_SECONDS + 10)
            self.nothing_follows_a_streams_end()
            assert self.engine.running == 0
            assert all(request.has_ended for request in self.requests)
            assert all(caller.outcome() for caller in self.callers)
            for frontend in self.frontends:
                ends = Counter(number for chunk in frontend.chunks for number in chunk.ends)
                is_killed = frontend.presence.was_cancelled
                assert is_killed or ends == Counter(range(frontend.submitted))
        finally:
            self.loop.finish()


class TestScheduler(SchedulerMachine.TestCase):
    settings = settings(max_examples=300, stateful_step_count=30, deadline=None, derandomize=True)

    def setUp(self):
        model()
