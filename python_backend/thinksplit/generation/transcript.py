"""What a steered turn has written, and what the splitter makes of it.

New tokens are *held* first. Those that are *released* are the turn's output. Those that are taken
back never were, and the model goes on as if it had not written them.
"""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from thinksplit.engines.base import Output
from thinksplit.split.events import CallStart, Event
from thinksplit.split.options import SplitOptions
from thinksplit.split.stream import Phase, Stream
from thinksplit.splitter import Splitter

_LONGEST_CHARACTER = 4
_TOKENS_IN_VIEW = 64


class Transcript:
    def __init__(self, splitter: Splitter, prompt_ids: list[int], options: SplitOptions) -> None:
        self._splitter = splitter
        self._tail = splitter.prompt_tail(prompt_ids)
        self._last_prompt_ids = prompt_ids[-_TOKENS_IN_VIEW:]
        self.prompt_end = self._text(self._last_prompt_ids)
        self._options = options
        self._held: list[Output] = []
        self.token_ids: list[int] = []
        """The released ones, and then the held."""
        self.watcher = self._new_watcher()
        self._block_start = 0

    @property
    def is_reasoning(self) -> bool:
        return self.watcher.phase is Phase.REASONING

    @property
    def reasoning_tokens(self) -> int:
        """While it is reasoning. The watcher's own count pauses inside what may be a call."""
        return len(self.token_ids) - self._block_start

    @property
    def held_count(self) -> int:
        return len(self._held)

    @property
    def has_output(self) -> bool:
        return len(self.token_ids) > len(self._held)

    def hold(self, token: Output) -> list[Event]:
        was_reasoning = self.is_reasoning
        self._held.append(token)
        self.token_ids += token.token_ids
        events = self.watcher.feed(token.token_ids)
        if self.is_reasoning and not was_reasoning:
            self._block_start = len(self.token_ids) - self.watcher.reasoning_tokens
        return events

    def release(self, but_last: int = 0) -> list[Output]:
        count = len(self._held) - but_last
        released, self._held = self._held[:count], self._held[count:]
        return released

    def count_last(self, text: str) -> int:
        """How many tokens it takes to cover this end of the held text."""
        left, count = len(text.encode(errors="surrogateescape")), 0
        while left > 0:
            count += 1
            left -= len(self._bytes(self._held[-count].token_ids))
        return count

    def take_back(self, kept_length: int) -> str:
        """Drop the held tokens, but for those within the first characters of their text.

        Returns what is left of those characters, since a token may reach beyond them.
        """
        kept, count = self.held_text[:kept_length].encode(errors="surrogateescape"), 0
        for token in self._held:
            if not kept or not kept.startswith(piece := self._bytes(token.token_ids)):
                break
            kept, count = kept[len(piece) :], count + 1
        del self.token_ids[len(self.token_ids) - len(self._held) + count :], self._held[count:]
        self.watcher = self._new_watcher()
        return kept.decode(errors="ignore")

    @property
    def held_text(self) -> str:
        return self._text(self.token_ids[len(self.token_ids) - len(self._held) :])

    @property
    def last_text(self) -> str:
        """The end of all that the model has read and written."""
        return self.prompt_end + self._text(self.token_ids[-_TOKENS_IN_VIEW:])

    @property
    def turn_text(self) -> str:
        return self._text([*self._tail, *self.token_ids])

    @property
    def ends_in_a_character(self) -> bool:
        """Whether its last bytes are only the start of one."""
        last = self._bytes(self.token_ids[-_LONGEST_CHARACTER:])
        return last.decode(errors="replace").endswith("\ufffd") and not last.endswith(b"\xbf\xbd")

    def overlap(self, text: str) -> str:
        """The longest start of the text that has just been written, as Functionary's `>>>` has."""
        lexicon = self._splitter.compiled.lexicon  # To it, no text is the start of a control token.
        last, _ = lexicon.decode([*self._last_prompt_ids, *self.token_ids[-_TOKENS_IN_VIEW:]])
        text = lexicon.encode(text)
        starts = (text[:end] for end in range(len(text), -1, -1))
        return lexicon.spell(next(filter(last.endswith, starts)))

    def would_call(
        self, go_on: Callable[[Stream], list[Event]], tools: tuple[dict[str, Any], ...] = ()
    ) -> bool:
        """Whether a call starts if the turn goes on like that. Nothing is changed."""
        return has_call(go_on(self._new_watcher(tools)))

    def _new_watcher(self, tools: tuple[dict[str, Any], ...] = ()) -> Stream:
        options = replace(self._options, tools=tools) if tools else self._options
        watcher = self._splitter.open(self._tail, options)
        if self.token_ids:
            watcher.feed(self.token_ids)
        return watcher

    def _text(self, token_ids: Sequence[int]) -> str:
        return self._bytes(token_ids).decode(errors="surrogateescape")

    def _bytes(self, token_ids: Sequence[int]) -> bytes:
        return b"".join(map(self._splitter.token_bytes, token_ids))


def has_call(events: list[Event]) -> bool:
    return any(type(event) is CallStart for event in events)
