"""The parts of a schema that apply to one value, with references and combinations resolved."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from thinksplit.call_grammar.lark import TooComplex
from thinksplit.engines.schemas import Schema, located_subschemas, pointer
from thinksplit.split.calls.schema import resolve


class Part(NamedTuple):
    schema: Any
    path: str

    def get(self, keyword: str, kind: Any) -> Any:
        """None unless the keyword's value is of that kind, since a client may send anything."""
        value = self.schema.get(keyword)
        return value if isinstance(value, kind) and not isinstance(value, bool) else None

    def under(self, *steps: str | int) -> "Part":
        schema = self.schema
        for step in steps:
            schema = schema[step]
        return Part(schema, pointer(self.path, *steps))

    def each_under(self, keyword: str) -> list["Part"]:
        return [self.under(keyword, index) for index in range(len(self.get(keyword, list) or ()))]


class Budget:
    """Bounds the work on one request's schemas, whose combinations can multiply without end."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TooComplex


class Branches:
    def __init__(self, root: Schema, budget: Budget) -> None:
        self._root = root
        self._budget = budget

    def of(self, parts: Sequence[Part]) -> Iterator[list[Part]]:
        """The ways to satisfy all these parts. Each is a list of parts that must all hold."""
        pending: list[tuple[dict[str, Part], list[list[Part]]]] = [({}, [[it] for it in parts])]
        while pending:
            chosen, choices = pending.pop()
            self._budget.spend(1 + (len(chosen) + len(choices)) // 8)
            if not choices:
                yield list(chosen.values())
                continue
            for part in reversed(choices[0]):
                if part.schema is False or _is_never(part):
                    continue
                if part.path in chosen or not isinstance(part.schema, dict):
                    pending.append((chosen, choices[1:]))
                else:
                    pending.append((chosen | {part.path: part}, self._needs(part) + choices[1:]))

    def _needs(self, part: Part) -> list[list[Part]]:
        """One part of each list must hold."""
        needs = [[each] for each in part.each_under("allOf")]
        needs += filter(None, (part.each_under("anyOf"), part.each_under("oneOf")))
        target = self.target(part)
        return [[target], *needs] if target else needs

    def target(self, part: Part) -> Part | None:
        """Where its `$ref` points."""
        if (reference := part.get("$ref", str)) is None:
            return None
        schema = resolve(reference, self._root)
        if isinstance(schema, dict | bool):
            return Part(schema, reference)
        return self._anchors.get(reference)

    @cached_property
    def _anchors(self) -> dict[str, Part]:
        parts = (Part(schema, path) for path, schema in located_subschemas(self._root))
        return {f"#{anchor}": part for part in parts if (anchor := part.get("$anchor", str))}


def _is_never(part: Part) -> bool:
    """This is how Zod writes that a value is absent."""
    return isinstance(part.schema, dict) and part.schema.get("not") in ({}, True)
