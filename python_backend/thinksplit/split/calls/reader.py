"""Choosing the grammar for a block of calls, since a family may have several."""

from collections.abc import Iterable

from thinksplit.split import family
from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.grammar import Grammar
from thinksplit.split.calls.json_calls import JsonGrammar
from thinksplit.split.calls.literal_calls import BareKeyGrammar, PythonGrammar
from thinksplit.split.calls.named_calls import NamedJsonGrammar
from thinksplit.split.calls.tag_calls import TagGrammar
from thinksplit.split.lexicon import Lexicon, has_code
from thinksplit.split.scanner import Reading, Scanner, terminals


class CallReader:
    def __init__(self, syntaxes: Iterable[family.AnySyntax], lexicon: Lexicon) -> None:
        self._by_opener: dict[str, list[Grammar]] = {}
        self._by_bare_start: dict[str, list[Grammar]] = {}
        self._json_for: dict[Grammar, Grammar] = {}
        """Models of every family fall back on a JSON call inside their own markers."""
        for syntax in syntaxes:
            grammar = _grammar(syntax, lexicon)
            for opener in grammar.openers:
                self._by_opener.setdefault(opener, []).append(grammar)
            for start in () if grammar.openers else grammar.bare_starts:
                self._by_bare_start.setdefault(start, []).append(grammar)
            if grammar.openers and not isinstance(syntax, family.JsonSyntax):
                outer = syntax.open or syntax.call_open, syntax.close or syntax.call_close
                json = family.JsonSyntax(open=outer[0], close=outer[1])
                self._json_for[grammar] = JsonGrammar(json, lexicon)
        self.openers = tuple(self._by_opener)
        self.token_openers = tuple(filter(has_code, self.openers))
        self.bare_starts = terminals(*self._by_bare_start)
        self.starts = (*self.openers, *self._by_bare_start)

    def read(
        self, scanner: Scanner, calls: CallSink, opener: str, at_line_start: bool
    ) -> Reading[tuple[tuple[str, ...], str]]:
        """Read a block from after its opener, or with no opener from one of `bare_starts`.

        Returns the closers that are still owed, and the consumed text that is no part of a call.
        """
        if opener:
            grammars = self._by_opener[opener]
        else:
            grammars = self._by_bare_start[(yield from scanner.sees(self.bare_starts))]
        is_doubtful = grammars[0].is_doubtful(opener)
        if opener and is_doubtful and not at_line_start:
            calls.note_text("mid_line")
            return (), opener
        scanner.start_capture(opener)
        owed: tuple[str, ...] = ()
        if grammar := (yield from self._read_first(scanner, calls, opener, grammars)):
            owed = yield from grammar.read_rest(scanner, calls, is_doubtful)
        elif opener:
            calls.note_text("unknown_name" if is_doubtful else "no_name")
        return owed, scanner.end_capture()

    def _read_first(
        self, scanner: Scanner, calls: CallSink, opener: str, grammars: list[Grammar]
    ) -> Reading[Grammar | None]:
        """The grammar that could read a call. With none, all that any has tried is consumed."""
        usual, start = grammars[0], scanner.position
        end, is_real = start, not usual.is_doubtful(opener)
        json = self._json_for.get(usual) if is_real else None
        for grammar in (*grammars, json) if json else grammars:
            scanner.seek(start)
            if (yield from grammar.read_first(scanner, calls, opener)):
                if grammar is json:
                    calls.note_repair("syntax")
                return grammar
            end = max(end, scanner.position)
        scanner.seek(end)
        return usual if is_real and (yield from usual.recover(scanner, calls, start)) else None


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
