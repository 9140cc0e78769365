"""What `thinksplit explain` prints. A split is made by the code that the server runs."""

from collections.abc import Iterable, Sequence
from itertools import chain, repeat
from typing import Any

import msgspec
from msgspec.structs import replace

from thinksplit.chat import ChatFormat, ChatTemplate, Prompt, Thinking
from thinksplit.checkpoint import Checkpoint
from thinksplit.cli.terminal import styled
from thinksplit.encoding import PromptEncoder
from thinksplit.engines.replay.recordings import RecordedRequest, Recording
from thinksplit.errors import RequestError
from thinksplit.protocol.messages import End, SplitContext, Start, TokenOptions
from thinksplit.protocol.options import check_split
from thinksplit.split.events import Result, collect
from thinksplit.split.notes import REPAIRS, TEXT_REASONS
from thinksplit.split.options import SplitOptions
from thinksplit.split.stream import Place
from thinksplit.splitter import Splitter
from thinksplit.steps.stream_state import StreamState

_QUESTION = [{"role": "user", "content": "Hello"}]
_SETTINGS = {"default": None, "thinking on": True, "thinking off": False}
_BOLD = "1"
_COLOURS = {Place.REASONING: "35", Place.CONTENT: "32", Place.CALL: "36", Place.FRAMING: "2"}


class Report:
    def __init__(self, checkpoint: Checkpoint, family: str | None) -> None:
        self._splitter = Splitter(checkpoint, family)
        self._encoder = PromptEncoder(checkpoint)
        self._format = ChatFormat.of(checkpoint, self._splitter.family)
        self._template = ChatTemplate(self._format)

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
        if not self._format.template:
            _section("Chat template", [("none; chat requests need one from --chat-template",)])
            return
        _section("Chat template", self._template.describe().items())
        try:
            tails = [(name, *self._start(self._chat(on))) for name, on in _SETTINGS.items()]
        except RequestError as error:
            tails = [("unknown", _visible(str(error)), "")]
        _section("Prompt tail and start state", tails)

    def show_request(self, path: str, api: str | None) -> SplitContext:
        from thinksplit.cli.explain.request import render_request  # It needs the frontend's extra.

        route, job = render_request(path, api, self._template)
        if len(job.prompts) > 1:
            raise RequestError("it has several prompts; keep one")
        (prompt,) = job.prompts
        if isinstance(prompt, Prompt):
            adds_bos = not job.token_options or job.token_options.adds_bos
            prompt = self._encoder.encode(prompt.text, prompt.literal_spans, adds_bos)
        options = check_split(job.split)
        _section("Request", [("read as", route), *_option_rows(job.split, job.sampling)])
        _section(f"Rendered prompt, {len(prompt)} tokens", [])
        for line in self._encoder.decode(prompt).split("\n"):
            print(f"  | {_visible(line)}")
        return replace(self._context(prompt), options=options, token_options=job.token_options)

    def context_of(self, prompt: str) -> SplitContext:
        return self._context(self._encoder.encode(prompt))

    def show_start(self, context: SplitContext) -> None:
        tail, state = self._start(context)
        _section("This prompt", [("tail", tail), ("start state", state)])

    def show_split(
        self, given: SplitContext | None, recording: Recording, tools: list[dict[str, Any]]
    ) -> None:
        """A given prompt or request replaces the recording's, and so do given tools."""
        if request := recording.recorded_request:
            _show_recorded(request)
        context = given or self._context_in(recording)
        if tools:
            context = replace(context, options=replace(context.options, tools=tuple(tools)))
        self.show_start(context)

        token_ids = recording.ids_for(self._encoder)
        places, result = self._split(context, token_ids, recording)
        _section("Tokens", [])
        # What follows a stop string goes nowhere.
        for token, place in zip(token_ids, chain(places, repeat(Place.FRAMING)), strict=False):
            print(styled(f"{token:>8}  {place.value:<9}  {self._text([token])}", _COLOURS[place]))
        _show_result(result, recording, context.options)

    def _split(
        self, context: SplitContext, token_ids: list[int], recording: Recording
    ) -> tuple[list[Place], Result]:
        asked = replace(context.token_options or TokenOptions(), returns_explanation=True)
        state = StreamState(self._splitter, Start(replace(context, token_options=asked), []))
        state.feed(token_ids)
        update = state.end(End("stop" if recording.finish_reason == "stop" else "length"))
        assert update.explanation
        return [token.place for token in update.explanation.tokens], collect(update.events)

    def _context_in(self, recording: Recording) -> SplitContext:
        if recording.recorded_request:
            return recording.recorded_request.applied_to(self._context([]))
        return self._chat(None) if recording.prompt is None else self.context_of(recording.prompt)

    def _chat(self, thinking: bool | None) -> SplitContext:
        if not self._format.template:
            return self._context([])
        return self.context_of(self._template.render(_QUESTION, thinking=Thinking(thinking)).text)

    def _context(self, prompt_ids: list[int]) -> SplitContext:
        tail = self._splitter.prompt_tail(prompt_ids)
        return SplitContext(request_id="", received_at=0, prompt_tail=tail)

    def _start(self, context: SplitContext) -> tuple[str, str]:
        stream = self._splitter.open(context.prompt_tail, context.options)
        return self._text(context.prompt_tail), stream.phase.value

    def _text(self, token_ids: Iterable[int]) -> str:
        data = b"".join(map(self._splitter.token_bytes, token_ids))
        return _quoted(data.decode(errors="surrogateescape"))


