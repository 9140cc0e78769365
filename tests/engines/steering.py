"""Requests through the planner, on any engine, and a model that keeps to its script."""

import asyncio
import json
from functools import cache
from typing import NamedTuple

from tests import assets
from tests.core.models import FAMILY_FILES
from tests.families.models import stand_in
from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder
from thinksplit.engines.base import EngineSetup, Output
from thinksplit.engines.guides import unusable
from thinksplit.generation.planner import Planner
from thinksplit.protocol.messages import RequestContext, SplitContext
from thinksplit.split.events import Result
from thinksplit.split.options import SplitOptions
from thinksplit.splitter import Splitter


class Turn(NamedTuple):
    text: str
    result: Result
    unenforced: str

    @property
    def calls(self):
        return [(call.name, json.loads(call.arguments)) for call in self.result.tool_calls]

    @property
    def parts(self):
        result = self.result
        return result.reasoning, result.content, self.calls, result.finish_reason


class Model:
    def __init__(self, checkpoint, family=None):
        self.checkpoint, self.splitter = checkpoint, Splitter(checkpoint, family)
        self.encoder, self.family = PromptEncoder(checkpoint), self.splitter.family

    def setup(self, **options):
        return EngineSetup(
            str(self.checkpoint.folder), self.checkpoint, self.splitter.end_ids, options
        )

    def planner(self, engine):
        return Planner(engine, self.setup(), self.splitter, default_max_tokens=500)

    async def answer(self, planner, question="", tail="", sampling=None, **options):
        prompt_ids = self.encoder.encode(question + self.family.headers[0] + tail)
        split = SplitContext(request_id="", received_at=0, options=SplitOptions.parse(options))
        plan = await planner.plan(RequestContext(split=split, sampling=sampling or {}), prompt_ids)
        *outputs, last = [output async for output in plan.outputs]
        assert not any(output.finish_reason for output in outputs)
        token_ids = [each for output in (*outputs, last) for each in output.token_ids]
        text = b"".join(map(self.splitter.token_bytes, token_ids)).decode(errors="replace")
        result = self.splitter.split(prompt_ids, token_ids, last.finish_reason, **options)
        return Turn(text, result, plan.unenforced)

    def play(self, *texts, kind=None, **request):
        """The turn, and the engine. It must take a leg for each of the texts."""
        engine = (kind or Scripted)(self.encoder, texts)
        turn = asyncio.run(self.answer(self.planner(engine), **request))
        assert (len(engine.legs), engine.open_legs) == (len(texts), 0)
        return turn, engine


@cache
def model(name):
    if path := FAMILY_FILES.get(name):
        return Model(stand_in(path.read_text()), path)
    if name == "qwen3":
        return Model(Checkpoint.open(assets.small_qwen3_vocabulary()), name)
    return Model(Checkpoint.open(assets.family_folder(name.removesuffix("_v7"))), name)


class Scripted:
    """Writes the next of its texts for each leg. It heeds limits and stop tokens, but no mask."""

    context_length = 100_000
    applies = frozenset({"min_tokens"})
    takes_grammars = True

    def __init__(self, encoder, texts):
        self.encode, self.texts = encoder.encode_piece, texts
        self.legs = []
        self.open_legs = 0
        self.aborts = 0

    @property
    def masks(self):
        return ["grammar" if leg.grammar else leg.guide and leg.guide.kind for leg in self.legs]

    def check(self, sampling, guide):
        pass

    def ignored(self, sampling):
        return {}

    def script(self, generation):
        if isinstance(text := self.texts[len(self.legs) - 1], Exception):
            raise text
        return text if isinstance(text, list) else self.encode(text)

    async def generate(self, generation):
        assert self.open_legs == 0
        self.legs.append(generation)
        script = self.script(generation)
        self.open_legs += 1
        self.aborts += 1
        try:
            for count, token_id in enumerate(script, 1):
                finish = "stop" if token_id in generation.stop_ids else None
                if finish := finish or ("length" if count == generation.max_tokens else None):
                    self.aborts -= 1
                    yield Output([token_id], finish)
                    return
                yield Output([token_id])
            self.aborts -= 1
            yield Output([], "stop")
        finally:
            self.open_legs -= 1


class WithoutGrammars(Scripted):
    takes_grammars = False


class WithoutGuides(WithoutGrammars):
    def check(self, sampling, guide):
        if guide:
            raise unusable(guide, "there is no backend")
