"""python -m scripts.overload: prints a table of measures and targets, and fails on any miss."""

import argparse
import resource
import sys
from collections.abc import Callable, Iterator
from functools import partial

from scripts.overload.arrival import arrival
from scripts.overload.checks import Check, table
from scripts.overload.faults import faults
from scripts.overload.flood import flood
from scripts.overload.stage import Options

Case = Callable[[Options], Iterator[Check]]

CASES: dict[str, Case] = {
    "small": partial(flood, choices=1),
    "n128": partial(flood, choices=128),
    "conversations": arrival,
    "faults": faults,
}

_LONGEST_SECONDS = 600
_SPARE_FILES = 1024


def main() -> int:
    names, options = _parse_arguments()
    results = {}
    for name in names:
        print(f"Running {name}...", file=sys.stderr, flush=True)
        results[name] = list(run_case(CASES[name], options))
    print(table(results))
    return int(not all(check.is_met for checks in results.values() for check in checks))


def run_case(case: Case, options: Options) -> Iterator[Check]:
    """A case that cannot go on, as when its server does not start, must not cost the others."""
    try:
        yield from case(options)
    except Exception as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        summary = f"{type(error).__name__}: {error}".partition("\n")[0][:100]
        yield Check("the case", summary, "runs to its end", False)


def _parse_arguments() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(
        prog="python -m scripts.overload",
        epilog="Any other flag, such as --workers 2, goes to thinksplit serve, except in faults.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--only", choices=CASES, action="append", help="repeatable (default: all)")
    add("--seconds", type=float, default=60, metavar="N", help="of each flood (60)")
    add("--connections", type=int, default=10_000, metavar="N", help="a flood's most (10000)")
    add("--site", default="", metavar="TEXT", help="inject only at sites with this in their name")
    args, serve_flags = parser.parse_known_args()
    if not 1 <= args.seconds <= _LONGEST_SECONDS:
        parser.error(f"--seconds must be from 1 to {_LONGEST_SECONDS}")
    most = _raise_open_files_limit(max(args.connections, 2048) + _SPARE_FILES) - _SPARE_FILES
    if not 1 <= args.connections <= most:
        parser.error(f"--connections must be from 1 to {most}, by the limit of open files")
    names = list(dict.fromkeys(args.only or CASES))
    return names, Options(args.seconds, args.connections, serve_flags, args.site)


def _raise_open_files_limit(wanted: int) -> int:
    """Returns the new limit, which the server inherits."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(wanted, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft


if __name__ == "__main__":
    sys.exit(main())
