"""Rules for arguments as nested XML elements: `<a>2</a><b><item>3</item></b>`.

The splitter needs the schema at every depth, so a recursive one is written out as far as it looks.
"""

import re
from collections.abc import Sequence

from thinksplit.call_grammar.arguments import BARE_KEY, ArgumentRules, is_words
from thinksplit.call_grammar.lark import GAP, Rules, quoted
from thinksplit.call_grammar.raw_values import RawValues
from thinksplit.call_grammar.values import Array, Object, OtherKeys, Text, Value
from thinksplit.split.calls.element_calls import GUESSED_TYPES
from thinksplit.split.calls.schema import Shape
from thinksplit.split.syntax import ElementSyntax

_DEEPEST = 12


class ElementRules(ArgumentRules):
    def __init__(self, rules: Rules, syntax: ElementSyntax, bounds: Sequence[str]) -> None:
        """`bounds` are the markers around calls."""
        super().__init__(rules)
        self._has_prefix = bool(syntax.tag_prefix)
        self._tag = syntax.tag_prefix + "<"
        self._item = syntax.item
        self._own_tags = set(re.findall(r"</?([\w.-]+)>", "".join(bounds)))
        self._unspelled = rules.markers.unspelled([*bounds, syntax.tag_prefix or "</"])
        self._written: dict[object, str | None] = {}

    def arguments(self, value: Value, shape: Shape) -> str:
        self._written.clear()
        members = [self._children(each, value.path, shape, 0) for each in self._objects(value)]
        return f"{GAP} {self._any_of(members)} {GAP}"

    def _children(self, found: Object, path: str, shape: Shape, depth: int) -> str | None:
        # Among the children of what could be an array, an item is taken for the sign of one.
        taken = self._own_tags | ({self._item} if depth and shape.allows("array") else set())

        def declared(key: str, value: Value) -> str | None:
            if key in taken or not is_words(key):
                self.unenforced.append(value.path)
                return None
            return self._element(quoted(key), value, shape.member(key), depth + 1)

        def other(others: OtherKeys) -> str | None:
            if not (
                key := self._other_key(others, {*found.members, *shape.keys, *taken}, BARE_KEY)
            ):
                return None
            # No grammar can make a closing tag repeat a key that the model chose.
            if path and not (self._has_prefix and all(map(_is_scalar, others.value.options))):
                self.unenforced.append(path)
            name = self._rules.terminal(key)
            return self._element(name, others.value, shape.other_member, depth + 1)

        is_empty_readable = not depth or shape.types & {"array", "string", "object"} == {"object"}
        return self._members(found, GAP, declared, other, is_empty_readable)

    def _element(self, name: str, value: Value, shape: Shape, depth: int) -> str | None:
        key = value, shape.identity
        if key not in self._written:
            self._written[key] = self._content(value, shape, depth)
        tag = self._rules.markers.exactly(self._tag)
        return (content := self._written[key]) and f'{tag} {name} ">" {content} {name} ">"'

    def _content(self, value: Value, shape: Shape, depth: int) -> str | None:
        """With the start of its closing tag."""
        closer = f"{self._tag}/"
        starts = "" if self._has_prefix or shape.is_text else "<"
        types = shape.types or GUESSED_TYPES
        raw = RawValues(self._rules, self._unspelled, value.options, types, starts)
        choices = raw.strings(closer) + raw.other_scalars(closer)
        if depth < _DEEPEST and not shape.is_text:
            nested = [self._children(it, value.path, shape, depth) for it in self._objects(value)]
            nested += [
                self._array(it, shape, depth) for it in value.options if isinstance(it, Array)
            ]
            end = self._rules.markers.exactly(closer)
            choices += [f"{each} {end}" for each in nested if each]
        if not choices and depth < _DEEPEST and all(map(_is_scalar, value.options)):
            self.unenforced.append(value.path)
            return self._content(Value("", [Text()]), Shape.of({"type": "string"}), depth)
        return self._rules.one_of(choices) if choices else None

    def _array(self, array: Array, shape: Shape, depth: int) -> str | None:
        def item(value: Value) -> str | None:
            return self._element(quoted(self._item), value, shape.item, depth + 1)

        is_empty_readable = "array" in shape.types and "string" not in shape.types
        return self._items(array, GAP, item, is_empty_readable) if shape.allows("array") else None


def _is_scalar(option: object) -> bool:
    return not isinstance(option, Array | Object)