def _show_recorded(request: RecordedRequest) -> None:
    facts = {
        "id": request.id,
        "response id": request.response_id,
        "choice": str(request.choice),
        "time": request.time,
        "model": request.model,
        "prompt tokens": str(request.prompt_tokens),
        "ended early": request.failure,
    }
    rows = [(name, _visible(text)) for name, text in facts.items() if text]
    _section("Recorded request", [*rows, *_option_rows(request.options, request.sampling)])


def _option_rows(options: dict[str, Any], sampling: dict[str, Any]) -> list[tuple[str, str]]:
    shown = options | sampling
    if "tools" in shown:
        shown["tools"] = [tool["function"]["name"] for tool in shown["tools"]]
    return [
        (_visible(name), _visible(msgspec.json.encode(value).decode()))
        for name, value in shown.items()
    ]


def _show_result(result: Result, recording: Recording, options: SplitOptions) -> None:
    calls = [("call", _visible(f"{call.name} {call.arguments}")) for call in result.tool_calls]
    if not options.tools:
        calls = [("calls", "not read, since no tool was offered (--tool, --tools)")]
    is_hidden = options.reasoning_format == "hidden"
    has_failed = recording.finish_reason == "error"
    _section(
        "Result",
        [
            ("reasoning", "hidden by reasoning_format" if is_hidden else _quoted(result.reasoning)),
            ("content", _quoted(result.content)),
            *calls,
            *(("repaired", f"{kind}: {REPAIRS[kind]}") for kind in result.repairs),
            *(("kept as text", f"{why}: {TEXT_REASONS[why]}") for why in result.kept_as_text),
            ("finish reason", "error" if has_failed else result.finish_reason),
            ("tokens", f"{result.output_tokens}, of which {result.reasoning_tokens} reasoning"),
        ],
    )


def _section(title: str, rows: Iterable[Sequence[str]]) -> None:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print(styled(f"\n{title}", _BOLD))
    for row in table:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{_visible(escaped)}"'


def _visible(text: str) -> str:
    """A model's text must not drive the terminal. A byte of a split character shows as `\\xf0`."""
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    is_stray_byte = "\udc80" <= char <= "\udcff"
    return f"\\x{ord(char) - 0xDC00:02x}" if is_stray_byte else ascii(char)[1:-1]
