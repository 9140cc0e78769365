"""Following Markdown's code spans and fences, since what stands in them is only quoted."""

import re
from dataclasses import dataclass

from thinksplit.split.sinks import FastPath, Sink

_FENCE_LENGTH = 3
_RUNS = re.compile(r"([`~])\1*")


@dataclass(slots=True)
class CodeTracker(Sink):
    """Passes text on unchanged, and knows whether that text has ended inside code.

    It is more lenient than CommonMark, because models also open and close fences in mid-line.
    """

    wants_prompt = False

    sink: Sink
    _marks: str = "`"
    """With tildes among them, the sink must hold back whitespace, so that a line's start shows."""
    fast_path: FastPath | None = None
    _opener: str = ""
    """The marks that opened the present code."""
    _is_on_first_line: bool = False
    _run: str = ""
    """The marks at the very end of the text. What they do depends on what follows them."""
    _line_is_blank: bool = True
    _sink_path: FastPath | None = None
    _own_path: FastPath | None = None

    def write(self, text: str) -> None:
        self.sink.write(text)
        self._follow(text)
        path = self.sink.fast_path
        if path is None or self._run:
            self.fast_path = None
            return
        if path is not self._sink_path:
            triggers = self._marks + "\n" * self._is_on_first_line
            self._sink_path, self._own_path = path, path.unless(frozenset(triggers))
        self.fast_path = self._own_path

    def can_batch(self, text: str) -> bool:
        return self.sink.can_batch(text)

    @property
    def has_just_opened(self) -> bool:
        """Whether the text ends in backticks that do not close earlier code."""
        if not self._run.startswith("`"):
            return False
        return not self._opener or (not self._is_on_first_line and not self._closes(self._run))

    def opener_at_marker(self) -> str:
        """The marks that opened the code in which a marker stands, if one comes next."""
        self._end_run("\n")
        return self._opener

    def _follow(self, text: str) -> None:
        text, self._run, at = self._run + text, "", 0
        if "`" not in text and "~" not in text:
            return self._pass_over(text)
        # Without a fence in the text, only its last line can leave code open.
        if not self._is_on_first_line and "```" not in text and "~~~" not in text:
            at = max(text.rfind("\n"), 0)
        for run in _RUNS.finditer(text, at):
            self._pass_over(text[at : run.start()])
            self._run, at = run[0] if run[0][0] in self._marks else "", run.end()
            if at < len(text) or not self._run:
                self._end_run(text[at : at + 1])
        return self._pass_over(text[at:])

    def _pass_over(self, text: str) -> None:
        if self._is_on_first_line and "\n" in text:
            self._set_opener("" if is_inline(self._opener) else self._opener, False)
        if text := text.rstrip(" \t"):
            self._line_is_blank = text[-1] == "\n"

    def _end_run(self, following: str) -> None:
        run, self._run = self._run, ""
        starts_line, self._line_is_blank = self._line_is_blank, False
        if not run:
            return
        if self._opener:
            if self._closes(run) and (self._is_on_first_line or following.isspace()):
                self._set_opener("", False)
        elif self._opens(run, following, starts_line):
            self._set_opener(run, True)

    def _opens(self, run: str, following: str, starts_line: bool) -> bool:
        if is_inline(run):
            return run[0] == "`"
        return (run[0] == "`" and following != " ") or (starts_line and "~" in self._marks)

    def _closes(self, run: str) -> bool:
        return run == self._opener if is_inline(self._opener) else run.startswith(self._opener)

    def _set_opener(self, opener: str, is_on_first_line: bool) -> None:
        self._opener, self._is_on_first_line, self._sink_path = opener, is_on_first_line, None


def is_inline(opener: str) -> bool:
    """Whether code that these marks open ends with its line."""
    return len(opener) < _FENCE_LENGTH
