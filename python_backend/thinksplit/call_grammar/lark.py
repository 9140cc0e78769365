"""Writing llguidance's dialect of Lark.

Its lexer is greedy and never goes back: a terminal goes on for as long as any terminal can. So free
text must be one terminal together with the marker that ends it, unless that marker is a token.
"""

import json
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice

from llguidance import regex_to_lark

from thinksplit.call_grammar.values import Number, Text
from thinksplit.split.scanner import any_of

EMPTY = '""'
ANY_TEXT = "/(?s:.*)/"
GAP = r"/[ \n]{1,2}/?"
"""Models of one family differ in the whitespace between markers, and none may pad for ever."""

# llguidance follows rules by recursion, and a long chain of them overflows its stack.
_DEEPEST = 64
# A line break between two words is needed to part them.
_FRAMING_SPACE = r"^\s+|\s+$|\s*\n\s*(?!\w)|(?<![\w\s])\s*\n\s*"
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)


class TooComplex(Exception):
    """A tool's schema is beyond what can be written in a syntax, or compiled quickly."""


class Markers:
    """Spells a family's markers, with the tokens in them by id."""

    def __init__(
        self, control_ids: Mapping[str, int], special: Collection[str], texts: Iterable[str]
    ) -> None:
        """`special` are the tokens that no pattern ever matches, and `texts` all the markers."""
        # The splitter finds a marker only as it stands, with any line break inside it.
        self._unbroken = sorted((text for text in texts if "\n" in text), key=len, reverse=True)
        self._expressions = {text: tokens([id]) for text, id in control_ids.items()}
        self._special = special
        self.split = re.compile(f"({any_of(control_ids)})").split
        """Ordinary text and control tokens in turns, with the text first and last."""

    def exactly(self, text: str) -> str:
        pieces = filter(None, self.split(text))
        return " ".join(self._expressions.get(piece) or quoted(piece) for piece in pieces)

    def spaced(self, text: str, slots: Mapping[str, str]) -> str:
        """Outer whitespace and line breaks are up to the model. `slots` map letters to rules."""
        cuts = [*map(re.escape, self._unbroken), _FRAMING_SPACE, *slots]
        parts = re.split(f"({'|'.join(cuts)})", text)
        return " ".join(
            slots.get(part) or (GAP if index % 2 and part.isspace() else self.exactly(part))
            for index, part in enumerate(parts)
            if part
        )

    def unspelled(self, markers: Iterable[str]) -> "Unspelled":
        stripped = filter(None, map(str.strip, markers))
        return Unspelled([it for it in stripped if not any(map(it.count, self._special))])


