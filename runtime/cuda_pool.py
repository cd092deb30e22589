"""Keeps device memory for reuse, since freeing it makes the host wait for the device.

All work is in one stream, so a block may be handed out again while its last kernel is queued.
"""

from collections import defaultdict

from pycuda import driver

from dpc.runtime.pool import Lease, block_size


class Pool:
    def __init__(self) -> None:
        self._free: dict[int, list[driver.DeviceAllocation]] = defaultdict(list)

    def lease(self, size: int) -> Lease[driver.DeviceAllocation] | None:
        """At least `size` bytes, aligned to 256, or None if the device has no room for them."""
        free = self._free[size := block_size(size)]
        block = free.pop() if free else self._allocate(size)
        return None if block is None else Lease(block, int(block), free)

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
