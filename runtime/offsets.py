"""Offsets that compiled code may trust: a checked, read-only copy of those that a user gave.

They are walked in blocks, so that memory is read once and no temporary leaves the cache.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.packed import OFFSET_LIMIT
from dpc.runtime.weak_table import WeakTable

_BLOCK = 1 << 15

# Equal offsets are kept once. They then upload once, and are known to agree without a comparison.
_interned = WeakTable[tuple[int, bytes], NDArray[np.int64]]()


def checked(given: NDArray[Any]) -> tuple[NDArray[np.int64], int]:
    """The offsets shifted to start at 0, and where they did start."""
    if given.ndim != 1 or not len(given):
        raise ValueError(f"offsets must be n + 1 integers for n rows, not of shape {given.shape}")
    if given.dtype.kind not in "iu":
        raise TypeError(f"offsets must be integers, not {given.dtype}")
    start = int(given[0])
    if not 0 <= start <= int(given[-1]) < OFFSET_LIMIT:
        raise _fault(given)
    key = len(given), (given[:: -(len(given) // 64 + 1)].astype(np.int64) - start).tobytes()
    own = _interned.get(key)
    if own is None or not _are_equal(own, given, start):
        own = _interned[key] = _copy(given, start)
    return own, start


def _are_equal(own: NDArray[np.int64], given: NDArray[Any], start: int) -> bool:
    for at in range(0, len(own), _BLOCK):
        block = own[at : at + _BLOCK]
        if (given[at : at + _BLOCK] != (block + start if start else block)).any():
            return False
    return True


def _copy(given: NDArray[Any], start: int) -> NDArray[np.int64]:
    """It is the copy that is checked, since the original may change meanwhile."""
    own = np.empty(len(given), np.int64)
    own[0] = 0
    for at in range(1, len(own), _BLOCK):
        block = own[at - 1 : at + _BLOCK]
        block[1:] = given[at : at + _BLOCK]
        if start:
            # An offset so low that this wraps is followed by a decrease, as the last is not.
            block[1:] -= start
        if (block[1:] < block[:-1]).any():
            raise _fault(given)
    own.setflags(write=False)
    return own


def _fault(given: NDArray[Any]) -> ValueError:
    for at in (given.argmin(), given.argmax()):
        if not 0 <= int(given[at]) < OFFSET_LIMIT:
            return ValueError(f"offsets[{at}] is {given[at]}, out of range")
    at = (given[1:] < given[:-1]).argmax() + 1
    return ValueError(
        f"offsets must not decrease, but offsets[{at}] is {given[at]} after {given[at - 1]}"
    )
