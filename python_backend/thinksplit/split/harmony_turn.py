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

_WORD = re.compile(rf"[^\s<{{{CODES}]*")
_RECIPIENT = "to="
_ROLE = terminals("assistant")


class _Markers:
    def __init__(self, lexicon: Lexicon, turn_ends: tuple[str, ...]) -> None:
        self.start, self.channel, self.constrain, self.message = map(
            lexicon.encode_marker, (START, CHANNEL, CONSTRAIN, MESSAGE)
        )
        # Turn ends arrive here only from a vocabulary that has no tokens for them.
        self.ends = tuple(map(lexicon.encode_marker, (END, *turn_ends)))
        self.body_ends = (*self.ends, self.start, self.channel)
        self.any = terminals(*self.body_ends, self.constrain, self.message)
        self.words_after = {
            self.start: _ROLE,
            self.channel: terminals("analysis", "commentary", "final"),
            self.constrain: terminals("json"),
        }
        self.header_parts = terminals(*self.words_after, self.message, _RECIPIENT)


_markers = lru_cache(maxsize=2)(_Markers)


@dataclass
class _Header:
    channel: str = ""
    recipient: str = ""
    text: str = ""
    """What the model wrote in place of `<|message|>`: the start of the body."""

    @property
    def name(self) -> str:
        return self.recipient.removeprefix("functions.") or self.recipient


class HarmonyTurn(Turn):
    def can_always_batch(self) -> bool:
        return False  # Any message can be followed by more reasoning.

    def _read(self, start: Phase) -> Reading[None]:
        self._markers = _markers(self._compiled.lexicon, self._compiled.family.turn_ends)
        if start is not Phase.UNDECIDED:
            yield from self._read_body(_Header("analysis" if start is Phase.REASONING else "final"))
        while (yield from self.scanner.peek()):
            self.progress.note_block_start()
            if header := (yield from self._read_header()):
                yield from self._read_body(header)
        self._reasoning_emitter.end()

    def _read_header(self) -> Reading[_Header | None]:
        """None for a header that has no body and says nothing."""
        scanner, markers, header = self.scanner, self._markers, _Header()
        self.reading = Place.FRAMING
        scanner.start_capture()
        has_begun = False
        while True:
            space = yield from scanner.space()
            found = yield from scanner.accept(markers.header_parts)
            if found in markers.words_after:
                yield from scanner.space()
                word = yield from scanner.accept(markers.words_after[found])
                header.channel = word if found == markers.channel else header.channel
            elif found == _RECIPIENT:
                header.recipient = yield from scanner.take(_WORD)
                if scanner.is_over and not self._is_offered_whole(header):
                    verbatim = scanner.end_capture()
                    return _Header(text=verbatim) if self._reads_calls else None
            elif found == markers.message:
                break
            elif (end := (yield from scanner.sees(markers.any))) or self._is_cut_in_header():
                if header.recipient:
                    break
                scanner.skip(end)
                scanner.end_capture()
                return None
            elif not has_begun and not (yield from scanner.sees(_ROLE)):
                header.text = space
                break
            else:
                # One word before the header's next part is a role or a content type.
                word = yield from scanner.take(_WORD)
                gap = yield from scanner.space()
                is_cut = has_begun and scanner.is_over and scanner.ending == "length"
                if not (word and (is_cut or (yield from scanner.sees(markers.header_parts)))):
                    header.text = space + word + gap
                    break
            has_begun = True
        scanner.end_capture()
        return header

    def _is_offered_whole(self, header: _Header) -> bool:
        return self.scanner.ending == "stop" and self.calls.schema(header.name) is not None

    def _is_cut_in_header(self) -> bool:
        scanner = self.scanner
        is_cut = scanner.ending == "length" and scanner.ends_in(self._markers.header_parts)
        return is_cut or scanner.is_over

    def _read_body(self, header: _Header) -> Reading[None]:
        text = self.scanner.generated(header.text)
        if header.channel == "analysis" and not header.recipient:
            # Reasoning that is returned as content must not overtake content that is held back.
            if self._options.reasoning_format == "inline":
                self._release_content()
            self.progress.phase, self.reading = Phase.REASONING, Place.REASONING
            self._reasoning.drop_newlines()
            self._reasoning.write(text)
            is_closed = yield from self._copy_body(self._reasoning)
            if not is_closed and self._options.unclosed_reasoning == "content":
                self._release_content()
            self._end_reasoning(is_closed)
            if not self._content.has_text:
                self._content.drop_newlines()
            return
        self._reasoning_emitter.end()
        self.progress.phase = Phase.ANSWER
        if header.recipient and self._reads_calls:
            self.reading = Place.CALL
            self.calls.start(header.name)
            self.scanner.unread(header.text)
            yield from self._read_arguments(is_function=header.name != header.recipient)
            self.calls.end(True)
        else:
            self.reading = Place.CONTENT
            self._content.start_message()
            self._content.write(text)
            yield from self._copy_body(self._content)

    def _read_arguments(self, is_function: bool) -> Reading[None]:
        """Usually JSON, where a marker inside a string is data. The `python` tool takes code."""
        scanner, markers = self.scanner, self._markers
        space = yield from scanner.space()
        first = yield from scanner.peek()
        if first == "{" or (first == "[" and is_function):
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
