"""Token ids as callers hold them, turned into the plain integers that the tables are keyed by.

Whatever is missing from those tables counts as an unknown token, which has no text. So anything
else must be converted or refused here, or its text would be lost in silence. Arrays and tensors
are known by `shape` and `tolist`, so that neither NumPy nor PyTorch is imported.
"""

import reprlib
from collections.abc import Mapping, Sequence
from operator import countOf, index
from typing import Any

Ids = Sequence[int] | int | Any
"""A sequence, an array or a tensor of token ids, which may be a batch of one row, or a lone id."""


def id_list(ids: Ids) -> list[int]:
    """Raises a TypeError unless all are integers. A list of plain ones is not copied."""
    if type(ids) is list:
        items = ids
    else:
        row = id_row(ids)
        items = row.tolist() if hasattr(row, "tolist") else list(row)
    are_plain = countOf(map(type, items), int) == len(items)
    return items if are_plain else [one_id(each) for each in items]


def id_row(ids: Any) -> Sequence[Any]:
    """A sequence that can be sliced. Its items are not looked at, so its length costs nothing."""
    if isinstance(ids, list | tuple):
        return ids
    if isinstance(ids, str | bytes | bytearray):
        raise TypeError(f"expected token ids, not {_describe(ids)}: tokenize the text first")
    if hasattr(ids, "shape") and hasattr(ids, "tolist"):
        return _array_row(ids)
    if hasattr(ids, "__len__") and hasattr(ids, "__getitem__") and not isinstance(ids, Mapping):
        return list(ids)
    if hasattr(ids, "__index__"):
        return [ids]
    raise TypeError(f"expected a sequence of token ids, not {_describe(ids)}")


def one_id(id: Any) -> int:
    if type(id) is int:
        return id
    # A tensor would pass for an index even if it held a bool, or were a row of one.
    value = id.tolist() if hasattr(id, "tolist") else id
    if isinstance(value, list | tuple):
        raise TypeError(f"a token id is an integer, not {_describe(id)}: pass one flat row of ids")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"a token id is an integer, not {_describe(value)}")
    return index(value)


def _array_row(array: Any) -> Sequence[Any]:
    match list(array.shape):
        case []:
            return [array]
        case [_] | [1, _]:
            row: Sequence[Any] = array.reshape(-1)
            return row
        case shape:
            raise TypeError(f"expected one row of token ids, not a batch of shape {shape}")


def _describe(value: object) -> str:
    return f"the {type(value).__name__} {reprlib.repr(value)}"
