"""`thinksplit explain`: what was detected about a model, and where each token of an output goes."""

import argparse
import json
from typing import Any

from thinksplit.checkpoint import Checkpoint
from thinksplit.cli.explain.report import Report
from thinksplit.engines.replay.recordings import Recording, read_numbered_recordings
from thinksplit.errors import RequestError, SetupError
from thinksplit.families.files import write_family
from thinksplit.split.options import SplitOptions
from thinksplit.splitter import Splitter
from thinksplit.textfile import read_text

_APIS = ("chat/completions", "completions", "responses", "messages")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder or a hub name; no weights are read")
    add("--family", help="a family's name or file, instead of the detected one")
    add("--chat-template", metavar="FILE", help="a template to use instead of the model's own")
    prompt = parser.add_mutually_exclusive_group().add_argument
    prompt("--prompt", metavar="TEXT", help="a rendered prompt (default: a one-line chat)")
    prompt("--request", metavar="FILE", help="a request's body: show its prompt, use its options")
    add("--api", choices=_APIS, help="the API of --request (default: told by its fields)")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--output", metavar="TEXT", help="what the model wrote, markers included")
    source("--replay", metavar="FILE", help="take the output from a replay file")
    source("--family-file", action="store_true", help="print only the family, as a file to keep")
    line = parser.add_mutually_exclusive_group().add_argument
    line("--line", type=int, metavar="N", help="the line of the replay file (default: the first)")
    line("--request-id", metavar="ID", help="the lines that --record wrote for this request")
    add("--tool", action="append", default=[], metavar="NAME", help="offer a tool; may be repeated")
    add("--tools", metavar="FILE", help="offer the tools in a JSON file, in OpenAI's shape")


def run(args: argparse.Namespace) -> None:
    if args.api and not args.request:
        raise SetupError("--api needs --request")
    recordings, tools = _recordings(args), _tools(args)
    checkpoint = Checkpoint.open(args.model, args.chat_template)
    if args.family_file:
        print(write_family(Splitter(checkpoint, args.family).family), end="")
        return
    report = Report(checkpoint, args.family)
    report.show_detection()
    try:
        given = None if args.prompt is None else report.context_of(args.prompt)
        if args.request:
            given = report.show_request(args.request, args.api)
        for recording in recordings:
            report.show_split(given, recording, tools)
        if given and not recordings:
            report.show_start(given)
    except RequestError as error:  # Here the operator wrote the request.
        raise SetupError(f"{args.request}: {error}" if args.request else str(error)) from None


def _recordings(args: argparse.Namespace) -> list[Recording]:
    if args.replay is None:
        if args.line is not None or args.request_id is not None:
            raise SetupError(f"{'--request-id' if args.line is None else '--line'} needs --replay")
        return [] if args.output is None else [Recording(text=args.output)]
    by_line = read_numbered_recordings(args.replay)
    if args.request_id is not None:
        if found := [each for each in by_line.values() if args.request_id in each.request_ids]:
            return found
        raise SetupError(
            f"{args.replay} has no request with the id {args.request_id!r}; "
            f"--record keeps older ones in {args.replay}.1"
        )
    line = min(by_line) if args.line is None else args.line
    if line not in by_line:
        raise SetupError(f"{args.replay} has no recording on line {line}")
    return [by_line[line]]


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
