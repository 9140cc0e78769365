"""The turn of gpt-oss: a series of messages, each routed by its header.

    <|start|>assistant<|channel|>commentary to=functions.add <|constrain|>json<|message|>{}<|end|>

The recipient may also follow the role, and any part of a header may be missing.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.json_text import copy_container
from thinksplit.split.calls.recovery import Arguments, Recovery
from thinksplit.split.family import CHANNEL, CONSTRAIN, END, MESSAGE, START
from thinksplit.split.lexicon import CODES, Lexicon
from thinksplit.split.progress import Phase, Place
from thinksplit.split.scanner import Reading, terminals
from thinksplit.split.sinks import Sink
from thinksplit.split.turn import Turn

_WORD = re.compile(rf"[^\s<{{{CODES}]*")
_RECIPIENT = "to="
_ROLE = "assistant"
_NAMESPACE = "functions."
_CODE_TOOL = "python"
_BUILT_IN_NAMESPACES = ("browser.", "container.")
"""The model was trained on these tools, so it does not mean a function with a similar name."""
_CHANNELS = ("analysis", "commentary", "final")
_FIRST_WORDS = terminals(_ROLE, *_CHANNELS)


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
            self.start: terminals(_ROLE),
            self.channel: terminals(*_CHANNELS),
            self.constrain: terminals("json"),
        }
        self.header_parts = terminals(*self.words_after, self.message, _RECIPIENT)
        texts = (*self.any.strings, *_CHANNELS, _RECIPIENT)
        framing = Framing(lexicon, texts, openers=(), closers=self.body_ends)
        self.recovery = Recovery(lexicon, framing, id_prefix=_NAMESPACE)


_markers = lru_cache(maxsize=2)(_Markers)


@dataclass
class _Header:
    channel: str = ""
    recipient: str = ""
    text: str = ""
    """What the model wrote in place of `<|message|>`: the start of the body."""
    is_repaired: bool = False

    @property
    def name(self) -> str:
        return self.recipient.removeprefix(_NAMESPACE) or self.recipient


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
                header.recipient = (yield from scanner.take(_WORD)).removeprefix(_RECIPIENT)
                if header.recipient == _ROLE:
                    header.recipient = ""
                elif scanner.is_over and not self._is_offered_whole(header):
                    verbatim = scanner.end_capture()
                    self.calls.note_text("no_name" if self._reads_calls else "tools_off")
                    return _Header(text=verbatim) if self._reads_calls else None
            elif found == markers.message:
                break
            elif (end := (yield from scanner.sees(markers.any))) or self._is_cut_in_header():
                if header.recipient:
                    break
                scanner.skip(end)
                scanner.end_capture()
                return None
            elif not has_begun and not (yield from scanner.sees(_FIRST_WORDS)):
                header.text = space
                break
            else:
                word = yield from scanner.take(_WORD)
                gap = yield from scanner.space()
                if not (word and (yield from self._header_goes_on(header, has_begun))):
                    header.text = space + word + gap
                    break
                self._take_word(header, word)
            has_begun = True
        scanner.end_capture()
        return header

    def _header_goes_on(self, header: _Header, has_begun: bool) -> Reading[bool]:
        """Whether the word that was just read is part of the header, and not the message."""
        scanner, markers = self.scanner, self._markers
        if (has_begun and scanner.is_cut) or (yield from scanner.sees(markers.header_parts)):
            return True
        # A header that ends without a message says nothing, unless it was to hold the answer.
        is_ended = (yield from scanner.sees(markers.any)) in markers.ends
        return is_ended and header.channel not in ("", "final") and not header.recipient

    def _take_word(self, header: _Header, word: str) -> None:
        """A word in a header is a role or a content type, or has lost the marker before it."""
        if word in _CHANNELS and not header.channel:
            header.channel = word
        elif not header.recipient and self._reads_calls:
            has_namespace = _NAMESPACE in word
            name = word.rpartition(_NAMESPACE)[2]
            if self.calls.offers(name) and (has_namespace or header.channel in ("", "commentary")):
                header.recipient, header.is_repaired = _NAMESPACE + name, True

    def _is_offered_whole(self, header: _Header) -> bool:
        return self.scanner.ending == "stop" and self.calls.offers(header.name)

    def _is_cut_in_header(self) -> bool:
        scanner = self.scanner
        is_cut = scanner.ending == "length" and scanner.ends_in(self._markers.header_parts)
        return is_cut or scanner.is_over

    def _read_body(self, header: _Header) -> Reading[None]:
        text = self.scanner.generated(header.text)
        if header.channel == "analysis" and not header.recipient:
            self._make_way_for_reasoning()
            self.progress.phase, self.reading = Phase.REASONING, Place.REASONING
            self._reasoning.drop_newlines()
            self._reasoning.write(text)
            is_closed = yield from self._copy_body(self._reasoning)
            self._end_reasoning(is_closed, self.progress.reasoning_tokens(self.progress.tokens))
            return
        self._reasoning_emitter.end()
        self.progress.phase = Phase.ANSWER
        if header.recipient and self._reads_calls:
            self.reading, text = Place.CALL, ""
            self.scanner.unread(header.text)
            yield from self._read_call(header)
        elif header.recipient:
            self.calls.note_text("tools_off")
        self.reading = Place.CONTENT
        self._content.start_message()
        self._content.write(text)
        yield from self._copy_body(self._content)

    def _read_call(self, header: _Header) -> Reading[None]:
        """Usually JSON, where a marker inside a string is data. The `python` tool takes code."""
        scanner, calls, markers = self.scanner, self.calls, self._markers
        recovery, is_function = markers.recovery, header.name != header.recipient
        takes_json = header.recipient != _CODE_TOOL
        is_built_in = not takes_json or header.recipient.startswith(_BUILT_IN_NAMESPACES)
        shape = recovery.start_call(scanner, calls, header.name, is_exact=is_built_in)
        if header.is_repaired:
            calls.note_repair("head")
        space = yield from scanner.space()
        first = yield from scanner.peek()
        arguments = Arguments.BRACE if first == "{" and takes_json else None
        if (yield from scanner.sees(markers.any)) in markers.body_ends or not (
            first or scanner.is_cut
        ):
            arguments = Arguments.NONE
        elif is_function and first not in "{[":
            arguments = yield from recovery.find_other_arguments(scanner, calls, shape)
        if arguments is not None:
            calls.end((yield from recovery.read_arguments(scanner, calls, shape, arguments)))
            if calls.was_complete and (yield from recovery.framing.skip_junk(scanner)):
                calls.note_repair("bracket")
        elif first == "[" and is_function:
            calls.end((yield from copy_container(scanner, calls, recovery.framing.structure)))
        else:
            calls.write(space * bool(first))
            while found := (yield from scanner.until(markers.any, calls)):
                if found in markers.body_ends:
                    scanner.unread(found)
                    break
            calls.end(True)

    def _copy_body(self, sink: Sink) -> Reading[bool]:
        """Whether the message was closed. The next header closes one too."""
        while found := (yield from self.scanner.until(self._markers.any, sink)):
            if found in self._markers.body_ends:
                if found not in self._markers.ends:
                    self.scanner.unread(found)
                return True
        return False