class Rules:
    """The rules of one grammar. A body that is given twice gets one name."""

    def __init__(self, markers: Markers) -> None:
        self.markers = markers
        self._names: dict[Hashable, str] = {}
        self._lines: list[str] = []
        self._depth = 0

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    def rule(self, body: str) -> str:
        return self._define("r", body, lambda: body)

    def terminal(self, body: str) -> str:
        return self._define("T", ("terminal", body), lambda: body)

    def recursive(self, key: Hashable, make_body: Callable[[], str]) -> str:
        """A rule whose body may ask for the same key again."""
        return self._define("r", key, make_body)

    def one_of(self, alternatives: Iterable[str]) -> str:
        return self.rule(" | ".join(dict.fromkeys(alternatives)))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block raises, the rules that it has begun are forgotten."""
        names, lines = len(self._names), len(self._lines)
        try:
            yield
        except (TooComplex, RecursionError):
            self._names = dict(islice(self._names.items(), names))
            del self._lines[lines:]
            self._depth = 0
            raise

    def _define(self, letter: str, key: Hashable, make_body: Callable[[], str]) -> str:
        if key not in self._names:
            if self._depth >= _DEEPEST:
                raise TooComplex
            self._names[key] = name = f"{letter}{len(self._names)}"
            self._depth += 1
            body = make_body()
            self._depth -= 1
            self._lines.append(f"{name}: {body}")
        return self._names[key]

    def ended(self, terminal_body: str, closer: str) -> str:
        """Free text, and the marker that ends it."""
        text, *rest = self.markers.split(closer)
        body = f"({terminal_body}) {quoted(text)}" if text else terminal_body
        return f"{self.terminal(body)} {self.markers.exactly(''.join(rest))}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def tokens(ids: Sequence[int]) -> str:
    return f"<[{','.join(map(str, ids))}]>"


def repeated(expression: str, fewest: int, most: int | None) -> str:
    return "" if most == 0 else f"({expression}){{{fewest},{'' if most is None else most}}}"


def json_number(number: Number) -> str:
    kind = "integer" if number.is_integer else "number"
    return _json(kind, [{keyword: bound} for keyword, bound in number.bounds])


def json_string(text: Text) -> str:
    parts: list[dict[str, object]] = [{"pattern": pattern} for pattern in text.patterns]
    parts += [{"minLength": text.shortest}] if text.shortest else []
    parts += [] if text.longest is None else [{"maxLength": text.longest}]
    return _json("string", parts)


def _json(kind: str, parts: Sequence[Mapping[str, object]]) -> str:
    # Only without whitespace of its own does a schema share its lexer with the rules around it.
    schema = {"type": kind, "x-guidance": {"whitespace_flexible": False}}
    return f"%json {json.dumps(schema | {'allOf': parts} if parts else schema)}"


def bare_string(text: Text) -> str:
    """The body of a terminal, for a string that has no quotes and no escapes."""
    parts = list(map(holding, text.patterns))
    if text.shortest or text.longest is not None:
        parts.append(f"/(?s:.{{{text.shortest},{'' if text.longest is None else text.longest}}})/")
    return " & ".join(parts) or ANY_TEXT


def holding(pattern: str) -> str:
    """Text in which a JSON schema's pattern is found. Lark's patterns must match all of a text."""
    signs = _ESCAPE_OR_CLASS.sub("", pattern)
    before, after = ("" if anchor in signs else ANY_TEXT for anchor in "^$")
    return f"({before} /{regex_to_lark(pattern, 'dw')}/ {after})" if pattern else ANY_TEXT


class Unspelled:
    """Markers that a value must not spell, since the splitter would take them for real."""

    def __init__(self, markers: Collection[str]) -> None:
        self._initials = "".join(sorted({marker[0] for marker in markers}))
        # The pattern needs words that cannot overlap, so a marker's longest such part stands for
        # it. A part also ends before a quote, which the end of a JSON string would supply.
        initials = re.escape(self._initials)
        parts = (re.findall(f'[{initials}][^"{initials}]*', marker) for marker in markers)
        self._words = sorted({max(each, key=len) for each in parts})

    def are_in(self, text: str) -> bool:
        return any(word in text for word in self._words)

    def escape(self, json_text: str) -> str:
        """The inside of a JSON string, which then spells none of them."""
        for word in self._words:
            json_text = json_text.replace(word, rf"\u{ord(word[0]):04x}{word[1:]}")
        return json_text

    def restrict(self, text: Text) -> Text:
        """The pattern has no negation, which together with a length exhausts llguidance's fuel."""
        if not self._words:
            return text
        runs = "|".join(self._harmless_runs(self._words))
        pattern = f"^[^{in_hex(self._initials)}]*({runs})*$"
        return Text((*text.patterns, pattern), text.shortest, text.longest)

    def _harmless_runs(self, words: list[str]) -> list[str]:
        """Patterns for text that starts like a word, is none, and stops before the next initial."""
        runs = []
        for letter in sorted({word[0] for word in words}):
            rests = [word[1:] for word in words if word[0] == letter]
            if all(rests):
                others = in_hex(self._initials + "".join(rest[0] for rest in rests))
                departure = f"[^{others}][^{in_hex(self._initials)}]*"
                ways = "|".join([departure, *self._harmless_runs(rests)])
                runs.append(f"{in_hex(letter)}({ways})?")
        return runs


def in_hex(characters: str) -> str:
    """They then mean the same inside a class and outside, in JSON and in Lark."""
    unique = dict.fromkeys(characters)
    return "".join(each if each.isalnum() else rf"\x{{{ord(each):x}}}" for each in unique)
