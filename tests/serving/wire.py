"""Joins a frontend's channel to the real scheduler and the real splitting, in Triton's place."""

import asyncio
import json

import msgspec

from tests.serving.rig import Request, encode, model, start_scheduler
from thinksplit.errors import UnavailableError
from thinksplit.frontend.triton_client import Triton
from thinksplit.protocol.messages import (
    Control,
    Presence,
    ReadChannel,
    RequestContext,
    SplitContext,
)
from thinksplit.protocol.options import merge_split
from thinksplit.protocol.sampling import check_sampling
from thinksplit.steps.channel_state import ChannelStates


class Wire(Triton):
    load = close = _begin_unload = _input_names = _states = None

    def __init__(self, **settings):
        self.scheduler, self.engine = start_scheduler(**settings)
        self.records = []
        self.states = ChannelStates(model()[1], self.records.append)
        self.requests = []
        """Those that stay open: the channels' and the presences."""
        self.is_unloading = self.refuses_requests = self.drops_chunks = False
        self.submit_seconds = 0.001
        self.lost_chunk = self.lost_update = None
        self.first_request_delay = 0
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

    async def _control(self, control):
        if isinstance(control, Presence):
            self.requests.append(request := Request())
            self.scheduler.watch(control.channel, request)
            while not request.has_ended:
                await asyncio.sleep(0.05)
        else:
            self.scheduler.take_report(control)

    def _submit(self, inference):
        inputs, submit = inference.inputs, inference.command
        split = SplitContext(
            request_id=inference.request_id,
            received_at=0,
            is_streamed=submit.is_streamed,
            options=merge_split(json.loads(inputs.get("split_config", "{}")), [submit.defaults]),
        )
        sampling = check_sampling(json.loads(inputs.get("sampling_config", "{}")))
        context = RequestContext(
            split=split, sampling=sampling, defaults=[submit.defaults], stream=submit.stream
        )
        self.scheduler.submit(context, encode(inputs["text_input"]), None)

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
                responses.put_nowait(msgspec.msgpack.encode(update))
            if request.has_ended:
                responses.put_nowait(None)

        delay, self.first_request_delay = self.first_request_delay, 0
        self.requests.append(request := Request(postprocess))
        self.scheduler.send_through(channel, request)
        while data := await responses.get():
            await asyncio.sleep(delay)
            yield data
