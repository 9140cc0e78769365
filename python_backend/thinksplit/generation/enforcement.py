"""What an engine can enforce of a request's format and tools. The rest is refused or named."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import msgspec

from thinksplit.engines.base import Engine
from thinksplit.errors import RequestError
from thinksplit.generation.demands import Demands
from thinksplit.generation.framed_call import arguments_guide, blaming_tool
from thinksplit.generation.landmarks import Landmarks
from thinksplit.generation.remembered import Remembered
from thinksplit.protocol.errors import Failure
from thinksplit.protocol.sampling import NEUTRAL, Guide, SamplingConfig
from thinksplit.split.options import SplitOptions
from thinksplit.splitter import Splitter
from thinksplit.workers import SmallFirstWorkers

if TYPE_CHECKING:
    from thinksplit.call_grammar.calls import CallGrammar, CallGrammars

log = logging.getLogger("thinksplit")

# Proxies refuse a response whose headers have more than about 4 KB together.
_LONGEST_LIST, _LONGEST_PLACE = 1000, 200


class Enforcement:
    def __init__(self, engine: Engine, splitter: Splitter, landmarks: Landmarks) -> None:
        self._engine = engine
        self._splitter = splitter
        self._frame = splitter.family.forcing.call
        thread = SmallFirstWorkers(1, "guides")
        self._refusals: Remembered[Failure | None] = Remembered(thread, 10_000)
        self._grammars: Remembered[CallGrammar] = Remembered(thread, 128)
        self._diversion = None if self._refusal_of(landmarks.diversion) else landmarks.diversion
        self._warn_once: Callable[[str], None] = lru_cache(maxsize=1024)(_warn)

    async def settle(self, options: SplitOptions, config: SamplingConfig) -> tuple[Demands, str]:
        """The demands, and a list of what calls may break all the same. Raises a `RequestError`."""
        budget = None if config.thinking_token_budget == -1 else config.thinking_token_budget
        hindrance = "ignore_eos" if config.ignore_eos else "min_tokens" if config.min_tokens else ""
        if config.guide:
            await self._check(config.guide)
        if hindrance and (config.guide or options.forced_tools):
            raise RequestError(
                "ignore_eos and min_tokens cannot go with a response_format "
                "or a forced tool_choice",
                param=hindrance,
            )
        await self._check_forced(options.forced_tools)

        grammar, unenforced = None, []
        if held := _held_tools(options, config):
            if self._engine.takes_grammars and self._frame and not hindrance:
                grammar = await self._grammar(options)
                unenforced = list(grammar.unenforced)
            else:
                unenforced = self._without_grammar(options, held, hindrance)
        if listed := _listed(unenforced):
            self._warn_once(listed)
        diversion = None if hindrance else self._diversion
        return Demands(options, budget, config.guide, grammar, diversion), listed

    async def _check_forced(self, functions: list[dict[str, Any]]) -> None:
        """Arguments in JSON are held to all of their schema, as a `response_format` is."""
        if functions and not self._frame:
            family = self._splitter.family.name
            message = f"tool_choice cannot be enforced: {family} has no syntax for calls"
            raise RequestError(message, param="tool_choice")
        for function in functions if self._frame and self._frame.json_arguments else ():
            with blaming_tool(function["name"]):
                await self._check(arguments_guide(function))

    def _without_grammar(
        self, options: SplitOptions, held: list[dict[str, Any]], hindrance: str
    ) -> list[str]:
        is_framed_alone = bool(options.forced_tools and self._frame and self._frame.json_arguments)
        if options.narrows_tools and not is_framed_alone:
            reason = f"with {hindrance}" if hindrance else "without llguidance in the engine"
            raise RequestError(f"allowed_tools cannot be enforced {reason}", param="tool_choice")
        if is_framed_alone and (options.narrows_tools or not options.parallel_tool_calls):
            return []
        return [f"{quote(function['name'], safe='')}#" for function in held]

    async def _grammar(self, options: SplitOptions) -> "CallGrammar":
        functions = [
            {"name": each["name"], "parameters": each.get("parameters")}
            for each in options.callable_tools
        ]
        request = functions, options.parallel_tool_calls
        source = msgspec.json.encode(request)
        return await self._grammars.get(source, lambda: self._compiler.compile(*request))

    @cached_property
    def _compiler(self) -> "CallGrammars":
        from thinksplit.call_grammar.calls import CallGrammars  # Only some engines have llguidance.

        return CallGrammars(self._splitter.compiled)

    async def _check(self, guide: Guide) -> None:
        source = f"{guide.kind} {guide.source}".encode()
        if refusal := await self._refusals.get(source, lambda: self._refusal_of(guide)):
            raise refusal.exception()

    def _refusal_of(self, guide: Guide) -> Failure | None:
        try:
            self._engine.check(NEUTRAL, guide)
        except RequestError as error:
            return Failure.of(error)
        return None


def _held_tools(options: SplitOptions, config: SamplingConfig) -> list[dict[str, Any]]:
    """Those whose calls the request wants held to their schemas."""
    if options.call_mode != "auto" or options.narrows_tools or config.strict_tools == "always":
        return options.callable_tools
    return [function for function in options.callable_tools if function.get("strict") is True]


def _listed(places: Sequence[str]) -> str:
    shown: list[str] = []
    length = 0
    for place in places:
        if (length := length + min(len(place), _LONGEST_PLACE)) > _LONGEST_LIST:
            shown.append(f"and {len(places) - len(shown)} more")
            break
        shown.append(place if len(place) <= _LONGEST_PLACE else f"{place[:_LONGEST_PLACE]}...")
    return ", ".join(shown)


def _warn(listed: str) -> None:
    log.warning("calls are not held to these parts of their tools' schemas: %s", listed)
