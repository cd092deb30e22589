"""Keeps device memory for reuse, since freeing it makes the host wait for the device.

All work is in one stream, so a block may be handed out again while its last kernel is queued.
"""

from collections import defaultdict

from pycuda import driver

_SMALLEST = 256
_SIZES_PER_DOUBLING = 8  # So at most a ninth of a block is wasted.


class Lease:
    """Gives its block back to the pool when it dies, which needs neither context nor lock."""

    __slots__ = ("_block", "_free", "address")

    def __init__(self, block: driver.DeviceAllocation, free: list[driver.DeviceAllocation]) -> None:
        self.address = int(block)
        self._block = block
        self._free = free

    def __del__(self) -> None:
        self._free.append(self._block)


class Pool:
    def __init__(self) -> None:
        self._free: dict[int, list[driver.DeviceAllocation]] = defaultdict(list)

    def lease(self, size: int) -> Lease | None:
        """At least `size` bytes, aligned to 256, or None if the device has no room for them."""
        step = max(_SMALLEST, (1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING))
        size = max(step, size + -size % step)
        free = self._free[size]
        block = free.pop() if free else self._allocate(size)
        return None if block is None else Lease(block, free)

    def _allocate(self, size: int) -> driver.DeviceAllocation | None:
        for _ in range(2):
            try:
                return driver.mem_alloc(size)
            except (driver.MemoryError, OverflowError):
                self._release()
        return None

    def _release(self) -> None:
        for free in self._free.values():
            while free:
                free.pop().free()
