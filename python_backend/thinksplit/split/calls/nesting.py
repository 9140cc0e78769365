"""The containers that are open in a call's arguments, and what the schema expects of them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from thinksplit.split.calls.schema import Shape


@dataclass(slots=True)
class Container:
    closer: str
    is_keyed: bool
    shape: Shape
    parent: "Container | None" = None
    is_empty: bool = True
    keys: dict[str, None] = field(default_factory=dict)
    """Those that it has had, in their order."""
    key: str = ""
    """That of the value being read."""
    takes_positions: bool = False
    """Whether a value without a key may still come, as at the start of a Python call."""
    holds_list: bool = False

    @property
    def expected(self) -> "UnusedKeys":
        return UnusedKeys(self.shape, self.keys)

    @property
    def value_shape(self) -> Shape:
        return self.shape.member(self.key) if self.is_keyed else self.shape.item

    def may_hold_parents_keys(self) -> bool:
        """Whether one of its members could be its parent's, had a closing brace gone missing."""
        parent = self.parent
        if not (self.is_keyed and parent and parent.is_keyed):
            return False
        if parent.shape.keys:
            return any(key in parent.expected for key in self.keys)
        return any(key not in self.shape.keys for key in [*self.keys][1:])


@dataclass(slots=True)
class UnusedKeys(Collection[str]):
    """The keys that are declared and have not come yet. They mark where a damaged value ends."""

    shape: Shape
    used: Collection[str]

    def __contains__(self, key: object) -> bool:
        return key in self.shape.keys and key not in self.used

    def __iter__(self) -> Iterator[str]:
        return (key for key in self.shape.keys if key not in self.used)

    def __len__(self) -> int:
        return sum(1 for _ in self)
