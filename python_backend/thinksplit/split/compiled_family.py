"""A family fitted to a vocabulary: everything that the streams of one model share."""

from collections.abc import Iterable

from thinksplit.split.calls.reader import CallReader
from thinksplit.split.family import Block, Family
from thinksplit.split.heads import Heads
from thinksplit.split.lexicon import Lexicon, has_code
from thinksplit.split.prompt import TailFinder
from thinksplit.split.scanner import terminals
from thinksplit.split.shortcuts import Shortcuts
from thinksplit.split.vocabulary import Vocabulary


class BlockMarkers:
    """The terminals of a reasoning or answer block. If the family has none, they never match."""

    def __init__(self, block: Block | None, lexicon: Lexicon) -> None:
        self.open_text = lexicon.encode_marker(block.open) if block else ""
        self.open = terminals(self.open_text)
        self.ends_line = block is not None and block.open.endswith("\n")
        """Whether a newline belongs to the opener."""
        self.close_text = lexicon.encode_marker(block.close) if block else ""
        self.close = terminals(self.close_text)
        self.special = tuple(lexicon.special_codes & {self.open_text, self.close_text})
        """A marker that is a special token stands for no text, so it is framing anywhere."""
        label = block.label if block else ""
        word, newline = lexicon.encode_marker(label), label[len(label.rstrip()) :]
        # An empty block's label may lack its newline.
        self.label = terminals(word + newline, word + self.close_text if word else "")


class CompiledFamily:
    def __init__(self, family: Family, vocabulary: Vocabulary, eos_ids: Iterable[int]) -> None:
        self.family = family
        turn_ends = (vocabulary.added.get(text.strip()) for text in family.turn_ends)
        self.end_ids = tuple(dict.fromkeys(id for id in (*eos_ids, *turn_ends) if id is not None))
        self.lexicon = Lexicon(vocabulary, (text for _, text in family.markers()), self.end_ids)
        self.tails = TailFinder(family, self.lexicon)
        headers = map(
            self.lexicon.encode_marker, family.headers if family.reasons or family.calls else ()
        )
        self.headers = terminals(*(header for header in headers if has_code(header[0])))
        """Headers that a model may write again, and that are then dropped from its output.

        Only those that start with a control token count, since any other could be real text.
        """
        self.reasoning = BlockMarkers(family.reasoning, self.lexicon)
        self.answer = BlockMarkers(family.answer, self.lexicon)
        self.turn_close = self.lexicon.encode_marker(family.turn_close)
        self.answer_framing = family.answer_framing
        self.heads: Heads | None = None
        if family.messages:
            self.heads = Heads(family.messages, self.lexicon, family.turn_ends)
        outer_closers = self.heads.body_ends if self.heads else (self.turn_close,)
        self.calls = CallReader(family.calls, self.lexicon, outer_closers)
        self.shortcuts = Shortcuts(self.lexicon)
