"""Dropping the whitespace that is framing, and no other."""

from dataclasses import dataclass, field

from thinksplit.split.emitters import Outbox
from thinksplit.split.lexicon import SPACE
from thinksplit.split.progress import Place
from thinksplit.split.sinks import FastPath, Sink


@dataclass(slots=True)
class WhitespaceTrimmer(Sink):
    """Reasoning or content on its way out. Whitespace at its end waits to see what follows."""

    wants_prompt = False

    _emitter: Sink
    _outbox: Outbox
    _place: Place
    _holds: str
    """The characters that something later could turn into framing."""
    has_text: bool = False
    at_line_start: bool = True
    """Exact only where newlines are held, which they are wherever a call can follow."""
    fast_path: FastPath | None = None
    _held: list[str] = field(default_factory=list)
    _drops: str = ""
    _separator: str = ""
    _onward: FastPath | None = None
    _usual: FastPath | None = None
    """The fast path that was made from `_onward`, the emitter's."""

    def write(self, text: str) -> None:
        if self._drops or self._separator:
            text = text.lstrip(self._drops)
            if text:
                text, self._drops, self._separator = self._separator + text, "", ""
        if not text:
            return
        self._outbox.place = self._place
        self.at_line_start = text[-1] == "\n"
        self.has_text = self.has_text or bool(text.strip(SPACE))
        body, held, emitter = text.rstrip(self._holds), self._held, self._emitter
        if body and held:
            emitter.write("".join(held) + body)
            held.clear()
        elif body:
            emitter.write(body)
        if len(body) < len(text):
            held.append(text[len(body) :])
        if held or not self.has_text or emitter.fast_path is None:
            self.fast_path = None
            return
        if emitter.fast_path is not self._onward:
            self._onward = emitter.fast_path
            self._usual = FastPath(self._onward.make, self._onward.triggers, self._holds)
        self.fast_path = self._usual

    def can_batch(self, text: str) -> bool:
        if not text.strip(self._holds):
            return True  # It would only join the whitespace that waits.
        waiting = "".join(self._held) + self._separator
        return self._emitter.can_batch(waiting + text.lstrip(self._drops))

    def end_prompt(self) -> None:
        self._held.clear()

    def drop_newlines(self) -> None:
        """Newlines that come next are framing."""
        self._drops, self.fast_path = self._drops or "\n", None

    def start_message(self) -> None:
        self._separator, self.fast_path = "\n" if self.has_text else "", None

    def make_way_for_call(self) -> None:
        """Whitespace after a call is framing. That before it stays only between two texts."""
        self._drops, self.at_line_start, self.fast_path = SPACE, True, None
        if not self.has_text:
            self._held.clear()

    def end(self, drops: str = "") -> None:
        """Release the waiting whitespace, less `drops` at its end."""
        is_before_call = self._drops == SPACE
        held = "" if is_before_call else "".join(self._held).rstrip(drops)
        self._held.clear()
        self.fast_path = None
        if held:
            self._emitter.write(held)
