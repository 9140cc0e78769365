"""Following Markdown's code spans and fences, since what stands in them is only quoted."""

import re
from dataclasses import dataclass
from typing import Literal

from thinksplit.split.lexicon import SPACE
from thinksplit.split.sinks import FastPath, Sink

_FENCE_LENGTH = 3
_RUNS = re.compile(r"([`~])\1*")
_LONGEST_INFO = 64
_INFO_AFTER_BACKTICKS = re.compile(r"[\w{<\[].*|\s*(?:\w[\w+#.-]*\s*)?")
_INFO_AFTER_TILDES = re.compile(r"\w*\s*")

_Before = Literal["line_start", "space", "text"]


@dataclass(slots=True)
class _FenceMarks:
    """Three marks or more. The rest of their line tells whether they are a fence or prose."""

    run: str
    before: _Before
    after: str = ""

    def open_a_fence(self) -> bool:
        """Models also open one in a list item and in mid-line, which CommonMark would not see."""
        if self.before == "line_start":
            return True
        if self.run[0] == "`":
            return bool(_INFO_AFTER_BACKTICKS.fullmatch(self.after))
        return self.before == "space" and bool(_INFO_AFTER_TILDES.fullmatch(self.after))

    def close_a_fence(self) -> bool:
        """Models also close one right after the last word of the code."""
        if self.before == "line_start":
            return not self.after.strip(SPACE)
        return self.before == "text" and not self.after[:1].strip(SPACE)


@dataclass(slots=True)
class CodeTracker(Sink):
    """Passes text on unchanged, and knows whether that text has ended inside code."""

    wants_prompt = False

    sink: Sink
    _sees_space: bool = False
    """Whether the sink holds back all whitespace. If not, its fast path hides what marks follow."""
    fast_path: FastPath | None = None
    _fence: str = ""
    _span: str = ""
    """These two are the marks that opened the present code."""
    _undecided: _FenceMarks | None = None
    _run: str = ""
    """The marks at the very end of the text, which may yet grow."""
    _before: _Before = "line_start"
    _sink_path: FastPath | None = None
    _own_path: FastPath | None = None

    def write(self, text: str) -> None:
        self.sink.write(text)
        self._follow(text)
        path = self.sink.fast_path
        if path is None or self._run or self._undecided:
            self.fast_path = None
            return
        if path is not self._sink_path:
            triggers = "`" + "~" * self._sees_space + "\n" * bool(self._span)
            self._sink_path, self._own_path = path, path.unless(frozenset(triggers))
        self.fast_path = self._own_path

    def write_example(self, text: str) -> None:
        """Write whole calls. Their own marks and newlines do not end the code around them."""
        calls = text.rstrip(SPACE)
        self.sink.write(calls)
        self._before, self.fast_path = "text", None
        if space := text[len(calls) :]:
            self.write(space)

    def can_batch(self, text: str) -> bool:
        return self.sink.can_batch(text)

    @property
    def has_just_opened(self) -> bool:
        """Whether the text ends in backticks that do not close earlier code."""
        if not self._run.startswith("`") or self._span:
            return False
        opener = self._fence or (self._undecided.run if self._undecided else "")
        return not (opener and self._run.startswith(opener))

    def code_at_marker(self) -> Literal["fence", "span"] | None:
        """The code in which a marker stands, if one comes next."""
        self._end_run()
        self._decide()
        return "fence" if self._fence else "span" if self._span else None

    def _follow(self, text: str) -> None:
        text, self._run, at = self._run + text, "", 0
        if "`" not in text and "~" not in text:
            return self._pass_over(text)
        # Without a fence in the text, only its last line can leave code open.
        if not self._undecided and "```" not in text and "~~~" not in text:
            at = max(text.rfind("\n"), 0)
        for run in _RUNS.finditer(text, at):
            if run[1] == "~" and not self._sees_space:
                continue
            self._pass_over(text[at : run.start()])
            self._run, at = run[0], run.end()
            if at < len(text):
                self._end_run()
        return self._pass_over(text[at:])

    def _pass_over(self, text: str) -> None:
        if marks := self._undecided:
            marks.after = (marks.after + text.partition("\n")[0])[:_LONGEST_INFO]
        if (marks or self._span) and "\n" in text:
            self._decide()
            self._set_span("")
        words = text.rstrip(" \t")
        if words:
            self._before = "line_start" if words[-1] == "\n" else "text"
        if words != text and self._before == "text":
            self._before = "space"

    def _end_run(self) -> None:
        run, self._run = self._run, ""
        if not run:
            return
        before, self._before = self._before if self._sees_space else "text", "text"
        if marks := self._undecided:
            if not self._fence and run.startswith(marks.run):  # It was a span.
                self._undecided = None
                return
            marks.after = (marks.after + run)[:_LONGEST_INFO]
            self._decide()
        if self._span:
            self._set_span("" if run == self._span else self._span)
        elif len(run) >= _FENCE_LENGTH and run.startswith(self._fence):
            self._undecided = _FenceMarks(run, before)
        elif run[0] == "`" and not self._fence:
            self._set_span(run)

    def _decide(self) -> None:
        marks, self._undecided = self._undecided, None
        if marks and self._fence:
            self._fence = "" if marks.close_a_fence() else self._fence
        elif marks and marks.open_a_fence():
            self._fence = marks.run

    def _set_span(self, opener: str) -> None:
        self._span, self._sink_path = opener, None
