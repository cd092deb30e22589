"""Keeps device memory for reuse, since freeing it makes the host wait for the device.

All work is in one stream, so a block may be handed out again while its last kernel is queued.
"""

import atexit
import threading

from pycuda import driver

from dpc.runtime.pool import IdleBlocks, Lease, block_size


class Pool:
    def __init__(self) -> None:
        self._idle = IdleBlocks(self._free)
        self._freeing, self._is_open = threading.Lock(), True
        atexit.register(self._close)

    def lease(self, size: int) -> Lease[driver.DeviceAllocation] | None:
        """At least `size` bytes, aligned to 256, or None if the device has no room for them."""
        block = self._idle.take(size := block_size(size))
        block = self._allocate(size) if block is None else block
        return None if block is None else Lease(block, size, int(block), self._idle)

    def _allocate(self, size: int) -> driver.DeviceAllocation | None:
        self._context = driver.Context.get_current()  # For the thread that frees.
        for _ in range(2):
            try:
                return driver.mem_alloc(size)
            except (driver.MemoryError, OverflowError):
                self._idle.release()
        return None

    def _free(self, block: driver.DeviceAllocation) -> None:
        with self._freeing:
            if self._is_open:
                self._context.push()
                try:
                    block.free()
                finally:
                    self._context.pop()

    def _close(self) -> None:
        """No thread may be in the context when that is detached."""
        with self._freeing:
            self._is_open = False
