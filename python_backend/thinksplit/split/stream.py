"""One generation being split: tokens are decoded, counted and given to the turn.

Tokens take one of three routes, which all give the same result:

- A lone token that cannot change the parser's state skips the parser, and becomes its event at
  once. The sinks say which tokens those are with a `FastPath`, and `Shortcuts` remembers them.
- A run of tokens is parsed as one text, if `can_batch` says that no count depends on where the
  tokens' boundaries lie.
- Any other token is parsed by itself.
"""

from collections.abc import Iterator
from operator import length_hint
from typing import Any

from thinksplit.split.compiled_family import CompiledFamily
from thinksplit.split.events import Event, Finish, FinishReason
from thinksplit.split.ids import Ids, id_list
from thinksplit.split.lexicon import decode_start
from thinksplit.split.marked_turn import MarkedTurn
from thinksplit.split.message_turn import MessageTurn
from thinksplit.split.options import SplitOptions
from thinksplit.split.progress import Phase, Place
from thinksplit.split.scanner import Ending
from thinksplit.split.shortcuts import NO_SHORTCUT
from thinksplit.split.turn import RawTurn, Turn

__all__ = ["Ids", "Phase", "Place", "Stream"]

_STARTS = {"auto": Phase.UNDECIDED, "reasoning": Phase.REASONING, "content": Phase.ANSWER}
_LONGEST_RUN = 2048


