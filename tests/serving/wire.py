"""Joins a frontend's channel to the real scheduler and the real splitting, in Triton's place."""

import asyncio

import msgspec

from tests.serving.rig import Request, encode, model, start_scheduler
from thinksplit.errors import UnavailableError
from thinksplit.frontend.triton_client import Triton
from thinksplit.protocol.messages import (
    Batch,
    Control,
    Presence,
    ReadChannel,
    RequestContext,
    SplitContext,
    Submission,
)
from thinksplit.protocol.options import merge_split
from thinksplit.steps.channel_state import ChannelStates, pack_updates
from thinksplit.steps.inputs import Inputs


class Wire(Triton):
    load = close = _begin_unload = _input_names = _states = queued_seconds = None

    def __init__(self, **settings):
        self.scheduler, self.engine = start_scheduler(**settings)
        self.records, self.batches, self.channel_failures = [], [], []
        self.states = ChannelStates(model()[1], self.records.append)
        self.requests = []
        """Those that stay open: the channels' and the presences."""
        self.is_unloading = self.refuses_requests = self.drops_chunks = False
        self.fails_after_submitting = False
        self.submit_seconds = 0.001
        self.lost_chunk = self.lost_update = None
        self.first_request_delay = self.reading_pause = 0
        self._loop = asyncio.get_running_loop()

    async def infer(self, inference):
        if self.refuses_requests:
            raise UnavailableError("Triton: Server not ready")
        if "report" in inference.inputs:
            await self._control(msgspec.msgpack.decode(inference.inputs["report"], type=Control))
        elif self.is_unloading:
            raise UnavailableError("Triton: the ensemble is not ready")
        elif isinstance(inference.command, ReadChannel):
            async for data in self._read(inference.command.channel):
                yield data
        else:
            await asyncio.sleep(self.submit_seconds)
            self._submit(inference)
            if self.fails_after_submitting:
                raise UnavailableError("Triton: the connection is broken")

    async def _control(self, control):
        if isinstance(control, Presence):
            self.requests.append(request := Request())
            self.scheduler.watch(control.channel, request)
            while not request.has_ended:
                await asyncio.sleep(0.05)
        else:
            self.scheduler.take_report(control)

    def _submit(self, inference):
        batch, all_ids = Batch(inference.command.channel), []
        submissions = msgspec.json.decode(inference.inputs["text_input"], type=list[Submission])
        self.batches.append([each.text_input for each in submissions])
        for each in submissions:
            inputs = Inputs.of(each)
            all_ids += (prompt_ids := encode(each.text_input))
            split = SplitContext(
                request_id=each.request_id,
                received_at=0,
                is_streamed=each.is_streamed,
                input_tokens=len(prompt_ids),
                options=merge_split(inputs.split(), [each.defaults]),
            )
            batch.contexts[each.first_number] = RequestContext(
                split=split,
                sampling=inputs.sampling(),
                defaults=[each.defaults],
                choices=each.choices,
            )
        self.scheduler.submit_batch(batch, all_ids)

    async def _read(self, channel):
        responses = asyncio.Queue()

        def postprocess(chunk):
            if self.drops_chunks:
                return
            update = None
            if chunk.index != self.lost_chunk:
                update = self.states.state_for(chunk, self._loop.time()).take([chunk])
                report = self.states.take_report(self._loop.time())
                self._loop.call_soon(self.scheduler.take_report, report)
            if update and update.index != self.lost_update:
                responses.put_nowait(bytes(pack_updates(update)))
            if request.has_ended:
                responses.put_nowait(None)

        delay, self.first_request_delay = self.first_request_delay, 0
        self.requests.append(request := Request(postprocess))
        self.scheduler.send_through(channel, request)
        await asyncio.sleep(self.reading_pause)
        while data := await responses.get():
            if delay:
                await asyncio.sleep(delay)
            yield data
