"""Ragged arrays as Python sees them: offsets and values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dpc.lang.nested import offsets_of
from dpc.lang.signature import TAG
from dpc.runtime.device import DeviceArray, readable

Offsets = NDArray[np.int64] | DeviceArray

# Equal offsets are kept once. They then upload once, and are known to agree without a comparison.
_interned: WeakValueDictionary[tuple[int, bytes], NDArray[np.int64]] = WeakValueDictionary()


class Ragged:
    """Rows of any lengths: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    The values are an array, a Ragged, or a tuple or dict of such columns. They are not copied.
    The offsets are checked, and kept as a read-only int64 copy that starts at 0.
    """

    __slots__ = ("_offsets", "_total", "_values")

    _offsets: Offsets
    _total: int
    _values: Any

    def __init__(self, offsets: ArrayLike | DeviceArray, values: Any) -> None:
        own = _checked_copy(offsets)
        start, end = int(own[0]), int(own[-1])
        self._values = map_columns(lambda column: _slice(column, start, end), values)
        self._total = end - start
        if isinstance(offsets, DeviceArray) and offsets.dtype == np.int64 and start == 0:
            self._offsets = offsets
        else:
            own -= start
            self._offsets = _intern(own)

    @classmethod
    def _trusting(cls, offsets: Offsets, total: int, values: Any) -> Ragged:
        """For int64 offsets that rise from 0 to `total`, and that nothing else can change."""
        ragged = object.__new__(cls)
        if isinstance(offsets, np.ndarray):
            offsets.setflags(write=False)
        ragged._offsets, ragged._total, ragged._values = offsets, total, values
        return ragged

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[Any]]) -> Ragged:
        """Lists inside the rows become further Raggeds; tuples and dicts become columns."""
        return cls(offsets_of([len(row) for row in rows]), _column([*chain.from_iterable(rows)]))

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
        return f"Ragged({self._offsets!r}, {self._values!r})"

    def __reduce__(self) -> tuple[type[Ragged], tuple[Offsets, Any]]:
        return Ragged, (self._offsets, self._values)


def map_columns(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to each part of a value that is not a tuple or a dict."""
    if isinstance(value, tuple):
        return tuple(map_columns(function, column) for column in value)
    if isinstance(value, Mapping):
        return {name: map_columns(function, column) for name, column in value.items()}
    return function(value)


def to_lists(array: Any, rank: int = 1) -> list[Any]:
    """The rows of an array. A tuple or dict of columns has `rank` dimensions around its records."""
    if not isinstance(array, tuple | dict):
        return array if isinstance(array, list) else array.tolist()
    if isinstance(array, dict) and any(map(is_constructor, array)):
        return _variants(array)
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


def _checked_copy(offsets: ArrayLike | DeviceArray) -> NDArray[np.int64]:
    if isinstance(offsets, DeviceArray):
        offsets = readable(offsets.buffer).reshape(offsets.shape)
    given = np.asarray(offsets)
    if given.ndim != 1 or not len(given):
        raise ValueError(f"offsets must be n + 1 integers for n rows, not of shape {given.shape}")
    if given.dtype.kind not in "iu":
        raise TypeError(f"offsets must be integers, not {given.dtype}")
    own = given.astype(np.int64)
    if own[0] < 0 or (own[1:] < own[:-1]).any():
        if own.min() < 0:
            raise ValueError(f"offsets[{own.argmin()}] is {given[own.argmin()]}, out of range")
        at = int((own[1:] < own[:-1]).argmax()) + 1
        raise ValueError(
            f"offsets must not decrease, but offsets[{at}] is {own[at]} after {own[at - 1]}"
        )
    return own


def _intern(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    key = len(offsets), offsets[:: -(len(offsets) // 64 + 1)].tobytes()
    known = _interned.get(key)
    if known is not None and np.array_equal(known, offsets):
        return known
    offsets.setflags(write=False)
    _interned[key] = offsets
    return offsets


def _slice(column: Any, start: int, end: int) -> Any:
    if not isinstance(column, list | Ragged | DeviceArray):
        given, column = column, np.asanyarray(column)
        if not column.ndim:
            raise TypeError(f"values must be arrays, not {type(given).__name__}")
    if end > len(column):
        raise ValueError(f"the offsets end at {end}, but there are only {len(column)} values")
    if (start, end) == (0, len(column)):
        return column
    part = column.offsets if isinstance(column, Ragged) else column
    if isinstance(part, DeviceArray):
        raise ValueError("the offsets must cover all of the values when those are on a device")
    if isinstance(column, Ragged):
        return Ragged(part[start : end + 1], column.values)
    return part[start:end]


def _column(elements: list[Any]) -> Any:
    """The elements by columns, with the structure of the first."""
    first = elements[0] if elements else None
    if is_constructor(first[0] if isinstance(first, tuple) and first else first):
        return elements  # Only their type tells which columns they have.
    if isinstance(first, list | np.ndarray):
        return Ragged.from_lists(elements)
    if isinstance(first, tuple):
        return tuple(_column(list(column)) for column in zip(*elements, strict=True))
    if isinstance(first, Mapping):
        if any(element.keys() != first.keys() for element in elements):
            raise ValueError(f"every record must have the fields of the first: {', '.join(first)}")
        return {name: _column([element[name] for element in elements]) for name in first}
    return np.array(elements)
