"""What the pools of host and of device memory have in common."""

import _thread
import os
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Generic, TypeVar

Block = TypeVar("Block")

IDLE_SECONDS = 5.0  # A block that lies unused for so long is freed, within as long again.
_SMALLEST = 256
_SIZES_PER_DOUBLING = 8  # So at most a ninth of a block is wasted.


def block_size(size: int) -> int:
    """Sizes are rounded up, so that a block can serve requests that differ a little."""
    step = max(_SMALLEST, (1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING))
    return max(step, size + -size % step)


class _Shelved(Generic[Block]):
    __slots__ = ("block", "was_seen")

    def __init__(self, block: Block) -> None:
        self.block, self.was_seen = block, False


class IdleBlocks(Generic[Block]):
    """Blocks that wait for reuse. A thread looks in at times, and frees those it saw before.

    It takes no lock, since a block may come back at any point of any thread.
    """

    def __init__(self, free: Callable[[Block], object]) -> None:
        self._free = free
        self._shelves: dict[int, deque[_Shelved[Block]]] = defaultdict(deque)  # The latest last.
        self._has_thread = False
        os.register_at_fork(after_in_child=partial(setattr, self, "_has_thread", False))

    def take(self, size: int) -> Block | None:
        if not self._has_thread:
            self._has_thread = True
            with suppress(RuntimeError):  # Python starts none while it exits.
                _thread.start_new_thread(self._free_stale_blocks, ())
        try:
            return self._shelves[size].pop().block
        except IndexError:
            return None

    def way_back(self, size: int, block: Block) -> Callable[[], None]:
        """A function that gives a block back, and runs no bytecode."""
        return partial(self._shelves[size].append, _Shelved(block))

    def release(self, wanted: float = float("inf"), only_stale: bool = False) -> None:
        """Frees so many bytes if it can."""
        for size, shelf in self._shelves.copy().items():
            with suppress(IndexError):
                while wanted > 0 and (shelf[0].was_seen or not only_stale):
                    self._free(shelf.popleft().block)
                    wanted -= size

    def _free_stale_blocks(self) -> None:
        while True:
            time.sleep(IDLE_SECONDS)
            self.release(only_stale=True)
            self._look()

    def _look(self) -> None:
        for shelf in self._shelves.copy().values():
            for shelved in shelf.copy():
                shelved.was_seen = True


class Lease(Generic[Block]):
    """Gives its block back when it dies, which needs neither context nor lock."""

    def __init__(self, block: Block, size: int, address: int, idle: IdleBlocks[Block]) -> None:
        self.address = address
        self._give_back = idle.way_back(size, block)

    # In a finaliser that ran bytecode, Python would raise a pending Ctrl-C and then ignore it.
    __del__ = property(attrgetter("_give_back"))
