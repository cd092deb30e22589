"""Keeps large blocks of host memory for reuse, since the system clears each new page."""

import ctypes
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.prims import Prim
from dpc.runtime.pool import Lease, block_size

CACHE_LINE = 64
_SLACK = 16  # Elements.
_SMALLEST_POOLED = 1 << 20  # Below this, malloc reuses memory by itself.
_LARGEST_POOLED = 1 << 29

_HEADER_BYTES = object.__basicsize__
_MEMORY = (ctypes.c_uint64 * (1 << 59)).from_address(0)

Bytes = NDArray[np.uint8]


class _ArrayLease(Lease[Bytes]):
    """The base of an array, and so of all its views."""

    __array_interface__: dict[str, Any]


class Pool:
    """It frees as much as it allocates, so it never holds more than was once in use together."""

    def __init__(self) -> None:
        self._free: dict[int, list[Bytes]] = defaultdict(list)

    def array(self, prim: Prim, count: int) -> tuple[NDArray[Any], int]:
        """Uninitialised elements and their address. A vector may be stored at the very end."""
        size = (count + _SLACK) * prim.size
        if not _SMALLEST_POOLED <= size <= _LARGEST_POOLED:
            if size > _LARGEST_POOLED:
                self.release(size)
            array = np.empty(count + _SLACK + CACHE_LINE // prim.size, prim.dtype)
            address = address_of(array)
            skip = -address % CACHE_LINE  # So that no vector straddles two lines.
            first = skip // prim.size
            return array[first : first + count], address + skip
        free = self._free[size := block_size(size)]
        if not free:
            self.release(size)
        block = free.pop() if free else np.empty(size + CACHE_LINE, np.uint8)
        address = address_of(block)
        lease = _ArrayLease(block, address + -address % CACHE_LINE, free)
        layout = {"shape": (count,), "typestr": prim.dtype.str, "version": 3}
        lease.__array_interface__ = {"data": (lease.address, False), **layout}
        return np.asarray(lease), lease.address

    def release(self, size: float = float("inf")) -> None:
        """Frees idle blocks of at least this many bytes together, or all of them."""
        for free in self._free.values():
            while free and size > 0:
                size -= len(free.pop())


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, in a tenth of the time: NumPy's ABI has it after the object's header."""
    return _MEMORY[(id(array) + _HEADER_BYTES) >> 3]
