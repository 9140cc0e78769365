"""Why a stream was split as it was: the prompt's tail, and the place of each token."""

from bisect import bisect_left, bisect_right

import msgspec

from thinksplit.protocol.messages import Explanation, PlacedToken, SplitContext
from thinksplit.split.events import CallStart, Content, Event, Finish, Reasoning
from thinksplit.split.lexicon import decode_start
from thinksplit.split.notes import REPAIRS, TEXT_REASONS
from thinksplit.split.scanner import Ending
from thinksplit.split.stream import Place
from thinksplit.splitter import Splitter


class Explainer:
    """Splits a stream once more, a token at a time, and finds each event's text among the tokens.

    A stream's own `place` is a guess while text is held. It is wrong just where a user asks why:
    for something that began like a call, and came back as text.
    """

    def __init__(self, splitter: Splitter, context: SplitContext) -> None:
        options = context.options
        self._hides_reasoning = options.reasoning_format == "hidden"
        if options.reasoning_format != "raw":
            # Under other options, reasoning would come late, as content, or not at all.
            changes = {"reasoning_format": "separate", "unclosed_reasoning": "reasoning"}
            options = msgspec.structs.replace(options, **changes)
        self._stream = splitter.open(context.prompt_tail, options)
        self._token_bytes = splitter.token_bytes
        self._end_ids = splitter.end_ids
        self._markers = splitter.compiled.lexicon.codes.keys() | splitter.end_ids
        self._tail = b"".join(map(self._token_bytes, context.prompt_tail))
        self._start_state = self._stream.phase.value
        self._ids: list[int] = []
        self._places: list[Place] = []
        self._may_be_reasoning: set[int] = set()
        """Positions of tokens. Rather too many than too few, since these are the ones to hide."""
        self._held_as_call: list[int] = []
        """Positions of tokens that are part of a call if one starts before they come as text."""
        self._unfinished = b""
        self._text = bytearray()
        """All that was written, as the splitter decodes it, in UTF-8."""
        self._ends: list[int] = []
        """Where each token ends in `_text`. Inside a character, that is after its first byte."""
        self._found_up_to = 0

    def feed(self, token_ids: list[int], as_split: list[int]) -> None:
        """`as_split` has the same tokens as the splitter gets them, after any `TokenFilter`."""
        stream = self._stream
        for token_id, split_id in zip(token_ids, as_split, strict=False):
            if stream.stopped:
                break
            phase, events = stream.phase, stream.feed([split_id])
            if stream.place is Place.REASONING:
                self._may_be_reasoning.add(len(self._ids))
            if stream.may_be_call and stream.phase is phase and token_id not in self._end_ids:
                self._held_as_call.append(len(self._ids))
            self._places.append(Place.CALL if stream.place is Place.CALL else Place.FRAMING)
            self._ids.append(token_id)
            self._write(self._token_bytes(split_id))
            self._find_texts(events)

    def finish(self, ending: Ending) -> Explanation:
        *events, finish = self._stream.finish(ending)
        assert isinstance(finish, Finish)
        self._find_texts(events)
        return Explanation(
            prompt_tail=_readable(self._tail),
            start_state=self._start_state,
            tokens=[self._token_at(position) for position in range(len(self._ids))],
            repairs={kind: REPAIRS[kind] for kind in finish.repairs},
            kept_as_text={reason: TEXT_REASONS[reason] for reason in finish.kept_as_text},
        )

    def _write(self, data: bytes) -> None:
        text, self._unfinished = decode_start(self._unfinished + data)
        self._text += text.encode()
        self._ends.append(len(self._text) + bool(self._unfinished))

    def _find_texts(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, CallStart):
                for position in self._held_as_call:
                    self._places[position] = Place.CALL
                self._held_as_call.clear()
            elif isinstance(event, Reasoning | Content):
                start, self._found_up_to = self._find(event.text)
                first = bisect_right(self._ends, start)
                last = bisect_left(self._ends, self._found_up_to)
                positions = range(first, min(last + 1, len(self._ids)))
                place = Place.REASONING if isinstance(event, Reasoning) else Place.CONTENT
                for position in positions:
                    self._places[position] = place
                del self._held_as_call[: bisect_right(self._held_as_call, last)]
                if place is Place.REASONING:
                    self._may_be_reasoning.update(positions)

    def _find(self, text: str) -> tuple[int, int]:
        """Its range in `_text`. Text is released in order, and as soon as it can be."""
        # The splitter puts a line break of its own between texts that had a block between them.
        for written in filter(None, (text, text.lstrip("\n"))):
            data = written.encode()
            if (start := self._text.rfind(data, self._found_up_to)) >= 0:
                return start, start + len(data)
        return self._found_up_to, len(self._text)  # A marker inside the text was dropped.

    def _token_at(self, position: int) -> PlacedToken:
        token_id, place = self._ids[position], self._places[position]
        data = self._token_bytes(token_id)
        if place is Place.FRAMING:
            may_tell = token_id in self._markers or data.isspace()
        else:
            may_tell = position not in self._may_be_reasoning
        if self._hides_reasoning and not may_tell:
            return PlacedToken(None, None, place)
        return PlacedToken(token_id, _readable(data), place)


def _readable(data: bytes) -> str:
    """A token can hold part of a character, whose bytes then show as `\\xf0`."""
    return data.decode(errors="backslashreplace")
