"""Turning sorted text into events, as the request's options say."""

import secrets
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.events import CallArguments, CallStart, Content, Event, Reasoning
from thinksplit.split.notes import Repair, TextReason
from thinksplit.split.options import SplitOptions
from thinksplit.split.progress import Place
from thinksplit.split.sinks import FastPath, Sink
from thinksplit.split.stops import StopMatcher

_AS_REASONING = FastPath(Reasoning, is_pure=True)
_AS_CONTENT = FastPath(Content, is_pure=True)
_HIDDEN = FastPath(lambda text: None, is_pure=True)


@dataclass(slots=True)
class Outbox:
    spell: Callable[[str], str]
    events: list[Event] = field(default_factory=list)
    place: Place | None = None
    """Where text last went while the present token was read."""
    in_prompt: bool = True
    """The tail is read like output, for the state that it leaves, but says nothing."""
    stopped: bool = False
    has_content: bool = False

    def take(self) -> list[Event]:
        """Hand over the events, with neighbouring texts of one kind joined."""
        events, self.events = self.events, []
        if len(events) < 2:
            return events
        joined: list[Event] = []
        run: list[Any]
        for kind, group in groupby(events, type):
            run = list(group)
            if len(run) > 1 and kind is not CallStart:
                run = [replace(run[0], text="".join([event.text for event in run]))]
            joined += run
        return joined


class ReasoningEmitter(Sink):
    def __init__(self, outbox: Outbox, options: SplitOptions) -> None:
        self._outbox = outbox
        self._format = options.reasoning_format
        self._held: list[str] | None = [] if options.unclosed_reasoning == "content" else None
        self._has_begun = False
        self._separator = ""

    def write(self, text: str) -> None:
        outbox = self._outbox
        if outbox.in_prompt or outbox.stopped:
            return
        if self.fast_path:
            if event := self.fast_path.make(outbox.spell(text)):
                outbox.events.append(event)
        elif self._format == "hidden":
            self.fast_path = _HIDDEN
        elif self._held is not None:
            self._held.append(text)
            self.fast_path = FastPath(self._held.append)
        else:
            self._send(text)
            self.fast_path = _AS_CONTENT if self._format == "inline" else _AS_REASONING

    def end_block(self, is_closed: bool) -> None:
        if self._held:
            text, self._held = "".join(self._held), []
            if is_closed:
                self._send(text)
            else:
                self.end()
                self._say(("\n" if self._outbox.has_content else "") + text)
        self.fast_path = None
        self._separator = "\n" if self._has_begun else ""

    def end(self) -> None:
        """Close the `<think>` block of inline reasoning, as what comes next is not reasoning."""
        if self._format == "inline" and self._has_begun:
            self._say("\n</think>\n\n")
            self._has_begun, self._separator = False, ""

    def _send(self, text: str) -> None:
        text, self._separator = self._separator + text, ""
        if self._format == "inline":
            self._say(text if self._has_begun else "<think>\n" + text)
        elif not self._outbox.stopped:
            self._outbox.events.append(Reasoning(self._outbox.spell(text)))
        self._has_begun = True

    def _say(self, text: str) -> None:
        """Emit reasoning as content. Stop strings are not looked for in it."""
        if not self._outbox.stopped:
            self._outbox.events.append(Content(self._outbox.spell(text)))


class ContentEmitter(Sink):
    def __init__(self, outbox: Outbox, options: SplitOptions) -> None:
        self._outbox = outbox
        self._stops = StopMatcher(options.stop) if options.stop else None
        self._usual = _AS_CONTENT.unless(self._stops.initials) if self._stops else _AS_CONTENT

    def write(self, text: str) -> None:
        outbox = self._outbox
        if outbox.in_prompt or outbox.stopped:
            return
        outbox.has_content = True
        text = outbox.spell(text)
        self.fast_path = self._usual
        if self._stops:
            text, outbox.stopped = self._stops.feed(text)
            if self._stops.held or outbox.stopped:
                self.fast_path = None
        if text:
            outbox.events.append(Content(text))

    @property
    def stop_string(self) -> str | None:
        return self._stops.matched if self._stops else None

    def can_batch(self, text: str) -> bool:
        return not (self._stops and self._stops.would_match(self._outbox.spell(text)))

    def end(self) -> None:
        if self._stops and self._stops.held:
            self._outbox.events.append(Content(self._stops.held))
            self._stops.held = ""


class CallEmitter(CallSink):
    def __init__(
        self, outbox: Outbox, options: SplitOptions, id_rule: str, on_start: Callable[[], None]
    ) -> None:
        super().__init__(options.tools)
        self.count = 0
        self.repairs: tuple[Repair, ...] = ()
        self.kept_as_text: tuple[TextReason, ...] = ()
        self._outbox = outbox
        self._allows_several = options.parallel_tool_calls
        self._new_id = _mistral_id if id_rule == "mistral" else _openai_id
        self._on_start = on_start
        self._is_returned = False
        """Whether the present call goes into the result. If not, its arguments are dropped."""

    def start(self, name: str, id: str = "") -> None:
        self._on_start()
        self.fast_path = None
        self._is_returned = not self._outbox.stopped and (self._allows_several or not self.count)
        if self._is_returned:
            spell = self._outbox.spell
            self._outbox.events.append(CallStart(self.count, id or self._new_id(), spell(name)))
            self.fast_path = _as_arguments(self.count)
            self.count += 1

    def write(self, text: str) -> None:
        self._outbox.place = Place.CALL
        if self._is_returned and text:
            self._outbox.events.append(CallArguments(self.count - 1, self._outbox.spell(text)))

    def end(self, is_complete: bool) -> None:
        super().end(is_complete)
        # A call that the prompt only begins is returned whole, or its JSON would have no start.
        if self._outbox.in_prompt:
            self._outbox.events.clear()
            self.count, self.repairs = 0, ()

    def note_repair(self, repair: Repair) -> None:
        if self.count and self._is_returned and repair not in self.repairs:
            self.repairs += (repair,)

    def note_text(self, reason: TextReason) -> None:
        if not (self._outbox.in_prompt or self._outbox.stopped or reason in self.kept_as_text):
            self.kept_as_text += (reason,)


@lru_cache(maxsize=64)  # The cache lets streams share the events that they have made.
def _as_arguments(index: int) -> FastPath:
    return FastPath(partial(CallArguments, index), is_pure=True)


def _openai_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def _mistral_id() -> str:
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