class Stream:
    def __init__(self, compiled: CompiledFamily, prompt_ids: Ids, options: SplitOptions) -> None:
        tail = compiled.tails.find(prompt_ids)
        self._turn = _start_turn(compiled, options, tail.text)
        self._scanner, self._outbox = self._turn.scanner, self._turn.outbox
        self._progress = self._turn.progress
        self._lexicon, self._shortcuts = compiled.lexicon, compiled.shortcuts
        self._unfinished = tail.unfinished
        self._is_padded = compiled.lexicon.vocabulary.pads_first_word and not tail.is_mid_text
        self._is_finished = False
        self._shortcut = NO_SHORTCUT
        """While it is on a fast path, this and not `_unfinished` has the bytes that wait."""

    def feed(self, ids: Ids) -> list[Event]:
        """The events that these tokens make certain. What is not ids raises and changes nothing."""
        match ids:
            # The type must be exact, since `True` and `1.0` would find the event of the id 1.
            case [id] if type(id) is int:
                step = self._shortcut.get(id) or self._shortcuts.find_step(self._shortcut, id)
                if step is not None:
                    self._progress.tokens += 1
                    event, self._shortcut = step
                    return [] if event is None else [event]
                row = [id]
            case _:
                row = id_list(ids)
                if len(row) == 1:
                    return self.feed(row)
        # A finished stream has no fast path, so every call on one gets as far as this check.
        self._require_open()
        self._leave_fast_path()
        if len(row) == 1:
            self._read_token(row[0])
        else:
            self._read_tokens(row)
        outbox, fast_path = self._outbox, self._scanner.find_fast_path()
        # The fast path leaves `place` as it is, so it must be right already.
        if fast_path and outbox.place is self._turn.reading:
            self._shortcut = self._shortcuts.at(fast_path, "", self._unfinished)
        return outbox.take()

    def finish(self, reason: Ending) -> list[Event]:
        """Release all that is held. `reason` is the engine's; the last event has the final one."""
        if reason not in ("stop", "length"):
            raise ValueError(f"a stream finishes with 'stop' or 'length', not {reason!r}")
        self._require_open()
        self._leave_fast_path()
        self._is_finished = True
        if not self.stopped:
            # A character that was cut off is dropped. But Python's decoder also waits on the start
            # of an encoded surrogate, which can never become valid, so that is shown as U+FFFD.
            if b"\xed\xa0" <= self._unfinished < b"\xee":
                self._scanner.write(self._unfinished.decode(errors="replace"))
            self._turn.finish(reason)
        calls = self._turn.calls
        final: FinishReason = "tool_calls" if calls.count else "stop"
        if reason == "length" and not self.stopped:
            final = "length"
        counts = self.output_tokens, self.reasoning_tokens
        return [*self._outbox.take(), Finish(final, *counts, calls.repairs, calls.kept_as_text)]

    @property
    def stopped(self) -> bool:
        """A stop string has matched. Later tokens are ignored: stop the engine, and finish."""
        return self._outbox.stopped

    @property
    def stop_string(self) -> str | None:
        """The one that has matched, if any."""
        return self._turn.stop_string

    @property
    def phase(self) -> Phase:
        return self._progress.phase

    @property
    def output_tokens(self) -> int:
        return self._progress.tokens

    @property
    def reasoning_tokens(self) -> int:
        """Never decreases, so it waits for tokens that may yet prove to be a call."""
        progress = self._progress
        return progress.reasoning_tokens(
            progress.settled if self._turn.is_holding() else progress.tokens
        )

    @property
    def place(self) -> Place:
        """Where the last token went, or is likely to go if its text is still held."""
        place, reading = self._outbox.place, self._turn.reading
        if place:
            return place
        if self._unfinished and reading is Place.FRAMING:  # Most likely the first of a text.
            return Place.REASONING if self.phase is Phase.REASONING else Place.CONTENT
        is_held = self._unfinished or self._turn.is_holding() or reading is Place.CALL
        return reading if is_held else Place.FRAMING

    @property
    def may_be_call(self) -> bool:
        """Whether the last token is part of a call, or may yet prove to be."""
        return self._turn.may_be_call()

    @property
    def is_in_call(self) -> bool:
        """Whether an opener has come where it counts, and its block is still being read."""
        return self._turn.reading is Place.CALL

    def _require_open(self) -> None:
        if self._is_finished:
            raise ValueError("the stream is finished")

    def _leave_fast_path(self) -> None:
        """Switch the fast path off, and give the parser the text that it held back."""
        shortcut, self._shortcut = self._shortcut, NO_SHORTCUT
        if shortcut is not NO_SHORTCUT:
            self._unfinished = shortcut.unfinished
            if shortcut.waiting:
                self._scanner.write(shortcut.waiting)

    def _read_token(self, id: int) -> None:
        lexicon, outbox = self._lexicon, self._outbox
        if outbox.stopped:
            outbox.place = Place.FRAMING
        elif id in lexicon.end_ids:
            self._progress.count_end_token()
            outbox.place = Place.FRAMING
        elif code := lexicon.codes.get(id):
            text, self._unfinished = self._unfinished.decode(errors="replace") + code, b""
            self._turn.foresee(code)
            self._write(text, 1)
        else:  # An id outside the vocabulary has no bytes, as in the tokenizer's own decoding.
            text, self._unfinished = decode_start(self._unfinished + lexicon.pieces.get(id, b""))
            self._write(text, 1)

    def _read_tokens(self, ids: list[int]) -> None:
        """Take as long runs of ordinary tokens as `can_batch` allows, and the rest one by one."""
        start, size = 0, _LONGEST_RUN
        # A token that is not ordinary has None here and ends a run. So does the None at the end.
        pieces: list[Any] = [*map(self._lexicon.pieces.get, ids), None]
        ends = _positions_of_none(pieces)
        end = next(ends)
        while start < len(ids) and not self._outbox.stopped:
            if start > end:
                end = next(ends)
            length = min(size, end - start)
            is_safe = self._turn.can_always_batch()
            if length < 2 or self._is_padded or not (is_safe or self._scanner.is_copying):
                self._read_token(ids[start])
                start, size = start + 1, max(size, 4)
                continue
            text, unfinished = decode_start(
                self._unfinished + b"".join(pieces[start : start + length])
            )
            if is_safe or self._scanner.can_batch(text):
                self._unfinished = unfinished
                self._write(text, length)
                start, size = start + length, min(size * 4, _LONGEST_RUN)
            else:  # Try shorter runs, until the token that matters is read by itself.
                size = length // 4

    def _write(self, text: str, tokens: int) -> None:
        progress = self._progress
        if not self._turn.is_holding():
            progress.settled = progress.tokens
        progress.tokens += tokens
        self._outbox.place = None
        if self._is_padded and text:
            text, self._is_padded = text.removeprefix(" "), False
        if text:
            self._scanner.write(text)


def _positions_of_none(pieces: list[Any]) -> Iterator[int]:
    """`all` finds them several times faster than `list.index`, which compares each item."""
    rest = iter(pieces)
    while not all(rest):
        yield len(pieces) - length_hint(rest) - 1


def _start_turn(compiled: CompiledFamily, options: SplitOptions, tail: str) -> Turn:
    if options.reasoning_format == "raw":
        return RawTurn(compiled, options, Phase.ANSWER, "")
    kind = MessageTurn if compiled.family.messages else MarkedTurn
    turn = kind(compiled, options, Phase.UNDECIDED, tail)
    wanted = _STARTS[options.start_state]
    # Where the tail agrees with the request it is kept, so that a prefill continues exactly.
    if wanted in (Phase.UNDECIDED, turn.progress.phase):
        return turn
    return kind(compiled, options, wanted, "")
