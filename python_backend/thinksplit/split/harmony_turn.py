"""The turn of gpt-oss: a series of messages, each routed by its header.

    <|start|>assistant<|channel|>commentary to=functions.add <|constrain|>json<|message|>{}<|end|>

The recipient may also follow the role, and any part of a header may be missing.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from thinksplit.split.calls.json_text import copy_container, structure_or
from thinksplit.split.family import CHANNEL, CONSTRAIN, END, MESSAGE, START
from thinksplit.split.lexicon import CODES, Lexicon
from thinksplit.split.progress import Phase, Place
from thinksplit.split.scanner import Reading, terminals
from thinksplit.split.sinks import Sink
from thinksplit.split.turn import Turn

_WORD = re.compile(rf"[^\s<{CODES}]*")
_RECIPIENT = terminals("to=")


class _Markers:
    def __init__(self, lexicon: Lexicon, turn_ends: tuple[str, ...]) -> None:
        self.start, self.channel, self.constrain, self.message = map(
            lexicon.mark, (START, CHANNEL, CONSTRAIN, MESSAGE)
        )
        # Turn ends arrive here only from a vocabulary that has no tokens for them.
        self.ends = tuple(map(lexicon.mark, (END, *turn_ends)))
        self.body_ends = (*self.ends, self.start, self.channel)
        self.any = terminals(*self.body_ends, self.constrain, self.message)


_markers = lru_cache(maxsize=2)(_Markers)


@dataclass
class _Header:
    channel: str = ""
    recipient: str = ""
    text: str = ""
    """What the model wrote in place of `<|message|>`: the start of the body."""


class HarmonyTurn(Turn):
    @property
    def is_past_events(self) -> bool:
        return False  # Any message can be followed by more reasoning.

    def _read(self, start: Phase) -> Reading[None]:
        self._markers = _markers(self._dialect.lexicon, self._dialect.family.turn_ends)
        if start is not Phase.UNDECIDED:
            yield from self._read_body(_Header("analysis" if start is Phase.REASONING else "final"))
        while (yield from self.scanner.peek()):
            self.progress.mark_block_start()
            if header := (yield from self._read_header()):
                yield from self._read_body(header)
        self._reasoning_outlet.end()

    def _read_header(self) -> Reading[_Header | None]:
        """None for a header that has no body and says nothing."""
        scanner, markers, header = self.scanner, self._markers, _Header()
        self.reading = Place.FRAMING
        scanner.mark()
        is_framed = False
        while True:
            space = yield from scanner.space()
            found = yield from scanner.accept(markers.any)
            if found == markers.message:
                scanner.unmark()
                return header
            if found in markers.ends or scanner.is_over:
                scanner.unmark()
                if found and header.recipient:
                    scanner.step_back(found)
                return header if header.recipient and self._reads_calls else None
            if found:
                is_framed = True
                yield from scanner.space()
                if not (yield from scanner.sees(_RECIPIENT)):
                    word = yield from scanner.take(_WORD)
                    header.channel = word if found == markers.channel else header.channel
            elif (yield from scanner.accept(_RECIPIENT)):
                is_framed = True
                header.recipient = yield from scanner.take(_WORD)
                if scanner.is_over:
                    return self._cut_in_name()
            elif scanner.ending == "length" and scanner.ends_in(_RECIPIENT):
                continue
            else:
                # One word before the next marker is a content type. Anything else is the body.
                header.text = space
                if is_framed and (yield from self._is_content_type(header)):
                    continue
                scanner.unmark()
                return header

    def _is_content_type(self, header: _Header) -> Reading[bool]:
        scanner = self.scanner
        word = yield from scanner.take(_WORD)
        header.text += word + (yield from scanner.space())
        is_cut = scanner.is_over and scanner.ending == "length"
        found = yield from scanner.sees(self._markers.any)
        if word and (is_cut or (found and found not in self._markers.ends)):
            header.text = ""
            return True
        return False

    def _cut_in_name(self) -> _Header | None:
        verbatim = self.scanner.unmark()
        return _Header(text=verbatim) if self._reads_calls else None

    def _read_body(self, header: _Header) -> Reading[None]:
        text = self.scanner.generated(header.text)
        if header.channel == "analysis" and not header.recipient:
            self._start_reasoning()
            self.reading = Place.REASONING
            self._reasoning.write(text)
            self._end_reasoning(is_closed=(yield from self._copy_body(self._reasoning)))
            if not self._content.has_text:
                self._content.drop_newlines()
            return
        self._reasoning_outlet.end()
        self.progress.phase = Phase.ANSWER
        if header.recipient and self._reads_calls:
            self.reading = Place.CALL
            self.calls.start(header.recipient.removeprefix("functions.") or header.recipient)
            self.scanner.unread(header.text)
            yield from self._read_arguments()
            self.calls.end(True)
        else:
            self.reading = Place.CONTENT
            self._content.start_message()
            self._content.write(text)
            yield from self._copy_body(self._content)

    def _read_arguments(self) -> Reading[None]:
        """Usually JSON, where a marker inside a string is data. The `python` tool takes code."""
        scanner, markers = self.scanner, self._markers
        space = yield from scanner.space()
        if (yield from scanner.peek()) == "{":
            yield from copy_container(scanner, self.calls, structure_or(*markers.body_ends))
            space = yield from scanner.space()
        elif (yield from scanner.sees(markers.any)) in markers.body_ends or (
            scanner.is_over and scanner.ending == "stop"
        ):
            self.calls.write("{}")
        if not scanner.is_over and not (yield from scanner.sees(markers.any)):
            self.calls.write(space)
        yield from self._copy_body(self.calls)

    def _copy_body(self, sink: Sink) -> Reading[bool]:
        """Whether the message was closed. The next header closes one too."""
        while found := (yield from self.scanner.until(self._markers.any, sink)):
            if found in self._markers.body_ends:
                if found not in self._markers.ends:
                    self.scanner.step_back(found)
                return True
        return False
