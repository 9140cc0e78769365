"""Choosing the grammar for a block of calls, since a family may have several."""

from collections.abc import Iterable

from thinksplit.split import family
from thinksplit.split.calls.grammar import CallSink, Grammar
from thinksplit.split.calls.json_calls import JsonGrammar, NamedJsonGrammar
from thinksplit.split.calls.literal_calls import BareKeyGrammar, PythonGrammar
from thinksplit.split.calls.tag_calls import TagGrammar
from thinksplit.split.lexicon import SPACE, Lexicon
from thinksplit.split.scanner import Reading, Scanner, terminals


class CallReader:
    def __init__(self, syntaxes: Iterable[family.AnySyntax], lexicon: Lexicon) -> None:
        grammars = [_grammar(syntax, lexicon) for syntax in syntaxes]
        self._marked = [grammar for grammar in grammars if grammar.openers]
        self._bare = {grammar.bare_start: grammar for grammar in grammars if not grammar.openers}
        self.openers = tuple(dict.fromkeys(each for one in self._marked for each in one.openers))
        self.bare_starts = terminals(*self._bare)

    def read(
        self, scanner: Scanner, calls: CallSink, opener: str, at_line_start: bool
    ) -> Reading[tuple[tuple[str, ...], str]]:
        """Read a block from after its opener, or with no opener from one of `bare_starts`.

        Returns the closers that are still owed, and the consumed text that is no part of a call.
        """
        if opener:
            grammars = [grammar for grammar in self._marked if opener in grammar.openers]
        else:
            grammars = [self._bare[(yield from scanner.sees(self.bare_starts))]]
        owed: tuple[str, ...] = ()
        leftover = opener
        for grammar in grammars:
            if opener and grammar.is_doubtful(opener) and not at_line_start:
                continue
            scanner.start_capture(leftover)
            owed = yield from grammar.read(scanner, calls, opener)
            leftover = scanner.end_capture()
            # Grammars that share an opener differ in their first character, and leave it unread.
            if leftover.rstrip(SPACE) != opener:
                break
        return owed, leftover


def _grammar(syntax: family.AnySyntax, lexicon: Lexicon) -> Grammar:
    match syntax:
        case family.JsonSyntax():
            return JsonGrammar(syntax, lexicon)
        case family.NamedJsonSyntax():
            return NamedJsonGrammar(syntax, lexicon)
        case family.TagSyntax():
            return TagGrammar(syntax, lexicon)
        case family.PythonSyntax():
            return PythonGrammar(syntax, lexicon)
        case family.BareKeySyntax():
            return BareKeyGrammar(syntax, lexicon)
