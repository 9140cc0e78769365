"""Fuzz the state machine and every call grammar.

    .venv/bin/python scripts/fuzz.py                    # a million generations
    .venv/bin/python scripts/fuzz.py --first 4711 -n 1  # one that failed
    .venv/bin/python scripts/fuzz.py --damage -n 10000  # the share of damaged calls recovered

Generations are well-formed or damaged: stray markers, invalid bytes, ids outside the vocabulary,
cuts and prefills, under every option. Splitting must raise nothing, give the same streamed as
whole and with the fast path off, and lose no text.
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.core.damage import GRAMMARS, Case
from tests.core.fuzzing import Generation, check

_MOST_FAILURES = 10


def report(number: int) -> None:
    traceback.print_exc(limit=-2)
    case = Generation(number)
    splitter = case.subject.splitter
    options = {name: value for name, value in case.options.items() if name != "tools"}
    print(f"generation {number}: {splitter.family.name}, ended by {case.ended}, {options}")
    for title, ids in (("prompt", case.prompt), ("output", case.ids)):
        text = b"".join(map(splitter.token_bytes, ids)).decode(errors="backslashreplace")
        print(f"  {title}: {text!r}", flush=True)


def report_damage(numbers: range) -> int:
    """Prints a row for each grammar, and returns how many calls came back wrong."""
    print("| Grammar | Recovered | Refused | Wrong | Recovered, of those that the rules allow |")
    print("|---|---|---|---|---|")
    failures = 0
    for grammar in GRAMMARS:
        verdicts, allowed = Counter(), Counter()
        for number in numbers:
            case = Case(grammar, number)
            verdicts[verdict := case.verdict()] += 1
            allowed[verdict] += case.may_be_recovered
            if verdict == "wrong" and not case.is_well_formed_all_the_same:
                failures += 1
                print(f"{grammar} {number}: {case.text!r}", file=sys.stderr)
        shares = [verdicts[each] / len(numbers) for each in ("recovered", "refused", "wrong")]
        shares.append(allowed["recovered"] / allowed.total())
        print(f"| {grammar} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-n", "--generations", type=int, default=1_000_000)
    parser.add_argument("--first", type=int, default=0, help="the first generation's number")
    parser.add_argument("--damage", action="store_true", help="-n damaged calls in each grammar")
    arguments = parser.parse_args()
    if arguments.damage:
        numbers = range(arguments.first, arguments.first + arguments.generations)
        return 1 if report_damage(numbers) else 0

    started, done, failures = time.monotonic(), 0, 0
    while done < arguments.generations and failures < _MOST_FAILURES:
        try:
            check(arguments.first + done)
        except Exception:
            failures += 1
            report(arguments.first + done)
        done += 1
        if done % 100_000 == 0:
            print(f"{done:,} generations", flush=True)
    print(f"{failures} of {done:,} generations failed, in {time.monotonic() - started:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
