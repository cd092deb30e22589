"""How a leaf travels between a caller and any back end."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from dpc.lang.prims import Scalar

# Offsets are below this, so that sums of the lengths of rows are known not to wrap.
OFFSET_LIMIT = 2**56

Storage = TypeVar("Storage")


@dataclass(frozen=True, slots=True)
class Rows(Generic[Storage]):
    """A ragged dimension: one i64 more than it has rows, rising from 0 to `total`."""

    offsets: Storage
    total: int


@dataclass(frozen=True, slots=True)
class Packed(Generic[Storage]):
    """An array: its dimensions, outermost first, and exactly its elements in row-major order.

    The storage is a contiguous one-dimensional NumPy array, or a back end's buffer.
    """

    dims: tuple[int | Rows[Storage], ...]
    data: Storage


Leaf = Scalar | Packed[Storage]
