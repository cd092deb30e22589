"""Arrays by columns. Each is an array, `Lists`, or a tuple or dict of columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dpc.lang.nested import offsets_of
from dpc.lang.prims import Prim
from dpc.lang.signature import TAG
from dpc.runtime.casting import naming, unmasked
from dpc.runtime.device import DeviceArray
from dpc.runtime.offsets import checked

Offsets = NDArray[np.int64] | DeviceArray


class Lists:
    """Offsets and values: all of a `Ragged` that needs no other library."""

    __slots__ = ("_offsets", "_total", "_values")

    _offsets: Offsets
    _total: int
    _values: Any

    def __init__(self, offsets: Any, values: Any) -> None:
        own, start = checked(
            offsets.peek() if isinstance(offsets, DeviceArray) else np.asarray(offsets)
        )
        self._total = int(own[-1])
        self._values = map_columns(lambda part: _slice(part, start, start + self._total), values)
        self._offsets = own
        if isinstance(offsets, DeviceArray):
            if not offsets.is_offsets:
                offsets = DeviceArray.holding(own, Prim.I64, offsets.buffer.backend)
                offsets.is_offsets = True
            self._offsets = offsets

    @classmethod
    def _trusting(cls, offsets: Offsets, total: int, values: Any) -> Self:
        """For int64 offsets that rise from 0 to `total`, and that nothing else can change."""
        ragged = object.__new__(cls)
        if isinstance(offsets, np.ndarray):
            offsets.setflags(write=False)
        else:
            offsets.is_offsets = True
        ragged._offsets, ragged._total, ragged._values = offsets, total, values
        return ragged

    @classmethod
    def from_lists(cls, rows: Sequence[Any]) -> Self:
        """Lists inside the rows become further Raggeds; tuples and dicts become columns."""
        with naming("a row"):
            rows = [unmasked(row) if isinstance(row, np.ndarray) else row for row in rows]
        values = _column([*chain.from_iterable(rows)], cls)
        return cls(offsets_of([len(row) for row in rows]), values)

    @property
    def offsets(self) -> Offsets:
        return self._offsets

    @property
    def values(self) -> Any:
        return self._values

    def tolist(self) -> list[list[Any]]:
        elements = to_lists(self._values)
        return [elements[start:end] for start, end in pairwise(self._offsets.tolist())]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._offsets!r}, {self._values!r})"

    def __reduce__(self) -> tuple[type[Self], tuple[Offsets, Any]]:
        rows = on_host(self)
        return type(self), (rows._offsets, rows._values)


class _DeepTuple(tuple[Any, ...]):
    rank: int


class _DeepDict(dict[str, Any]):
    rank: int


def with_rank(columns: tuple[Any, ...] | dict[str, Any], rank: int) -> Any:
    """Notes the dimensions around records: `[][2](a, b)` has the columns of `[]([2]a, [2]b)`."""
    if rank < 2 or not columns:
        return columns
    deep = _DeepTuple(columns) if isinstance(columns, tuple) else _DeepDict(columns)
    deep.rank = rank
    return deep


def rank_of(columns: Any) -> int:
    return columns.rank if isinstance(columns, _DeepTuple | _DeepDict) else 1


def map_columns(function: Callable[[Any], Any], value: Any, deeper: int = 0) -> Any:
    """Applies a function to each part of a value that is not a tuple or a dict.

    The function may add `deeper` dimensions.
    """
    if isinstance(value, tuple):
        parts = tuple(map_columns(function, column, deeper) for column in value)
        return with_rank(parts, rank_of(value) + deeper)
    if isinstance(value, Mapping) and not hasattr(value, "tocsr"):  # A DOK matrix is a dict.
        fields = {name: map_columns(function, column, deeper) for name, column in value.items()}
        return with_rank(fields, rank_of(value) + deeper)
    return function(value)


def on_host(column: Any) -> Any:
    """A column with each of its device arrays copied to a NumPy array."""
    if isinstance(column, Lists):
        values = map_columns(on_host, column.values)
        return column._trusting(on_host(column.offsets), column._total, values)
    return column.copied_to_host() if isinstance(column, DeviceArray) else column


def to_lists(array: Any, rank: int = 1) -> list[Any]:
    """The rows of an array. A tuple or dict of columns has `rank` dimensions around its records."""
    if not isinstance(array, tuple | dict):
        return array if isinstance(array, list) else array.tolist()
    if isinstance(array, dict) and any(map(is_constructor, array)):
        return _variants(array)
    rank = max(rank, rank_of(array))
    columns = array.values() if isinstance(array, dict) else array
    rows = []
    for cells in zip(*(to_lists(column, rank) for column in columns), strict=True):
        row = dict(zip(array, cells, strict=True)) if isinstance(array, dict) else cells
        rows.append(row if rank == 1 else to_lists(row, rank - 1))
    return rows


def is_constructor(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("#")


def _variants(columns: dict[str, Any]) -> list[Any]:
    """The rows of an array of a sum type."""
    names = sorted(filter(is_constructor, columns))

    def pick(tags: Any, payloads: dict[str, Any]) -> Any:
        if isinstance(tags, list):
            return [pick(t, {k: p[at] for k, p in payloads.items()}) for at, t in enumerate(tags)]
        name = names[tags]
        return (name, payloads[name]) if name in payloads else name

    rank = getattr(columns[TAG], "ndim", 1)
    filled = [name for name in names if not isinstance(columns[name], tuple) or columns[name]]
    return list(pick(to_lists(columns[TAG]), {k: to_lists(columns[k], rank) for k in filled}))


def _slice(column: Any, start: int, end: int) -> Any:
    if not isinstance(column, list | Lists | DeviceArray):
        given, column = column, np.asarray(column)
        if not column.ndim:
            raise TypeError(f"values must be arrays, not {type(given).__name__}")
    if end > len(column):
        raise ValueError(f"the offsets end at {end}, but there are only {len(column)} values")
    if (start, end) == (0, len(column)):
        return column
    if isinstance(column, Lists):
        return type(column)(_part(column.offsets, start, end + 1), column.values)
    return _part(column, start, end)


def _part(array: Any, start: int, end: int) -> Any:
    if isinstance(array, DeviceArray):
        return DeviceArray.holding(array.peek()[start:end], array.prim, array.buffer.backend)
    return array[start:end]


def _column(elements: list[Any], kind: type[Lists]) -> Any:
    """The elements by columns, with the structure of the first."""
    first = elements[0] if elements else None
    if is_constructor(first[0] if isinstance(first, tuple) and first else first):
        return elements  # Only their type tells which columns they have.
    if isinstance(first, list | np.ndarray):
        return kind.from_lists(elements)
    if isinstance(first, tuple):
        return tuple(_column(list(column), kind) for column in zip(*elements, strict=True))
    if isinstance(first, Mapping):
        if any(element.keys() != first.keys() for element in elements):
            raise ValueError(f"every record must have the fields of the first: {', '.join(first)}")
        return {name: _column([element[name] for element in elements], kind) for name in first}
    column = np.array(elements)
    if elements and column.dtype.kind == "f" and all(isinstance(x, Integral) for x in elements):
        # NumPy rounds to floats where integers of 2^63 and more meet signed ones.
        return np.array(elements, np.uint64 if min(elements) >= 0 else object)
    return column
