"""Keeps large blocks of host memory for reuse, since the system clears each new page."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.cpu.target import CACHE_LINE
from dpc.lang.prims import Prim
from dpc.runtime.pool import IdleBlocks, Lease, block_size
from dpc.runtime.resources import available_memory

_SLACK = 16  # Elements.
_SMALLEST_POOLED = 1 << 20  # Below this, malloc reuses memory by itself.
_LARGEST_POOLED = 1 << 29
_RESERVE = 1 << 25  # Bytes that are left for Python to report an error with.
_MOST_CREDIT = 1 << 28

_HEADER_BYTES = object.__basicsize__
_MEMORY = (ctypes.c_uint64 * (1 << 59)).from_address(0)

Bytes = NDArray[np.uint8]


class _ArrayLease(Lease[Bytes]):
    """The base of an array, and so of all its views."""

    __array_interface__: dict[str, Any]


class Pool:
    """It frees as much as it allocates, so it never holds more than was once in use together."""

    def __init__(self, writes: Callable[[], int]) -> None:
        """`writes` counts the launches and copies, which fill what was allocated for them."""
        self._idle = IdleBlocks[Bytes](free=lambda block: None)  # Dropping one frees it.
        self.release = self._idle.release
        self._writes = writes
        self._credit: float = _RESERVE  # What may be allocated without asking the system.
        self._unwritten, self._unwritten_since = 0, 0  # The system does not count these bytes yet.

    def array(self, prim: Prim, count: int) -> tuple[NDArray[Any], int]:
        """Uninitialised elements and their address. A vector may be stored at the very end."""
        size = (count + _SLACK) * prim.size
        if not _SMALLEST_POOLED <= size <= _LARGEST_POOLED:
            if size > _LARGEST_POOLED:
                self.release(size)
            array = self._fresh(count + _SLACK + CACHE_LINE // prim.size, prim)
            address = address_of(array)
            skip = -address % CACHE_LINE  # So that no vector straddles two lines.
            first = skip // prim.size
            return array[first : first + count], address + skip
        if (block := self._idle.take(size := block_size(size))) is None:
            self.release(size)
            block = self._fresh(size + CACHE_LINE, Prim.U8)
        address = address_of(block)
        lease = _ArrayLease(block, size, address + -address % CACHE_LINE, self._idle)
        layout = {"shape": (count,), "typestr": prim.dtype.str, "version": 3}
        lease.__array_interface__ = {"data": (lease.address, False), **layout}
        return np.asarray(lease), lease.address

    def _fresh(self, count: int, prim: Prim) -> NDArray[Any]:
        self._credit -= count * prim.size
        try:
            if self._credit < 0:
                self._make_sure_of(count * prim.size)
            return np.empty(count, prim.dtype)
        except MemoryError:
            self.release()
        try:
            self._make_sure_of(count * prim.size)
            return np.empty(count, prim.dtype)
        except MemoryError:
            self._unwritten = 0  # The call ends, and drops them.
            raise

    def _make_sure_of(self, size: int) -> None:
        """Linux grants more than it has, and kills the process that then writes to it."""
        if self._unwritten_since != self._writes():
            self._unwritten, self._unwritten_since = 0, self._writes()
        spare = available_memory() - _RESERVE - self._unwritten - size
        if spare < 0:
            raise MemoryError
        self._unwritten += size
        self._credit = min(spare / 4, _MOST_CREDIT)


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, in a tenth of the time: NumPy's ABI has it after the object's header."""
    return _MEMORY[(id(array) + _HEADER_BYTES) >> 3]
