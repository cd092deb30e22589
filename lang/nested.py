"""The interpreter's arrays, which hold their rows as the source program sees them.

An array whose dimensions are all regular is a NumPy array. Any other is a `Nested`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.errors import InvalidIR
from dpc.lang.packed import Packed, Rows
from dpc.lang.prims import Prim

Shape = tuple[int | None, ...]  # None stands for a ragged dimension.


@dataclass(frozen=True, slots=True)
class Nested:
    """Has as much of NumPy's interface as the interpreter needs, for the outer dimension only."""

    rows: NDArray[np.object_]
    row_shape: Shape
    dtype: np.dtype[Any]

    @property
    def shape(self) -> Shape:
        return (len(self.rows), *self.row_shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Array]:
        return iter(self.rows)

    def __getitem__(self, key: int | slice) -> Any:
        part = self.rows[key]
        return Nested(part, self.row_shape, self.dtype) if isinstance(key, slice) else part

    def __setitem__(self, key: int | slice, value: Any) -> None:
        self.rows[key] = value.rows if isinstance(key, slice) else value

    def copy(self) -> Nested:
        return Nested(self.rows.copy(), self.row_shape, self.dtype)


Array = NDArray[Any] | Nested


def allocate(count: int, row_shape: Shape, dtype: np.dtype[Any]) -> Array:
    sizes = [size for size in row_shape if size is not None]
    if min([count, *sizes]) < 0:
        raise InvalidIR(f"an array of shape {(count, *row_shape)}")
    try:
        if None in row_shape:
            return Nested(np.empty(count, object), row_shape, dtype)
        return np.empty((count, *sizes), dtype)
    except ValueError as error:  # The size does not even fit in an address.
        raise MemoryError from error


def store(array: Array, index: int, row: Any) -> None:
    """Sets a row, whose inner dimensions become regular or ragged as the array's are."""
    if shape := array.shape[1:]:
        if shape[0] not in (None, len(row)):
            raise InvalidIR(f"a row of {len(row)} elements in an array of shape {array.shape}")
        if row.shape[1:] != shape[1:]:
            row = stack(row, shape[1:], array.dtype)
    array[index] = row


def stack(rows: Sequence[Any] | Array, row_shape: Shape, dtype: np.dtype[Any]) -> Array:
    array = allocate(len(rows), row_shape, dtype)
    for index, row in enumerate(rows):
        store(array, index, row)
    return array


def concatenate(parts: Sequence[Array] | Array, row_shape: Shape, dtype: np.dtype[Any]) -> Array:
    array = allocate(sum(map(len, parts)), row_shape, dtype)
    start = 0
    for part in parts:
        if part.shape[1:] != row_shape:
            raise InvalidIR(f"rows of shape {part.shape[1:]} joined to rows of shape {row_shape}")
        array[start : start + len(part)] = part
        start += len(part)
    return array


def flatten(array: Array) -> Array:
    if isinstance(array, Nested):
        return concatenate(array, array.shape[2:], array.dtype)
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def transpose(array: Array) -> Array:
    if not isinstance(array, Nested):
        return array.swapaxes(0, 1)
    height, width, *cell = array.shape
    assert width is not None
    columns = [stack([row[j] for row in array], tuple(cell), array.dtype) for j in range(width)]
    return stack(columns, (height, *cell), array.dtype)


def cut(array: Array, offsets: Sequence[int], size: int | None = None) -> Array:
    """The rows between the offsets, which are ragged unless a size is given."""
    rows = [array[start:end] for start, end in pairwise(offsets)]
    return stack(rows, (size, *array.shape[1:]), array.dtype)


def offsets_of(lengths: Sequence[int] | NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = np.cumsum(lengths)
    return offsets


def unpack(leaf: Packed[NDArray[Any]]) -> Array:
    """The result may view the leaf's data, but never owns it."""
    counts = [1]
    for dim in leaf.dims[:-1]:
        counts.append(dim.total if isinstance(dim, Rows) else counts[-1] * dim)
    array: Array = leaf.data[:]
    for count, dim in zip(counts[:0:-1], leaf.dims[:0:-1], strict=True):
        if isinstance(dim, Rows):
            array = cut(array, dim.offsets.tolist())
        elif isinstance(array, Nested):
            array = cut(array, [row * dim for row in range(count + 1)], dim)
        else:
            array = array.reshape(count, dim, *array.shape[1:])
    return array


def pack(array: Array, prim: Prim) -> Packed[NDArray[Any]]:
    """The leaf shares no memory with the array."""
    dims: list[int | Rows[NDArray[Any]]] = [len(array)]
    for size in array.shape[1:]:
        if size is None:
            offsets = offsets_of([len(row) for row in array])
            dims.append(Rows(offsets, int(offsets[-1])))
        else:
            dims.append(size)
        array = flatten(array)
    return Packed(tuple(dims), np.array(array, prim.dtype))
