"""Reading text that arrives in pieces as if it were all there.

A reader is a generator. Each `yield from scanner.…` returns as soon as its answer is certain, and
until then suspends the reader. Between pieces the scanner holds only the possible start of a
terminal, and whatever the reader may still come back to.
"""

import re
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal, TypeVar

from thinksplit.split.lexicon import SPACE
from thinksplit.split.sinks import FastPath, Sink

_T = TypeVar("_T")
Reading = Generator[None, None, _T]
Ending = Literal["stop", "length"]

_SPACES = re.compile(f"[{SPACE}]*")
_FARTHEST_LOOK = 256
_SHORT_TEXT = 8  # Up to here, a set is quicker than a regular expression.


class Terminals:
    """Strings to look for, of which the longest wins. Build them with `terminals`."""

    def __init__(self, strings: tuple[str, ...], skip: str, waits: tuple[str, ...]) -> None:
        self.strings = sorted(set(filter(None, strings)), key=len, reverse=True)
        self.starts = {text[:length] for text in self.strings for length in range(len(text))}
        self.starts |= {text[: length + 1] for text in waits for length in range(len(text))}
        self.starts.add("")
        self.longest = max(map(len, self.starts))
        self.initials = frozenset(text[0] for text in (*self.strings, *waits))
        self.skips = bool(skip)
        whole = any_of(self.strings)
        self.match = re.compile(whole).match
        self.match_run = re.compile(self._run(whole, skip), re.DOTALL).match
        """Matches the text that is certain to come before any terminal."""

    def could_start_in(self, text: str) -> bool:
        if len(text) < _SHORT_TEXT and self.initials.isdisjoint(text):
            return False
        return _certain(self.match_run(text)).end() < len(text)

    def ordinary_start(self, text: str) -> str | None:
        """The text, less what may be the start of a terminal. None if it holds a whole one."""
        end = _certain(self.match_run(text)).end()
        return text[:end] if text[end:] in self.starts else None

    def without_start(self, text: str) -> str:
        """The text, less the start of a terminal that it was cut off in."""
        cuts = range(max(len(text) - self.longest, 0), len(text) + 1)
        return text[: next(cut for cut in cuts if text[cut:] in self.starts)]

    def _run(self, whole: str, skip: str) -> str:
        if not self.initials:
            return ".*"
        ordinary = f"[^{re.escape(''.join(self.initials))}]*"
        started = any_of(self.starts - {""})
        false_alarm = rf"(?!{whole}|(?:{started})\Z)."
        return f"{ordinary}(?:(?:{skip or '(?!)'}|{false_alarm}){ordinary})*"


def any_of(texts: Collection[str]) -> str:
    """A pattern for the longest of the texts that matches."""
    long = sorted((text for text in texts if len(text) > 1), key=len, reverse=True)
    short = re.escape("".join(text for text in texts if len(text) == 1))
    return "|".join([*map(re.escape, long), f"[{short}]" if short else "(?!)"])


@lru_cache(maxsize=1024)
def terminals(*strings: str, skip: str = "", waits: tuple[str, ...] = ()) -> Terminals:
    """Empty strings are ignored.

    `skip` is a pattern for text that `until` passes on, whatever terminals it holds. `waits` are
    the texts that may yet grow into a match of it.
    """
    return Terminals(strings, skip, waits)


def lookahead(pattern: str) -> re.Pattern[str]:
    """For `Scanner.look`. The group `next` is the character after the match, or "" at the end.

    The pattern must also match every start of what it matches, so each part of it is optional.
    """
    return re.compile(f"(?:{pattern})(?=(?P<next>.?))", re.DOTALL)


