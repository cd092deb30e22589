"""What the pools of host and of device memory have in common."""

from typing import Generic, TypeVar

Block = TypeVar("Block")

_SMALLEST = 256
_SIZES_PER_DOUBLING = 8  # So at most a ninth of a block is wasted.


def block_size(size: int) -> int:
    """Sizes are rounded up, so that a block can serve requests that differ a little."""
    step = max(_SMALLEST, (1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING))
    return max(step, size + -size % step)


class Lease(Generic[Block]):
    """Gives its block back to a free list when it dies, which needs neither context nor lock."""

    def __init__(self, block: Block, address: int, free: list[Block]) -> None:
        self.address = address
        self._block = block
        self._free = free

    def __del__(self) -> None:
        self._free.append(self._block)
