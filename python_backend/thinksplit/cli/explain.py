"""`thinksplit explain`: what was detected about a model, and where each token of an output goes."""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from thinksplit.chat import ChatFormat, ChatTemplate, Thinking
from thinksplit.checkpoint import Checkpoint
from thinksplit.encoding import PromptEncoder
from thinksplit.engines.replay.recordings import Recording, read_recordings
from thinksplit.errors import RequestError, SetupError
from thinksplit.families.files import write_family
from thinksplit.split.events import Event, collect
from thinksplit.split.notes import REPAIRS, TEXT_REASONS
from thinksplit.split.options import SplitOptions
from thinksplit.split.scanner import Ending
from thinksplit.split.stream import Place
from thinksplit.splitter import Splitter
from thinksplit.textfile import read_text

_QUESTION = [{"role": "user", "content": "Hello"}]
_SETTINGS = {"default": None, "thinking on": True, "thinking off": False}
_BOLD = "1"
_COLOURS = {Place.REASONING: "35", Place.CONTENT: "32", Place.CALL: "36", Place.FRAMING: "2"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder or a hub name; no weights are read")
    add("--family", help="a family's name or file, instead of the detected one")
    add("--chat-template", metavar="FILE", help="a template to use instead of the model's own")
    add("--prompt", metavar="TEXT", help="a rendered prompt (default: a one-line chat)")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--output", metavar="TEXT", help="what the model wrote, markers included")
    source("--replay", metavar="FILE", help="take the output from a replay file")
    source("--family-file", action="store_true", help="print only the family, as a file to keep")
    add("--line", type=int, metavar="N", help="the line of the replay file (default: the first)")
    add("--tool", action="append", default=[], metavar="NAME", help="offer a tool; may be repeated")
    add("--tools", metavar="FILE", help="offer the tools in a JSON file, in OpenAI's shape")


def run(args: argparse.Namespace) -> None:
    recording, tools = _recording(args), _tools(args)
    checkpoint = Checkpoint.open(args.model, args.chat_template)
    if args.family_file:
        print(write_family(Splitter(checkpoint, args.family).family), end="")
        return
    explainer = _Explainer(checkpoint, args.family)
    explainer.show_detection()
    prompt = args.prompt
    if prompt is None and recording:
        prompt = recording.prompt
    try:
        if recording or prompt is not None:
            explainer.show_split(prompt, recording, tools)
    except RequestError as error:  # Here the operator wrote the request.
        raise SetupError(str(error)) from None


class _Explainer:
    def __init__(self, checkpoint: Checkpoint, family: str | None) -> None:
        self._splitter = Splitter(checkpoint, family)
        self._encoder = PromptEncoder(checkpoint)
        format = ChatFormat.of(checkpoint, self._splitter.family)
        self._template = ChatTemplate(format) if format.template else None

    def show_detection(self) -> None:
        splitter = self._splitter
        _section("Family", [("name", splitter.family.name), ("why", splitter.why)])
        _section(
            "Markers",
            [
                (role, _quoted(text), "several tokens" if token is None else f"token {token}")
                for role, (text, token) in splitter.markers.items()
            ],
        )
        if self._template is None:
            _section("Chat template", [("none; chat requests need one from --chat-template",)])
            return
        _section("Chat template", self._template.describe().items())
        try:
            tails = [(name, *self._start(self._chat(on))) for name, on in _SETTINGS.items()]
        except RequestError as error:
            tails = [("unknown", _visible(str(error)), "")]
        _section("Prompt tail and start state", tails)

    def show_split(
        self, prompt: str | None, recording: Recording | None, tools: list[dict[str, Any]]
    ) -> None:
        prompt_ids = self._chat(None) if prompt is None else self._encoder.encode(prompt)
        tail, state = self._start(prompt_ids)
        _section("This prompt", [("tail", tail), ("start state", state)])
        if recording is None:
            return
        output_ids = recording.token_ids
        if output_ids is None:
            output_ids = self._encoder.encode_piece(recording.text or "")

        stream = self._splitter.stream(prompt_ids, tools=tools or None)
        events: list[Event] = []
        _section("Tokens", [])
        for token in output_ids:
            events += stream.feed([token])
            line = f"{token:>8}  {stream.place.value:<9}  {self._text([token])}"
            print(_styled(line, _COLOURS[stream.place]))
        ending: Ending = "stop" if recording.finish_reason == "stop" else "length"
        result = collect([*events, *stream.finish(ending)])

        calls = [("call", _visible(f"{call.name} {call.arguments}")) for call in result.tool_calls]
        if not tools:
            calls = [("calls", "not read, since no tool was offered (--tool, --tools)")]
        _section(
            "Result",
            [
                ("reasoning", _quoted(result.reasoning)),
                ("content", _quoted(result.content)),
                *calls,
                *(("repaired", f"{kind}: {REPAIRS[kind]}") for kind in result.repairs),
                *(("kept as text", f"{why}: {TEXT_REASONS[why]}") for why in result.kept_as_text),
                (
                    "finish reason",
                    "error" if recording.finish_reason == "error" else result.finish_reason,
                ),
                ("tokens", f"{result.output_tokens}, of which {result.reasoning_tokens} reasoning"),
            ],
        )

    def _chat(self, thinking: bool | None) -> list[int]:
        if self._template is None:
            return []
        return self._encoder.encode(
            self._template.render(_QUESTION, thinking=Thinking(thinking)).text
        )

    def _start(self, prompt_ids: list[int]) -> tuple[str, str]:
        tail = self._text(self._splitter.prompt_tail(prompt_ids))
        return tail, self._splitter.stream(prompt_ids).phase.value

    def _text(self, token_ids: Iterable[int]) -> str:
        data = b"".join(map(self._splitter.token_bytes, token_ids))
        return _quoted(data.decode(errors="surrogateescape"))


def _recording(args: argparse.Namespace) -> Recording | None:
    if args.replay is None:
        if args.line is not None:
            raise SetupError("--line needs --replay")
        return None if args.output is None else Recording(text=args.output)
    recordings = read_recordings(args.replay)
    if args.line is None:
        return recordings[0]
    lines = enumerate(read_text(args.replay).split("\n"), 1)
    by_line = dict(zip((number for number, line in lines if line.strip()), recordings, strict=True))
    if args.line not in by_line:
        raise SetupError(f"{args.replay} has no recording on line {args.line}")
    return by_line[args.line]


def _tools(args: argparse.Namespace) -> list[dict[str, Any]]:
    named = [{"type": "function", "function": {"name": name}} for name in args.tool]
    if args.tools is None:
        return named
    try:
        listed = json.loads(read_text(args.tools))
    except json.JSONDecodeError as error:
        raise SetupError(f"{args.tools}, line {error.lineno}: {error.msg}") from None
    if isinstance(listed, dict):  # A whole request, as it comes with a bug report.
        listed = listed.get("tools")
    if not isinstance(listed, list):
        raise SetupError(f"{args.tools}: expected a list of tools, or a request that has one")
    try:
        SplitOptions.parse({"tools": listed})
    except ValueError as error:
        raise SetupError(f"{args.tools}: {error}") from None
    return listed + named


def _section(title: str, rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print(_styled(f"\n{title}", _BOLD))
    for row in table:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _styled(text: str, style: str) -> str:
    is_colourful = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{style}m{text}\x1b[0m" if is_colourful else text


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{_visible(escaped)}"'


def _visible(text: str) -> str:
    """A model's text must not drive the terminal. A byte of a split character shows as `\\xf0`."""
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    is_stray_byte = "\udc80" <= char <= "\udcff"
    return f"\\x{ord(char) - 0xDC00:02x}" if is_stray_byte else ascii(char)[1:-1]
