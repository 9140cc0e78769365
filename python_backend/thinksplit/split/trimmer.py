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
    """The fast path does not update this. That is harmless, because only calls depend on it, and
    where calls are read the fast path never emits a trailing newline."""
    is_after_call: bool = False
    """Whether a call has started since the last text."""
    fast_path: FastPath | None = None
    _held: list[str] = field(default_factory=list)
    _drops: str = ""
    """The characters that are dropped from the start of the next text."""
    _separator: str = ""
    _keeps_gap: bool = False
    """Whether the whitespace after a call is all that would part two texts."""
    _emitter_path: FastPath | None = None
    _own_path: FastPath | None = None
    """`_emitter_path` with `_holds` as its endings. It is rebuilt only when that one changes."""

    def write(self, text: str) -> None:
        if self._drops or self._separator:
            rest = text.lstrip(self._drops)
            if self._keeps_gap:
                self._held.append(text.removesuffix(rest))
            if text := rest:
                text = self._separator + text
                self._drops = self._separator = ""
                self.is_after_call = self._keeps_gap = False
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
        if emitter.fast_path is not self._emitter_path:
            self._emitter_path = path = emitter.fast_path
            self._own_path = FastPath(path.make, path.triggers, self._holds, is_pure=path.is_pure)
        self.fast_path = self._own_path

    def can_batch(self, text: str) -> bool:
        if not text.strip(self._holds):
            return True  # It would only join the whitespace that waits.
        waiting = "".join(self._held) + self._separator
        return self._emitter.can_batch(
            waiting + text.lstrip("" if self._keeps_gap else self._drops)
        )

    def end_prompt(self) -> None:
        self._held.clear()

    def drop_newlines(self) -> None:
        """Newlines that come next are framing."""
        self._drops = SPACE if self.is_after_call else "\n"
        self.fast_path = None

    def start_message(self) -> None:
        """The next text starts a new message, so a newline parts it from any earlier text."""
        self._separator = "\n" if self.has_text else ""
        self._drop_gap()
        self.fast_path = None

    def make_way_for_call(self) -> None:
        """Whitespace next to calls is framing.

        Between two texts, that before the first call stays, or else that after the last.
        """
        if self._keeps_gap or not self.has_text:
            self._held.clear()
        self._keeps_gap = self.has_text and not self._held
        self._drops = SPACE
        self.is_after_call = self.at_line_start = True
        self.fast_path = None

    def end(self, drops: str = "") -> None:
        """Release the waiting whitespace, less `drops` at its end."""
        held = "" if self.is_after_call else "".join(self._held).rstrip(drops)
        self._held.clear()
        self.fast_path = None
        if held:
            self._emitter.write(held)

    def _drop_gap(self) -> None:
        if self._keeps_gap:
            self._held.clear()
            self._keeps_gap = False
