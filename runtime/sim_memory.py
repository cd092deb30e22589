"""Memory for the simulator, which checks bounds, initialisation and races on every access."""

from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpc.lang.errors import InvalidIR

Integers = NDArray[np.int64]

# A stamp says who made an access, and when: the block plus one, the number of barriers that the
# block had passed, and the thread, in fields of bits from the top down. Zero is no access.
EPOCH = 1 << 10
BLOCK = 1 << 36


class Access(Enum):
    READ = "a read"
    WRITE = "a write"
    ATOMIC = "an atomic access"


def _concurrent(a: Integers, b: Integers) -> NDArray[np.bool_]:
    """Whether stamps are of two threads that no barrier has ordered."""
    difference = a ^ b
    other_thread = (difference > 0) & (difference < EPOCH)
    return np.logical_and(b, (difference >= BLOCK) | other_thread)


class _History:
    """For each element, its latest access of one kind, and one that was concurrent with it.

    Two are enough: whoever comes next is a different thread from at least one of them.
    """

    def __init__(self, count: int) -> None:
        self._latest, self._rival = np.zeros((2, count), np.int64)

    def conflicts(self, at: Integers, stamps: Integers) -> NDArray[np.bool_]:
        return _concurrent(stamps, self._latest[at]) | _concurrent(stamps, self._rival[at])

    def record(self, at: Integers, stamps: Integers) -> None:
        previous = self._latest[at]
        self._latest[at] = stamps
        latest = self._latest[at]
        for others in previous, stamps:
            rivals = _concurrent(latest, others)
            self._rival[at[rivals]] = others[rivals]


class Region:
    """An array as one launch sees it. In shared memory, each block has `size` of its elements."""

    def __init__(
        self, name: str, data: NDArray[Any], written: NDArray[np.bool_], size: int, writable: bool
    ) -> None:
        self.name = name
        self.data = data
        self.written = written
        self.size = size
        self._writable = writable
        self._histories: dict[Access, _History] = {}

    def check_bounds(self, index: Integers) -> None:
        outside = index.view(np.uint64) >= self.size
        if outside.any():
            raise InvalidIR(f"{self.name}[{index[outside][0]}] is out of its {self.size} elements")

    def check_written(self, at: Integers) -> None:
        written = self.written[at]
        if not written.all():
            index = at[~written][0] % self.size
            raise InvalidIR(f"{self.name}[{index}] is read before it is written")

    def check_races(self, access: Access, at: Integers, stamps: Integers) -> None:
        """Two accesses race if they are concurrent, unless both read or both are atomic."""
        if not self._writable:
            return
        if access not in self._histories:
            self._histories[access] = _History(len(self.data))
        self._histories[access].record(at, stamps)
        for other, history in self._histories.items():
            if other is not access or access is Access.WRITE:
                racing = history.conflicts(at, stamps)
                if racing.any():
                    place = f"{self.name}[{at[racing][0] % self.size}]"
                    raise InvalidIR(f"{access.value} of {place} races with {other.value}")
