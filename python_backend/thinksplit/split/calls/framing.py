"""Telling the framing of one syntax from what a model meant to say, even where it is damaged."""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches

from thinksplit.split.calls.json_text import structure_or
from thinksplit.split.lexicon import CODES, Lexicon, has_code, up_to_first_code
from thinksplit.split.scanner import Reading, Scanner, Terminals, lookahead, terminals

WORD = lookahead(r"(?:[\w$@][\w$@.:/-]*)?")
"""A name, a key or a word of framing. It takes in the separators of namespaces and ids."""

CLOSING_TAG = lookahead(rf"(?:<(?:/(?:[{CODES}] ?|｜\w*(?:｜ ?)?)?[\w:-]*>?)?)?")

# Models mix up their own syntax with all those that they have read.
_COMMON_WORDS = "tool call function functions invoke name type json arguments args parameters"
_COMMON_WORDS += " parameter arg key value string"
_PUNCTUATION = frozenset(" \t\n\r\"'`<>/\\|｜▁=:,;.()[]{}")
_CLOSING_PUNCTUATION = terminals(*"}])>\"'`")
_LETTERS = re.compile("[a-z]+")
_NO_STOPS = terminals()
_MOST_STEPS = 100
_MOST_JUNK = 12
_LONGEST_SHORT_NAME = 2
_LEAST_LIKENESS = 0.8


class Framing:
    def __init__(
        self,
        lexicon: Lexicon,
        markers: Iterable[str],
        openers: Iterable[str],
        closers: Iterable[str],
        raw_quote: str = "",
        is_in_lines: bool = False,
    ) -> None:
        """All are encoded. `openers` and `closers` are those of calls and of their blocks."""
        self.spell = lexicon.spell
        self.openers = terminals(*openers)
        self.closers = terminals(*closers)
        self.bounds = terminals(*self.openers.strings, *self.closers.strings)
        """Outside a string, any of these ends a call."""
        self.structure = structure_or(*self.bounds.strings)
        self.raw_quote = raw_quote
        """Encloses strings that have no escapes."""
        self.is_in_lines = is_in_lines
        """Whether nothing but a newline parts two calls."""
        self._text = "\0".join(markers)
        self._words = {*_COMMON_WORDS.split(), *_LETTERS.findall(self.spell(self._text).lower())}
        self.quote_remnants = self.remnants(raw_quote)
        self.quotes = terminals("'", '"', "'''", '"""', *self.quote_remnants.strings)
        self._closer_remnants = self.remnants(*self.closers.strings)

    def remnants(self, *markers: str, shortest: int = 2) -> Terminals:
        """The markers, and what is left of them when their ends are missing."""
        spellings = {*markers, *map(self.spell, markers)}
        parts = (text[:end] for text in spellings for end in range(shortest, len(text) + 1))
        return terminals(*markers, *sorted(parts))

    def has_word(self, word: str) -> bool:
        """Whether it is made of nothing but the words of markers, whole or shortened."""
        parts = filter(None, re.split(r"[_.:/｜ -]", word.lower()))
        return all(any(known.startswith(part) for known in self._words) for part in parts)

    def is_closing_tag(self, tag: str) -> bool:
        """Whether a match of `CLOSING_TAG` is one of the syntax's, perhaps misspelt."""
        if not tag.startswith("</"):
            return False
        name = tag[2:].removesuffix(">").lower()
        if has_code(name):
            return up_to_first_code(tag) in self._text
        # A short name, such as that of `</p>`, resembles the start of too many words.
        if self.has_word(name) and (len(name) > _LONGEST_SHORT_NAME or not tag.endswith(">")):
            return True
        return bool(get_close_matches(name, self._words, 1, _LEAST_LIKENESS))

    def skip(
        self,
        scanner: Scanner,
        is_wanted: Callable[[re.Match[str]], object],
        stops: Terminals = _NO_STOPS,
    ) -> Reading[str]:
        """Consume framing, up to one of `stops`, a `WORD` that is wanted, or any other text."""
        skipped = ""
        for _ in range(_MOST_STEPS):
            if (yield from scanner.sees(stops)):
                break
            word = yield from scanner.look(WORD)
            if word[0] and (is_wanted(word) or not self.has_word(word[0])):
                break
            part = word[0] or word["next"]
            if not (word[0] or part in _PUNCTUATION or (has_code(part) and part in self._text)):
                break
            scanner.skip(part)
            skipped += part
        return skipped

    def skip_junk(self, scanner: Scanner, tags_only: bool = False) -> Reading[str]:
        """Consume stray brackets and misspelt closers, but only if the call ends after them."""
        junk = ""
        with scanner.marked() as start:
            for _ in range(_MOST_JUNK):
                end = scanner.position
                space = yield from scanner.space()
                if (yield from self._ends_junk(scanner, junk)):
                    scanner.seek(end)
                    return junk
                if not (part := (yield from self._accept_junk(scanner, tags_only))):
                    break
                junk += space + part
            scanner.seek(start)
        return ""

    def _ends_junk(self, scanner: Scanner, junk: str) -> Reading[bool]:
        if (yield from scanner.sees(self.closers)):
            return True
        # Without a closer after it, a fence may well end an example.
        if "`" in junk:
            return False
        is_between_calls = junk.endswith(("}", ")")) and (yield from scanner.peek()) in (
            ",",
            ";",
            "{",
        )
        return bool((yield from scanner.sees(self.openers))) or scanner.is_over or is_between_calls

    def _accept_junk(self, scanner: Scanner, tags_only: bool) -> Reading[str]:
        tag = (yield from scanner.look(CLOSING_TAG))[0]
        if self.is_closing_tag(tag):
            scanner.skip(tag)
            return tag
        if (remnant := (yield from scanner.accept(self._closer_remnants))) or tags_only:
            return remnant
        return (yield from scanner.accept(_CLOSING_PUNCTUATION))
