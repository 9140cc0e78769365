"""The two grammars whose arguments are literals, though not JSON's."""

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.grammar import Grammar, ListGrammar, name_pattern
from thinksplit.split.calls.recovery import Arguments
from thinksplit.split.scanner import Reading, Scanner, terminals

_NAME = name_pattern()


class _NameAndBracket(Grammar):
    _arguments: Arguments

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        yield from scanner.space()
        name = yield from scanner.take(_NAME)
        if not self._may_be_called(calls, name, offered_only):
            return False
        if not offered_only and calls.offers(name):  # Any other word may start a sentence.
            yield from scanner.space()
        found = yield from scanner.sees(terminals(self._arguments.value, self._call_close))
        if not found or (not calls.offers(name) and self.recovery.is_glued(name, calls)):
            return False
        shape = self.recovery.start_call(scanner, calls, name)
        arguments = Arguments.NONE if found == self._call_close else self._arguments
        calls.end((yield from self.recovery.read_arguments(scanner, calls, shape, arguments)))
        return True


class PythonGrammar(_NameAndBracket, ListGrammar):
    """`[add(a=2, note='hi')]`"""

    bare_starts = ("[",)
    _arguments = Arguments.PARENTHESIS


class BareKeyGrammar(_NameAndBracket):
    """`add{a:2,note:<quote>hi<quote>}`"""

    _arguments = Arguments.BRACE