class Scanner(Sink):
    def __init__(self) -> None:
        self.ending: Ending | None = None
        self.is_holding = False
        """Whether text is undecided: a terminal may be starting, or a reader looks ahead."""
        self._reader: Reading[Any]
        self._text = ""
        self._at = 0
        self._received = 0
        self._prompt_length = 0
        self._past: list[str] = []
        """The consumed text that came before `_text`, for as long as a reader may want it."""
        self._marks = 0
        self._capture_start: int | None = None
        self._capture_prefix = ""
        # Set while the reader waits in `until` with nothing held, so that text can bypass it.
        self._sink: Sink | None = None
        self._terminals = terminals()
        self._sink_path: FastPath | None = None
        self._own_path: FastPath | None = None
        """`_sink_path`, but not for text in which a terminal could start."""

    # The feeding side.

    def start(self, reader: Reading[Any]) -> None:
        self._reader = reader
        next(reader, None)

    def write(self, text: str) -> None:
        self._received += len(text)
        sink = self._sink
        if sink and not self._terminals.could_start_in(text):
            sink.write(text)
        else:
            self._text += text
            self._resume()

    def end_prompt(self) -> None:
        self._prompt_length = self._received

    def finish(self, ending: Ending) -> None:
        self.ending = ending
        self._resume()

    def _resume(self) -> None:
        self._sink = None
        next(self._reader, None)
        if self._marks or self._capture_start is not None:
            self._past.append(self._text[: self._at])
        elif self._past:
            self._past.clear()
        self._text, self._at = self._text[self._at :], 0
        self.is_holding = bool(self._text or self._marks)

    @property
    def is_copying(self) -> bool:
        return self._sink is not None

    def can_batch(self, text: str) -> bool:
        if self._sink is None or self._terminals.could_start_in(text):
            return False
        return self._sink.can_batch(text)

    def find_fast_path(self) -> FastPath | None:
        """The fast path of the sink that text goes to now, for text that starts no terminal."""
        path = self._sink.fast_path if self._sink else None
        if path is None:
            return None
        if path is not self._sink_path:
            self._sink_path, self._own_path = path, self._restrict(path)
        return self._own_path

    def _restrict(self, path: FastPath) -> FastPath:
        wanted = self._terminals
        if wanted.skips and not (path.triggers or path.endings or path.ordinary_start):
            return FastPath(path.make, ordinary_start=wanted.ordinary_start, is_pure=path.is_pure)
        return path.unless(wanted.initials)

    # The reading side. A terminal that is not found is "".

    def until(self, wanted: Terminals, sink: Sink) -> Reading[str]:
        """Pass text to the sink up to a terminal, or to the end. Consumes the terminal."""
        if wanted is not self._terminals:
            self._terminals, self._sink_path = wanted, None
        while True:
            start = self._at
            self._at = _certain(wanted.match_run(self._text, start)).end()
            found = self._look(wanted)
            if found == "" and not self.is_over:
                self._at += 1  # The text ended in what could have become a terminal.
            self._pass(start, sink)
            if found is None:
                if self._at == len(self._text) and not self._marks and self._capture_start is None:
                    self._sink = sink
                yield
            elif found or self.is_over:
                self._at += len(found)
                return found

    def sees(self, wanted: Terminals) -> Reading[str]:
        """The terminal that comes next, which is left unread."""
        while (found := self._look(wanted)) is None:
            yield
        return found

    def accept(self, wanted: Terminals) -> Reading[str]:
        """Consume the terminal that comes next."""
        while (found := self._look(wanted)) is None:
            yield
        self._at += len(found)
        return found

    def take(self, run: re.Pattern[str], sink: Sink | None = None) -> Reading[str]:
        """Consume a run of one character class, and return it unless a sink takes it."""
        taken = []
        while True:
            start = self._at
            self._at = _certain(run.match(self._text, start)).end()
            if sink:
                self._pass(start, sink)
            else:
                taken.append(self._text[start : self._at])
            if self._at < len(self._text) or self.ending:
                return "".join(taken)
            yield

    def space(self, sink: Sink | None = None) -> Reading[str]:
        """Consume whitespace. Afterwards the next character has arrived, or the text is over."""
        return self.take(_SPACES, sink)

    def peek(self) -> Reading[str]:
        while self._at == len(self._text) and not self.ending:
            yield
        return self._text[self._at : self._at + 1]

    def look(self, pattern: re.Pattern[str]) -> Reading[re.Match[str]]:
        """The match of a `lookahead` here, which is left unread. It sees a short way only."""
        while True:
            farthest = self._at + _FARTHEST_LOOK
            found = _certain(pattern.match(self._text, self._at, farthest))
            if found.end() < len(self._text) or found.end() == farthest or self.ending:
                return found
            yield

    def skip(self, seen: str) -> None:
        self._at += len(seen)

    def unread(self, text: str) -> None:
        """Take back any text that was just consumed."""
        if len(text) <= self._at:
            self._at -= len(text)
        else:
            self._take_from_past(len(text) - self._at)
            self._text, self._at = text + self._text[self._at :], 0

    @contextmanager
    def marked(self) -> Iterator[int]:
        """Gives the present position. Within the block, a reader may `seek` back as far as that."""
        self._marks += 1
        yield self.position
        self._marks -= 1

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        """All that is consumed within the block is taken back at its end."""
        start = self.position
        self._marks += 1
        yield
        self._marks -= 1
        self.seek(start)

    def seek(self, position: int) -> None:
        """Go back to a place that is marked or captured, or on to one that was read before."""
        self._at += position - self.position
        if self._at < 0:
            self._text, self._at = self._take_from_past(-self._at) + self._text, 0

    def text_since(self, position: int) -> str:
        """What was consumed from a place that is marked or captured."""
        end = self.position
        self.seek(position)
        start, self._at = self._at, self._at + end - position
        return self._text[start : self._at]

    def _take_from_past(self, length: int) -> str:
        parts: list[str] = []
        while length > 0 and self._past:
            parts.append(part := self._past.pop())
            length -= len(part)
        text = "".join(reversed(parts))
        if length >= 0:
            return text
        self._past.append(text[:-length])
        return text[-length:]

    def ends_in(self, wanted: Terminals) -> bool:
        """Whether the text has ended here or partway into a terminal. If so, consumes that part."""
        is_near_end = self.ending and len(self._text) - self._at <= wanted.longest
        if is_near_end and self.rest in wanted.starts:
            self._at = len(self._text)
            return True
        return False

    @property
    def is_over(self) -> bool:
        return self.ending is not None and self._at == len(self._text)

    @property
    def is_cut(self) -> bool:
        return self.ending == "length" and self._at == len(self._text)

    @property
    def rest(self) -> str:
        """What has arrived and is not consumed."""
        return self._text[self._at :]

    @property
    def position(self) -> int:
        return self._received - len(self._text) + self._at

    def generated(self, consumed: str) -> str:
        """The text that was just consumed, less the part that came from the prompt."""
        from_prompt = self._prompt_length - (self.position - len(consumed))
        return consumed[from_prompt:] if from_prompt > 0 else consumed

    def start_capture(self, consumed: str = "") -> None:
        """Remember what is consumed from here on, in case it has to be returned verbatim.

        The capture begins with `consumed`, and replaces any earlier one.
        """
        self._capture_prefix, self._capture_start = consumed, self.position

    def end_capture(self) -> str:
        """Stop remembering, and return what was consumed since `start_capture`."""
        start, self._capture_start = self._capture_start, None
        return "" if start is None else self._capture_prefix + self.text_since(start)

    def drop_capture(self) -> None:
        self._capture_start = None

    def _look(self, wanted: Terminals) -> str | None:
        """The terminal at this position, or None if only more text can tell."""
        text, at = self._text, self._at
        if len(text) - at <= wanted.longest and not self.ending and text[at:] in wanted.starts:
            return None
        found = wanted.match(text, at)
        return found[0] if found else ""

    def _pass(self, start: int, sink: Sink) -> None:
        text = self._text[start : self._at]
        if not sink.wants_prompt:
            text = self.generated(text)
        if text:
            sink.write(text)


def _certain(run: re.Match[str] | None) -> re.Match[str]:
    assert run, "a run may be empty, so it always matches"
    return run
