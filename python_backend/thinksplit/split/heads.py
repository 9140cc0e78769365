"""What the parts of a message's head mean, worked out from the heads that a family writes."""

import re
from enum import Enum, auto

from thinksplit.split.calls.framing import Framing
from thinksplit.split.calls.recovery import Recovery
from thinksplit.split.family import NAME, Messages, head_parts
from thinksplit.split.lexicon import CODES, Lexicon
from thinksplit.split.scanner import terminals


class Kind(Enum):
    REASONING = auto()
    ANSWER = auto()
    PREAMBLE = auto()
    CALL = auto()


class Heads:
    """A head's *label* is the part that tells its kind: a word, or else its last marker.

    Harmony's are the words after `<|channel|>`, and Muse's those after `to=`. Solar's heads are
    a marker alone.
    """

    def __init__(self, messages: Messages, lexicon: Lexicon, turn_ends: tuple[str, ...]) -> None:
        def parts_of(text: str) -> list[tuple[str, str]]:
            return [(lexicon.encode_marker(marker), word) for marker, word in head_parts(text)]

        heads = {Kind[field.upper()]: parts_of(head) for field, head in messages.heads.items()}
        self.start, self.role = parts_of(messages.start)[0]
        parts = [(self.start, self.role), *(part for head in heads.values() for part in head)]

        self.to, self.namespace = next(
            ((marker, word.removesuffix(NAME)) for marker, word in parts if word.endswith(NAME)),
            ("", ""),
        )
        """The marker before a tool's name, which is "" for a bare name, and the name's prefix."""
        self.body_opens = {head[-1][0] for head in heads.values()}
        self.kinds: dict[str, Kind] = {}
        self.label_markers: set[str] = set()
        for kind, head in heads.items():
            self._add_label(kind, head)
        self.label_words = {word for _, word in parts if word in self.kinds}

        leading = {marker for marker, _ in parts} - self.body_opens - {self.to, ""}
        self.words_after = {
            marker: terminals(*(word for each, word in parts if each == marker))
            for marker in leading
        }
        self.has_bare_names = messages.call.lstrip().startswith(NAME)
        # A bracket ends a word only where it can start a marker.
        bracket = r"\[" if any(marker.startswith("[") for marker, _ in parts) else ""
        self.word = re.compile(rf"[^\s<{{{bracket}{CODES}]*")
        self.first_words = terminals(self.role, *self.label_words)
        self.head_parts = terminals(*leading, *self.body_opens, self.to)

        # Turn ends arrive here only from a vocabulary that has no tokens for them.
        self.ends = tuple(map(lexicon.encode_marker, (messages.end, *turn_ends)))
        self.body_ends = (*self.ends, self.start, *filter(_is_tag, self.label_markers))
        """The start of the next head ends a body too."""
        self.any = terminals(*self.body_ends, *filter(_is_tag, self.head_parts.strings))
        texts = (*self.any.strings, *self.label_words, self.to)
        framing = Framing(lexicon, texts, openers=(), closers=self.body_ends)
        self.recovery = Recovery(lexicon, framing, id_prefix=self.namespace)

    def _add_label(self, kind: Kind, head: list[tuple[str, str]]) -> None:
        marker, word = head[0]
        if len(head) == 1 or word.endswith(NAME):
            marker, word = head[-1]
            if marker in self.kinds or (len(head) > 1 and self.to):
                return  # The name is what tells a call.
        self.kinds.setdefault(word or marker, kind)
        self.label_markers.add(marker)


def _is_tag(marker: str) -> bool:
    """A key, such as `to=`, is ordinary text outside a head."""
    return not marker.endswith("=")
