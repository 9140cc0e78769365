"""Choosing the grammar for a block of calls, since a family may have several."""

from collections.abc import Iterable

from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.element_calls import ElementGrammar
from thinksplit.split.calls.grammar import Grammar
from thinksplit.split.calls.json_calls import JsonGrammar, NameAsKeyGrammar
from thinksplit.split.calls.literal_calls import BareKeyGrammar, PythonGrammar
from thinksplit.split.calls.named_calls import NamedJsonGrammar
from thinksplit.split.calls.tag_calls import TagGrammar
from thinksplit.split.lexicon import Lexicon, has_code
from thinksplit.split.scanner import Reading, Scanner, terminals
from thinksplit.split.syntax import (
    AnySyntax,
    BareKeySyntax,
    ElementSyntax,
    JsonSyntax,
    NamedJsonSyntax,
    PythonSyntax,
    TagSyntax,
)


class CallReader:
    def __init__(
        self, syntaxes: Iterable[AnySyntax], lexicon: Lexicon, outer_closers: tuple[str, ...] = ()
    ) -> None:
        """`outer_closers` end what a block of calls stands in, such as a message."""
        self._by_opener: dict[str, list[Grammar]] = {}
        self._by_bare_start: dict[str, list[Grammar]] = {}
        self._json_for: dict[Grammar, Grammar] = {}
        """Models of every family fall back on a JSON call inside their own markers."""
        for syntax in syntaxes:
            grammar = _grammar(syntax, lexicon, outer_closers)
            for opener in grammar.openers:
                self._by_opener.setdefault(opener, []).append(grammar)
            for start in () if grammar.openers else grammar.bare_starts:
                self._by_bare_start.setdefault(start, []).append(grammar)
            if grammar.openers and not isinstance(syntax, JsonSyntax):
                json = JsonSyntax(open=syntax.opener, close=syntax.close or syntax.call_close)
                self._json_for[grammar] = JsonGrammar(json, lexicon, outer_closers)
        self.openers = tuple(self._by_opener)
        self.token_openers = tuple(filter(has_code, self.openers))
        self.bare_starts = terminals(*self._by_bare_start)
        self.starts = (*self.openers, *self._by_bare_start)

    def read(
        self,
        scanner: Scanner,
        calls: CallSink,
        opener: str,
        at_line_start: bool,
        is_certain: bool = False,
    ) -> Reading[tuple[tuple[str, ...], str]]:
        """Read a block from after its opener, or with no opener from one of `bare_starts`.

        With `is_certain` the model has announced calls, so ordinary text cannot be meant.
        Returns the closers that are still owed, and the consumed text that is no part of a call.
        """
        if opener:
            grammars = self._by_opener[opener]
        else:
            grammars = self._by_bare_start[(yield from scanner.sees(self.bare_starts))]
        is_doubtful = not is_certain and grammars[0].is_doubtful(opener)
        if opener and is_doubtful and not at_line_start:
            calls.note_text("mid_line")
            return (), opener
        scanner.start_capture(opener)
        owed: tuple[str, ...] = ()
        if grammar := (yield from self._read_first(scanner, calls, opener, grammars, is_certain)):
            owed = yield from grammar.read_rest(scanner, calls, is_doubtful)
        elif opener:
            calls.note_text("unknown_name" if is_doubtful else "no_name")
        return owed, scanner.end_capture()

    def _read_first(
        self,
        scanner: Scanner,
        calls: CallSink,
        opener: str,
        grammars: list[Grammar],
        is_certain: bool,
    ) -> Reading[Grammar | None]:
        """The grammar that could read a call. With none, all that any has tried is consumed."""
        usual, start = grammars[0], scanner.position
        end, is_real = start, is_certain or not usual.is_doubtful(opener)
        json = self._json_for.get(usual) if is_real else None
        for grammar in (*grammars, json) if json else grammars:
            scanner.seek(start)
            offered_only = not is_certain and grammar.is_doubtful(opener)
            if (yield from grammar.read_first(scanner, calls, opener, offered_only)):
                if grammar is json:
                    calls.note_repair("syntax")
                return grammar
            end = max(end, scanner.position)
        scanner.seek(end)
        return usual if is_real and (yield from usual.recover(scanner, calls, start)) else None


def _grammar(syntax: AnySyntax, lexicon: Lexicon, outer_closers: tuple[str, ...]) -> Grammar:
    match syntax:
        case JsonSyntax():
            return (NameAsKeyGrammar if syntax.name_is_key else JsonGrammar)(
                syntax, lexicon, outer_closers
            )
        case NamedJsonSyntax():
            return NamedJsonGrammar(syntax, lexicon, outer_closers)
        case TagSyntax():
            return TagGrammar(syntax, lexicon, outer_closers)
        case ElementSyntax():
            return ElementGrammar(syntax, lexicon, outer_closers)
        case PythonSyntax():
            return PythonGrammar(syntax, lexicon, outer_closers)
        case BareKeySyntax():
            return BareKeyGrammar(syntax, lexicon, outer_closers)
