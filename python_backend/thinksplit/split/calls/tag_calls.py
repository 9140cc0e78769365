"""The grammar of raw values between tags: `<function=add><parameter=a>2</parameter></function>`."""

from thinksplit.split.calls.call_heads import NameReader
from thinksplit.split.calls.call_sink import CallSink
from thinksplit.split.calls.grammar import Grammar
from thinksplit.split.calls.recovery import Arguments
from thinksplit.split.lexicon import Lexicon
from thinksplit.split.scanner import Reading, Scanner, terminals
from thinksplit.split.syntax import TagSyntax


class TagGrammar(Grammar):
    def __init__(self, syntax: TagSyntax, lexicon: Lexicon, outer_closers: tuple[str, ...]) -> None:
        super().__init__(syntax, lexicon, outer_closers)
        self._name_close = terminals(lexicon.encode_marker(syntax.name_close))
        self._next_tags = terminals(lexicon.encode_marker(syntax.key_open), self._call_close)
        self._names = NameReader(syntax, lexicon, self._name_close, self._next_tags)

    def _read_call(self, scanner: Scanner, calls: CallSink, offered_only: bool) -> Reading[bool]:
        name, id, _ = yield from self._names.read(scanner)
        if not self._may_be_called(calls, name, offered_only):
            return False
        if not (yield from self._name_ends(scanner, is_offered=calls.offers(name))):
            return False
        shape = self.recovery.start_call(scanner, calls, name, id)
        yield from scanner.space()
        arguments = Arguments.TAGS
        if not (yield from scanner.sees(self._next_tags)):
            found = yield from self.recovery.find_other_arguments(scanner, calls, shape)
            arguments = found or arguments
        calls.end((yield from self.recovery.read_arguments(scanner, calls, shape, arguments)))
        return True

    def _name_ends(self, scanner: Scanner, is_offered: bool) -> Reading[bool]:
        space = yield from scanner.space()
        if self._name_close.strings:
            return bool((yield from scanner.accept(self._name_close)))
        # GLM's name ends at the next tag. Without one, it may be the first word of a sentence.
        if (yield from scanner.sees(self._next_tags)):
            return True
        is_whole = bool(space or scanner.rest) or scanner.ending == "stop"
        return is_offered and is_whole and scanner.ends_in(self._next_tags)
