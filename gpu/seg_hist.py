"""Histograms. Elements are combined as near to their thread as they can be, so no key is hot.

A thread combines each stretch of equal keys in its registers. Then, where the bins fit, each block
fills copies of them in shared memory: the fewer the bins, the more copies, up to one for each lane.
Otherwise shared memory is a cache for the first keys that the block meets, which the frequent keys
are likely to be among, and any other key updates the result directly.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from dpc.flatten.segmented import SegHist
from dpc.gpu.block import Values, extend, highest_lane, safe_combiner, shared_tuples
from dpc.gpu.builder import Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.operation import Element
from dpc.gpu.plan import LANES, Device, Routine
from dpc.gpu.seg_map import for_kept
from dpc.gpu.shape import SHARED_BYTES, largest, shared_bytes_per_element
from dpc.gpu.size import Size
from dpc.gpu.tiles import Tiles
from dpc.gpu.tiling import BLOCKS_PER_MULTIPROCESSOR, Cut, Schedule, Tiling
from dpc.gpu.updates import LOCK, Bins, native_atomics, needs_locks
from dpc.gpu.warp import Combiner, from_lane, warp_reduce
from dpc.lang.prims import Prim

_BIN_BYTES = 32 * 1024
_CACHE_SLOTS = 1024
_GLOBAL_LOCKS = 1 << 14
# A slot of shared memory is cleared and merged, which pays only if it gets a few elements.
_ELEMENTS_PER_SLOT = 4
# All blocks may end by updating one bin. Without native atomics they do so one after another.
_RIVALS_PER_MULTIPROCESSOR = 4
_NO_KEY = -1
_FIBONACCI = 0x9E37_79B9  # 2^32 over the golden ratio, which spreads keys of any stride.


class Histogram(Schedule):
    def __init__(self, tiling: Tiling, action: SegHist) -> None:
        super().__init__(tiling)
        self._bins = Size.of(action.bins, tiling.op.parameters)
        self._locked = needs_locks(action.monoid)
        is_native = native_atomics(action.monoid)
        self._blocks = BLOCKS_PER_MULTIPROCESSOR if is_native else _RIVALS_PER_MULTIPROCESSOR
        slot_bytes = sum(value.prim.size for value in action.values) + self._locked * LOCK.size
        room = SHARED_BYTES - tiling.shape.size * shared_bytes_per_element(tiling.op)
        # Whole words, since a byte is updated by a compare-and-swap of the word that it is in.
        self._slots = min(room, _BIN_BYTES) // slot_bytes // 4 * 4
        cached = max(4, largest(_CACHE_SLOTS, room // (slot_bytes + Prim.I64.size)))
        self.routines = [
            Routine(partial(_shared_kernel, tiling, action, self._slots)),
            Routine(partial(_cached_kernel, tiling, action, cached)),
        ]

    def launch(self, device: Device, cut: Cut) -> None:
        shared, cached = self.routines
        bins = self._bins(cut.args)
        locks = [device.zeros(LOCK, min(bins, _GLOBAL_LOCKS))] if self._locked else []
        worthwhile = self.tiling.total(cut.args) // (_ELEMENTS_PER_SLOT * max(1, bins))
        most = self._blocks * device.multiprocessors
        if 0 < bins <= self._slots and worthwhile:
            blocks, length = cut.runs(min(worthwhile, most))
            copies = largest(LANES, self._slots // bins, worthwhile // blocks)
            shared.launch(device, blocks, *cut.args, *locks, copies, length)
        else:
            blocks, length = cut.runs(most)
            cached.launch(device, blocks, *cut.args, *locks, length)


def _result_bins(tiles: Tiles, action: SegHist) -> Bins:
    k, monoid = tiles.k, action.monoid
    locks = k.memory_param("locks", LOCK, writable=True) if needs_locks(monoid) else None
    combiner = safe_combiner(k, tiles.operation, monoid)
    return Bins(k, combiner, native_atomics(monoid), tiles.operation.outputs, locks, _GLOBAL_LOCKS)


def _local_bins(tiles: Tiles, result: Bins, slots: int, used: Val) -> Bins:
    """They are ready after a barrier."""
    k, neutral = tiles.k, result.monoid.neutral
    memories = shared_tuples(k, "bins", neutral, slots)
    locks = result.locks and k.shared("locks", LOCK, slots)
    with k.count(tiles.thread, used, k.threads) as slot:
        k.store_all(memories, slot, neutral)
        if locks:
            k.store(locks, slot, 0)
    return replace(result, memories=memories, locks=locks, lock_count=slots)


def _for_stretches(
    tiles: Tiles, monoid: Combiner, prim: Prim, update: Callable[[Val, Values], None]
) -> None:
    """Walks the block's run, and updates once for each stretch of a thread's equal keys.

    The lanes that end with the same key as the last of them update it together.
    """
    k = tiles.k
    held, total = Cell(k.const(_NO_KEY, prim)), Cells(monoid.neutral)

    def take(element: Element) -> None:
        key = element.index.cast(prim)
        changes = key.differs(held.get())
        with k.when(changes & (held.get() >= 0)):
            update(held.get(), total.get())
        total.set(extend(monoid, total.get(), element.values, changes))
        held.set(key)

    for_kept(tiles, take)
    key, own = held.get(), total.get()
    leader = highest_lane(k, k.ballot(key >= 0) | 1)
    agrees = key.equals(*from_lane(k, [key], leader))
    together = warp_reduce(k, agrees.choose_all(own, monoid.neutral), monoid)
    with k.when((key >= 0) & (~agrees | k.locate(Coordinate.LANE).equals(leader))):
        update(key, agrees.choose_all(together, own))


def _cached_kernel(tiling: Tiling, action: SegHist, slots: int) -> Kernel:
    """A slot belongs for good to the key that claims it, so a claim passes nothing else on."""
    tiles = tiling.start_kernel("seg_hist")
    k, size = tiles.k, tiles.k.const(slots, Prim.I32)
    result = _result_bins(tiles, action)
    cache, owners = _local_bins(tiles, result, slots, size), k.shared("owners", Prim.I64, slots)
    with k.count(tiles.thread, size, k.threads) as slot:
        k.store(owners, slot, _NO_KEY)
    k.barrier()

    def update(key: Val, values: Values) -> None:
        slot = (key.cast(Prim.U32) * _FIBONACCI >> 33 - slots.bit_length()).cast(Prim.I32)
        owner = Cell(k.peek(owners, slot))
        with k.when(owner.get().equals(_NO_KEY)):
            k.compare_swap(owners, slot, _NO_KEY, key)
            owner.set(k.peek(owners, slot))
        with k.when(owner.get().equals(key)):
            cache.update(slot, values)
        with k.otherwise():
            result.update(key, values)

    _for_stretches(tiles, result.monoid, Prim.I64, update)
    k.barrier()
    with k.count(tiles.thread, size, k.threads) as slot:
        key = k.load(owners, slot)
        with k.when(key >= 0):
            result.update(key, k.load_all(cache.memories, slot))
    return k.finish()


def _shared_kernel(tiling: Tiling, action: SegHist, slots: int) -> Kernel:
    """The copies of a bin lie side by side, so that lanes with different copies share no bank."""
    tiles = tiling.start_kernel("seg_hist_shared")
    k, thread = tiles.k, tiles.thread
    result = _result_bins(tiles, action)
    monoid = result.monoid
    copies = k.scalar_param(Prim.I32)
    bins = tiles.operation.scalar(action.bins).cast(Prim.I32)
    local = _local_bins(tiles, result, slots, bins * copies)
    k.barrier()
    own = thread & (copies - 1)
    _for_stretches(tiles, monoid, Prim.I32, lambda key, xs: local.update(key * copies + own, xs))
    k.barrier()
    with k.count(thread, bins, k.threads) as bin:
        total = Cells(monoid.neutral)
        with k.count(0, copies) as copy:
            slot = bin * copies + ((copy + thread) & (copies - 1))
            total.set(monoid.combine(total.get(), k.load_all(local.memories, slot)))
        result.update(bin, total.get())
    return k.finish()
