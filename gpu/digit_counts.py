"""Counts digits ahead of a pass, in a bounded grid whose blocks walk runs of tiles.

Blocks meet only in atomic sums that a later launch reads, so they need no fence.
"""

from dpc.gpu.builder import Builder, Val
from dpc.gpu.kernel import Coordinate, Memory
from dpc.gpu.plan import Device
from dpc.gpu.size import ceiling
from dpc.gpu.tiling import BLOCKS_PER_MULTIPROCESSOR
from dpc.lang.prims import Op, Prim

_LONGEST_RUN = 1 << 18  # So that a block's counts fit in 32 bits.


def counting_blocks(device: Device, tiles: int) -> int:
    enough = min(tiles, BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors)
    return max(enough, ceiling(tiles, _LONGEST_RUN))


class SharedCounts:
    """A block's counters, so many for each thread. All threads must make them and hand them in."""

    def __init__(self, k: Builder, per_thread: int) -> None:
        self._k = k
        self._counts = k.shared("counts", Prim.U32, per_thread * k.threads)
        self._own = [k.locate(Coordinate.THREAD) + at * k.threads for at in range(per_thread)]
        self._clear()

    def add(self, counter: Val) -> None:
        self._k.atomic(Op.ADD, self._counts, counter, 1)

    def hand_in(self, totals: Memory, first: Val) -> None:
        """Adds the counts to the totals from `first` on, and starts afresh."""
        k = self._k
        k.barrier()
        for counter in self._own:
            count = k.load(self._counts, counter)
            with k.when(count > 0):
                k.atomic(Op.ADD, totals, first + counter.cast(Prim.I64), count.cast(Prim.I64))
        self._clear()

    def _clear(self) -> None:
        for counter in self._own:
            self._k.store(self._counts, counter, 0)
        self._k.barrier()
