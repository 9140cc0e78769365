"""Rules for values that stand between tags without quotes, where only the schema tells the type.

The splitter gives such a value any other type that it fits before it takes it for a string. So a
string must not look like a value that the schema forbids.
"""

from collections.abc import Collection, Sequence

from thinksplit.call_grammar import lark, probing
from thinksplit.call_grammar.lark import Rules, Unspelled, quoted
from thinksplit.call_grammar.values import Constant, Number, Option, Text, type_of
from thinksplit.split.calls.json_text import CONSTANTS, NUMBER
from thinksplit.split.lexicon import SPACE
from thinksplit.split.syntax import write_json

_SPACE = r" \t\n\r"
_INTEGER = "-?(0|[1-9][0-9]*)"
_CONSTANT_TYPES = {"true": "boolean", "false": "boolean", "null": "null"}


class RawValues:
    def __init__(
        self,
        rules: Rules,
        unspelled: Unspelled,
        options: Sequence[Option],
        types: Collection[str],
        bad_starts: str = "",
    ) -> None:
        """`types` are those that the splitter tries. No string may begin with `bad_starts`."""
        self._rules = rules
        self._unspelled = unspelled
        self._types = {*types, "integer"} if "number" in types else {*types}
        self.options = [it for it in options if type_of(it) in ("string", *self._types)]
        """Those that the splitter would read back."""
        self._bad_starts = bad_starts + "[" * ("array" in types) + "{" * ("object" in types)
        self._words = {
            write_json(it.value)
            for it in self.options
            if isinstance(it, Constant) and not isinstance(it.value, str)
        }

    def strings(self, closer: str) -> list[str]:
        """Each choice ends in the closer."""
        values = (it.value for it in self.options if isinstance(it, Constant))
        texts = [quoted(it) for it in values if isinstance(it, str) and self._reads_as_string(it)]
        bodies = [self._free_text(it) for it in self.options if isinstance(it, Text)]
        bodies = [*filter(probing.matches_anything, bodies), " | ".join(texts)]
        return [self._rules.ended(body, closer) for body in bodies if body]

    def other_scalars(self, closer: str) -> list[str]:
        """Many templates print Python's `True` and `None`, and models learn that."""
        words = [*self._words, *(it for it, json in CONSTANTS.items() if json in self._words)]
        bodies, choices = list(map(quoted, sorted(set(words)))), []
        for number in (it for it in self.options if isinstance(it, Number)):
            if number.bounds:
                rule = self._rules.rule(lark.json_number(number))
                choices.append(f"{rule} {self._rules.markers.exactly(closer)}")
            else:
                bodies.append(f"/{_INTEGER if number.is_integer else NUMBER.pattern}/")
        return [*choices, self._rules.ended(" | ".join(bodies), closer)] if bodies else choices

    def _reads_as_string(self, text: str) -> bool:
        word = text.strip(SPACE)
        if self._unspelled.are_in(text) or word.startswith(tuple(self._bad_starts)):
            return False
        if word in CONSTANTS:
            return _CONSTANT_TYPES[CONSTANTS[word]] not in self._types
        return not ("integer" in self._types and NUMBER.fullmatch(word))

    def _free_text(self, text: Text) -> str:
        widest = Number(is_integer="number" not in self._types)
        is_any_number_right = widest in self.options or "integer" not in self._types
        if starts := self._bad_starts + ("" if is_any_number_right else "-0123456789"):
            pattern = rf"^[{_SPACE}]*([^{_SPACE}{lark.in_hex(starts)}][\s\S]*)?$"
            text = Text((*text.patterns, pattern), text.shortest, text.longest)
        body = lark.bare_string(self._unspelled.restrict(text))
        wrong = "|".join(
            word
            for word, json in CONSTANTS.items()
            if _CONSTANT_TYPES[json] in self._types and json not in self._words
        )
        return f"{body} & ~/[{_SPACE}]*({wrong})[{_SPACE}]*/" if wrong else body
