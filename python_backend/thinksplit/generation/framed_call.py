"""A forced call on an engine that takes no grammar: its framing is forced around the arguments.

Those follow their schema only if they are JSON, and further calls are the model's own.
"""

import json
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from thinksplit.errors import RequestError
from thinksplit.generation.legs import Legs, Outcome, Writing
from thinksplit.generation.transcript import Transcript
from thinksplit.protocol.sampling import Guide
from thinksplit.split.options import SplitOptions
from thinksplit.splitter import Splitter


class FramedCall:
    def __init__(
        self, legs: Legs, transcript: Transcript, splitter: Splitter, options: SplitOptions
    ) -> None:
        frame = splitter.family.forcing.call
        assert frame, "`Enforcement` refuses a family without calls"
        self._frame = frame
        self._legs = legs
        self._transcript = transcript
        self._token_bytes = splitter.token_bytes
        self._tools = {tool["name"]: tool for tool in options.forced_tools}
        self._allows_several = options.parallel_tool_calls and not options.narrows_tools

    async def write(self) -> Writing:
        legs, frame = self._legs, self._frame
        name = await self._choose_name()
        for output in legs.force(self._unwritten(frame.head(name))):
            yield output
        guide = arguments_guide(self._tools[name]) if frame.json_arguments else None
        with blaming_tool(name):
            async with aclosing(legs.write(guide)) as outputs:
                async for output in outputs:
                    yield output
        if not guide or legs.end.outcome is not Outcome.ENDED:
            return
        for output in legs.force(
            frame.after_arguments.removesuffix(frame.after_last_call * self._allows_several)
        ):
            yield output
        if self._allows_several and legs.room and not legs.has_ended_turn:
            async with aclosing(legs.write()) as outputs:
                async for output in outputs:
                    yield output

    async def _choose_name(self) -> str:
        """Let the model start on a name, and take the offered one that agrees best with it."""
        names: list[str] = list(self._tools)
        if len(names) == 1:
            return names[0]
        written, prefix = "", self._legs.encode(self._unwritten(self._frame.before_name))
        async with aclosing(self._legs.propose(prefix=prefix)) as tokens:
            async for token in tokens:
                written += self._token_bytes(*token.token_ids).decode(errors="replace")
                if sum(name.startswith(written.lstrip()) for name in names) < 2:
                    break
        return _closest(names, written.lstrip())

    def _unwritten(self, text: str) -> str:
        return text.removeprefix(self._transcript.overlap(text))


def arguments_guide(tool: dict[str, Any]) -> Guide:
    schema = tool.get("parameters") or {"properties": {}, "additionalProperties": False}
    return Guide("json_schema", json.dumps({"type": "object"} | schema))


@contextmanager
def blaming_tool(name: str) -> Iterator[None]:
    """An engine cannot tell that the guide which it refuses is made of a tool's schema."""
    try:
        yield
    except RequestError as error:
        if error.param != "guide":
            raise
        raise RequestError(f"the tool {name[:100]!r}: {error}", param="tools") from None


def _closest(names: list[str], written: str) -> str:
    """The name that shares the longest start with what was written; on a tie, the shortest."""
    for length in range(len(written), 0, -1):
        if fitting := [name for name in names if name.startswith(written[:length])]:
            return min(fitting, key=len)
    return names[0]
