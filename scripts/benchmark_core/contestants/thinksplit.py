"""This project, through its public interface."""

from functools import cache

from scripts.benchmark_core.case import TOOLS, Answer, Case
from thinksplit import Result, Splitter, collect
from thinksplit.split.events import Event

load = cache(Splitter.from_pretrained)


class Contestant:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._splitter = load(case.folder)

    def streamed(self) -> list[Event]:
        stream = self._splitter.stream(self._case.prompt_ids, tools=TOOLS)
        events = []
        for token in self._case.ids:
            events += stream.feed([token])
        return events + stream.finish("stop")

    def read(self, events: list[Event]) -> Answer:
        return _answer(collect(events))

    def whole(self) -> Answer:
        return _answer(self._splitter.split(self._case.prompt_ids, self._case.ids, tools=TOOLS))


def _answer(result: Result) -> Answer:
    calls = [(call.name, call.arguments) for call in result.tool_calls]
    return Answer(result.reasoning, result.content, calls)
