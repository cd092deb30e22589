"""Histograms, by one of two versions that the number of bins decides between.

Where the bins fit, each block fills copies of them in shared memory, and adds those to the result
at the end. The fewer the bins, the more copies there are, up to one for each lane. Otherwise each
element updates the result directly.
"""

from dataclasses import replace
from functools import partial

from dpc.flatten.segmented import SegHist
from dpc.gpu.block import safe_combiner, shared_tuples
from dpc.gpu.builder import Cells
from dpc.gpu.kernel import Kernel
from dpc.gpu.plan import LANES, Device, Routine
from dpc.gpu.seg_map import for_kept
from dpc.gpu.shape import SHARED_BYTES, shared_bytes_per_element
from dpc.gpu.tiles import Tiles
from dpc.gpu.tiling import BLOCKS_PER_MULTIPROCESSOR, MAX_BLOCKS, Cut, Schedule, Tiling
from dpc.gpu.updates import LOCK, Bins, native_atomics, needs_locks
from dpc.lang.prims import Prim

_BIN_BYTES = 32 * 1024
_GLOBAL_LOCKS = 1 << 14
# A slot of shared memory is cleared and merged, which pays only if it gets a few elements.
_ELEMENTS_PER_SLOT = 4


class Histogram(Schedule):
    def __init__(self, tiling: Tiling, action: SegHist) -> None:
        super().__init__(tiling)
        self._action = action
        self._locked = needs_locks(action.monoid)
        slot_bytes = sum(value.prim.size for value in action.values) + self._locked * LOCK.size
        room = SHARED_BYTES - tiling.shape.size * shared_bytes_per_element(tiling.op)
        # Whole words, since a byte is updated by a compare-and-swap of the word that it is in.
        self._slots = min(room, _BIN_BYTES) // slot_bytes // 4 * 4
        self.routines = [
            Routine(partial(_shared_kernel, tiling, action, self._slots)),
            Routine(partial(_direct_kernel, tiling, action)),
        ]

    def launch(self, device: Device, cut: Cut) -> None:
        shared, direct = self.routines
        bins = self.tiling.argument(cut.args, self._action.bins)
        locks = [device.zeros(LOCK, min(bins, _GLOBAL_LOCKS))] if self._locked else []
        total = self.tiling.argument(cut.args, self.tiling.op.space.total)
        worthwhile = total // (_ELEMENTS_PER_SLOT * max(1, bins))
        if 0 < bins <= self._slots and worthwhile:
            most = min(worthwhile, BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors)
            blocks, length = cut.runs(most)
            copies = 1 << min(LANES, self._slots // bins, worthwhile // blocks).bit_length() - 1
            shared.launch(device, blocks, *cut.args, *locks, copies, length)
        else:
            blocks, length = cut.runs(MAX_BLOCKS)
            direct.launch(device, blocks, *cut.args, *locks, length)


def _result_bins(tiles: Tiles, action: SegHist) -> Bins:
    k, monoid = tiles.k, action.monoid
    locks = k.memory_param("locks", LOCK, writable=True) if needs_locks(monoid) else None
    combiner = safe_combiner(k, tiles.operation, monoid)
    return Bins(k, combiner, native_atomics(monoid), tiles.operation.outputs, locks, _GLOBAL_LOCKS)


def _direct_kernel(tiling: Tiling, action: SegHist) -> Kernel:
    tiles = tiling.start_kernel("seg_hist")
    result = _result_bins(tiles, action)
    for_kept(tiles, lambda element: result.update(element.index, element.values))
    return tiles.k.finish()


def _shared_kernel(tiling: Tiling, action: SegHist, slots: int) -> Kernel:
    """The copies of a bin lie side by side, so that lanes with different copies share no bank."""
    tiles = tiling.start_kernel("seg_hist_shared")
    k, thread = tiles.k, tiles.thread
    result = _result_bins(tiles, action)
    monoid = result.monoid
    copies = k.scalar_param(Prim.I32)
    bins = tiles.operation.scalar(action.bins).cast(Prim.I32)
    memories = shared_tuples(k, "bins", monoid.neutral, slots)
    locks = result.locks and k.shared("locks", LOCK, slots)
    local = replace(result, memories=memories, locks=locks, lock_count=slots)

    with k.count(thread, bins * copies, k.threads) as slot:
        k.store_all(memories, slot, monoid.neutral)
        if locks:
            k.store(locks, slot, 0)
    k.barrier()
    own = thread & (copies - 1)
    for_kept(tiles, lambda e: local.update(e.index.cast(Prim.I32) * copies + own, e.values))
    k.barrier()
    with k.count(thread, bins, k.threads) as bin:
        total = Cells(monoid.neutral)
        with k.count(0, copies) as copy:
            slot = bin * copies + ((copy + thread) & (copies - 1))
            total.set(monoid.combine(total.get(), k.load_all(memories, slot)))
        result.update(bin, total.get())
    return k.finish()
