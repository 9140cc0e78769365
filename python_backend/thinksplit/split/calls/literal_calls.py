"""The two grammars whose arguments are literals."""

from thinksplit.split.calls.grammar import CallSink, Grammar, ListGrammar, name_pattern
from thinksplit.split.calls.literals import Literals
from thinksplit.split.family import BareKeySyntax, PythonSyntax
from thinksplit.split.lexicon import Lexicon
from thinksplit.split.scanner import Reading, Scanner, terminals

_NAME = name_pattern()


class PythonGrammar(ListGrammar):
    """`[add(a=2, note='hi')]`"""

    bare_start = "["

    def __init__(self, syntax: PythonSyntax, lexicon: Lexicon) -> None:
        super().__init__(syntax, lexicon)
        self._literals = Literals(lexicon.spell, close=self._close)

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        return _read_call(scanner, calls, offered_only, self._literals, "(")


class BareKeyGrammar(Grammar):
    """`add{a:2,note:<quote>hi<quote>}`"""

    def __init__(self, syntax: BareKeySyntax, lexicon: Lexicon) -> None:
        super().__init__(syntax, lexicon)
        self._literals = Literals(lexicon.spell, raw_quote=lexicon.encode_marker(syntax.quote))

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        return _read_call(scanner, calls, offered_only, self._literals, "{", self._call_close)


def _read_call(
    scanner: Scanner,
    calls: CallSink,
    offered_only: bool,
    literals: Literals,
    bracket: str,
    call_close: str = "",
) -> Reading[bool]:
    yield from scanner.space()
    name = yield from scanner.take(_NAME)
    if not name or (offered_only and calls.schema(name) is None):
        return False
    if not offered_only and calls.schema(name) is not None:  # Any other word may start a sentence.
        yield from scanner.space()
    found = yield from scanner.sees(terminals(bracket, call_close))
    if not found:
        return False
    scanner.end_capture()
    calls.start(name)
    if found == bracket:
        scanner.skip(bracket)
        calls.end((yield from literals.translate(scanner, calls, bracket, keyed=True)))
    else:
        calls.write("{}")
        calls.end(True)
    return True
