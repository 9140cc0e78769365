"""The grammar of a name, a separator and arguments in JSON: `add<separator>{"a": 2}`."""

from thinksplit.split.calls.call_heads import NameReader
from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.grammar import Grammar
from thinksplit.split.calls.json_text import copy_container
from thinksplit.split.calls.recovery import Arguments
from thinksplit.split.calls.schema import Shape
from thinksplit.split.lexicon import Lexicon
from thinksplit.split.scanner import Reading, Scanner, terminals
from thinksplit.split.syntax import NamedJsonSyntax


class NamedJsonGrammar(Grammar):
    def __init__(
        self, syntax: NamedJsonSyntax, lexicon: Lexicon, outer_closers: tuple[str, ...]
    ) -> None:
        super().__init__(syntax, lexicon, outer_closers)
        name_close = lexicon.encode_marker(syntax.name_close)
        # A code fence may open without its language.
        is_fence = name_close.startswith(self._arguments_close)
        self._name_close = terminals(name_close)
        self._bare_fence = terminals(self._arguments_close if is_fence else "")
        self._names = NameReader(syntax, lexicon, self._name_close)

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        name, id, ends_in_id = yield from self._names.read(scanner)
        if not self._may_be_called(calls, name, offered_only):
            return False
        if not (ends_in_id or (yield from self._name_ends(scanner))):
            return False
        shape = self.recovery.start_call(scanner, calls, name, id)
        calls.end((yield from self._read_arguments(scanner, calls, shape)))
        return True

    def _name_ends(self, scanner: Scanner) -> Reading[bool]:
        space = yield from scanner.space()
        return bool(
            (yield from scanner.accept(self._name_close))
            or (yield from scanner.peek()) == "{"
            or ("\n" in space and scanner.ends_in(self._name_close))
            or (yield from scanner.accept(self._bare_fence))
            or (yield from scanner.sees(self._framing.closers))
        )

    def _read_arguments(self, scanner: Scanner, calls: CallSink, shape: Shape) -> Reading[bool]:
        framing = self._framing
        yield from scanner.space()
        if scanner.is_cut:
            return False
        arguments: Arguments | None = Arguments.BRACE
        if scanner.is_over:
            arguments = Arguments.NONE
        elif (yield from self._is_list(scanner)):
            return (yield from copy_container(scanner, calls, framing.structure))
        elif (yield from scanner.peek()) != "{":
            arguments = yield from self.recovery.find_other_arguments(scanner, calls, shape)
        if arguments is not None:
            return (yield from self.recovery.read_arguments(scanner, calls, shape, arguments))
        scanner.unread((yield from scanner.until(framing.bounds, calls)))
        return False

    def _is_list(self, scanner: Scanner) -> Reading[bool]:
        """Mistral's markers start with a bracket too."""
        markers = terminals(*self._framing.bounds.strings, *self._name_close.strings)
        return (yield from scanner.peek()) == "[" and not (yield from scanner.sees(markers))
