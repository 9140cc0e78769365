"""Dropping the whitespace that is framing, and no other."""

from thinksplit.split.lexicon import SPACE
from thinksplit.split.outlets import Outbox
from thinksplit.split.progress import Place
from thinksplit.split.sinks import Sink


class Prose(Sink):
    """Reasoning or content on its way out. Whitespace at its end waits to see what follows."""

    wants_prompt = False

    def __init__(self, outlet: Sink, outbox: Outbox, place: Place, holds: str) -> None:
        """`holds` are the characters that something later could turn into framing."""
        self.has_text = False
        self.at_line_start = True
        self._outlet = outlet
        self._outbox = outbox
        self._place = place
        self._holds = holds
        self._held: list[str] = []
        self._drops = ""
        self._separator = ""

    def write(self, text: str) -> None:
        if self._drops:
            text = text.lstrip(self._drops)
        if not text:
            return
        if self._drops or self._separator:
            text, self._drops, self._separator = self._separator + text, "", ""
        self._outbox.place = self._place
        self.at_line_start = text[-1] == "\n"
        self.has_text = self.has_text or bool(text.strip(SPACE))
        body = text.rstrip(self._holds)
        if body and self._held:
            self._outlet.write("".join(self._held) + body)
            self._held.clear()
        elif body:
            self._outlet.write(body)
        if len(body) < len(text):
            self._held.append(text[len(body) :])
            self.shortcut = None
        else:
            self.shortcut = None if self.at_line_start else self._outlet.shortcut

    def is_uneventful(self, text: str) -> bool:
        waiting = "".join(self._held) + self._separator
        return self._outlet.is_uneventful(waiting + text.lstrip(self._drops))

    def end_prompt(self) -> None:
        self._held.clear()

    def drop_newlines(self) -> None:
        """Newlines that come next are framing."""
        self._drops, self.shortcut = self._drops or "\n", None

    def start_message(self) -> None:
        self._separator, self.shortcut = "\n" if self.has_text else "", None

    def make_way_for_call(self) -> None:
        """Whitespace after a call is framing. That before it stays only between two texts."""
        self._drops, self.at_line_start, self.shortcut = SPACE, True, None
        if not self.has_text:
            self._held.clear()

    def end(self, drops: str = "") -> None:
        """Release the waiting whitespace, less `drops` at its end."""
        is_before_call = self._drops == SPACE
        held = "" if is_before_call else "".join(self._held).rstrip(drops)
        self._held.clear()
        self.shortcut = None
        if held:
            self._outlet.write(held)
