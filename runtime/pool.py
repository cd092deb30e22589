"""What the pools of host and of device memory have in common."""

import _thread
import os
import time
from _queue import SimpleQueue  # That of `queue`, which is slow to import.
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

Block = TypeVar("Block")

IDLE_SECONDS = 5.0  # A block that lies unused for so long is freed, within as long again.
_SMALLEST = 256
_SIZES_PER_DOUBLING = 8  # So at most a ninth of a block is wasted.


def block_size(size: int) -> int:
    """Sizes are rounded up, so that a block can serve requests that differ a little."""
    step = max(_SMALLEST, (1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING))
    return max(step, size + -size % step)


class IdleBlocks(Generic[Block]):
    """Blocks that wait for reuse. A thread frees the stale ones, and sleeps while there are none.

    It takes no lock, since a block may come back at any point of any thread.
    """

    def __init__(self, free: Callable[[Block], object]) -> None:
        self._free = free
        # By size, and each with the round in which it came back, the latest last.
        self._shelves: dict[int, deque[tuple[int, Block]]] = defaultdict(deque)
        self._round = 0
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._has_thread, self._is_awake = False, False
        self._alarm: SimpleQueue[None] = SimpleQueue()

    def take(self, size: int) -> Block | None:
        if not self._has_thread:
            self._has_thread = True
            with suppress(RuntimeError):  # Python starts none while it exits.
                _thread.start_new_thread(self._free_stale_blocks, ())
        try:
            return self._shelves[size].pop()[1]
        except IndexError:
            return None

    def give_back(self, size: int, block: Block) -> None:
        self._shelves[size].append((self._round, block))
        if not self._is_awake:
            self._is_awake = True
            self._alarm.put(None)

    def release(self, wanted: float = float("inf"), before: float = float("inf")) -> None:
        """Frees so many bytes if it can, of the blocks that came back before some round."""
        for size, shelf in self._shelves.copy().items():
            with suppress(IndexError):
                while wanted > 0 and shelf[0][0] < before:
                    self._free(shelf.popleft()[1])
                    wanted -= size

    def _free_stale_blocks(self) -> None:
        while True:
            self._is_awake = False
            if not any(self._shelves.copy().values()):
                self._alarm.get()
            self._is_awake = True
            self._round += 1
            time.sleep(IDLE_SECONDS)
            self.release(before=self._round)


class Lease(Generic[Block]):
    """Gives its block back when it dies, which needs neither context nor lock."""

    def __init__(self, block: Block, size: int, address: int, idle: IdleBlocks[Block]) -> None:
        self.address = address
        self._block, self._size, self._idle = block, size, idle

    def __del__(self) -> None:
        self._idle.give_back(self._size, self._block)
