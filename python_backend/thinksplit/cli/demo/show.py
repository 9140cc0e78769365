"""Shows the recordings' events in the terminal as they arrive."""

import json
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import ExitStack

from thinksplit.cli.demo.players import (
    MODEL,
    RECORDINGS,
    library_player,
    serve_command,
    server_player,
)
from thinksplit.cli.terminal import styled
from thinksplit.errors import SetupError
from thinksplit.frontend.settings import FrontendSettings
from thinksplit.split.events import CallArguments, CallStart, Content, Event, Finish, Reasoning
from thinksplit.system import choose_port

_BOLD, _DIM, _GREEN, _YELLOW, _BLUE = "1", "2", "32", "33", "94"


def run_demo(rate: float) -> None:
    print(f"These are recordings of {MODEL}: no model runs here.", flush=True)
    with ExitStack() as stack:
        try:
            play = stack.enter_context(server_player(rate))
            print("They are played through a real Triton and the OpenAI API, and split live.")
        except SetupError as reason:
            print(f"The library alone splits them, as Triton cannot run: {reason}")
            play = library_player(rate)
        for line in RECORDINGS.read_text("utf-8").splitlines():
            recording = json.loads(line)
            question = recording["request"]["messages"][-1]["content"]
            print(f"\n{styled(question, _BOLD)}  {styled(recording['title'], _DIM)}", end="")
            _show(play(recording))


def serve_page(rate: float, port: int | None) -> None:
    """This process becomes `thinksplit serve`, which prints the page's address when it is up."""
    print(f"These are recordings of {MODEL}: no model runs here. Ctrl-C ends it.", flush=True)
    port = choose_port(FrontendSettings.host, port, FrontendSettings.port, "--openai-port")
    os.execv(sys.executable, serve_command(rate, port))


def _show(events: Iterable[Event]) -> None:
    page = _Page()
    for event in events:
        match event:
            case Reasoning():
                page.write("thinking", _BLUE, event.text)
            case Content():
                page.write("answer", _GREEN, event.text)
            case CallStart():
                page.write("call", _YELLOW, f"{event.name} ")
            case CallArguments():
                page.write("call", _YELLOW, event.text)
            case Finish():
                counts = f"{event.output_tokens} tokens, {event.reasoning_tokens} of them reasoning"
                page.write("finish", _DIM, f"{event.reason} ({counts})")
    print()


class _Page:
    """Text beside a margin that names its kind."""

    def __init__(self) -> None:
        self._label = ""
        self._column = 0
        # A word's length is not known when it starts, so lines break early.
        self._width = max(shutil.get_terminal_size().columns - 28, 50)

    def write(self, label: str, style: str, text: str) -> None:
        shown = self._new_line(label) if label != self._label else ""
        self._label = label
        for character in text:
            if character == "\n" or (character == " " and self._column >= self._width):
                shown += self._new_line("")
            else:
                shown += character
                self._column += 1
        print(styled(shown, style), end="", flush=True)

    def _new_line(self, label: str) -> str:
        self._column = 0
        return f"\n{label:>10} | "
