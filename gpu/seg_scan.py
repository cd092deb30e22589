"""Scans and filters, in a single pass: each block takes one tile, and looks back for its carry.

A filter scans the number of elements kept. It packs a tile's values in shared memory, so that
neighbouring threads write neighbouring elements.
"""

from functools import partial

from dpc.flatten.segmented import SegFilter, SegScan
from dpc.gpu.block import Head, Values, primitive, safe_combiner, shared_tuples, tile_scan
from dpc.gpu.kernel import Kernel
from dpc.gpu.lookback import LookBack, new_board
from dpc.gpu.plan import Device, Routine
from dpc.gpu.stage import Stage
from dpc.gpu.tiling import Cut, Schedule, Tiling
from dpc.lang.prims import Op, Prim


class SinglePass(Schedule):
    def __init__(self, tiling: Tiling, action: SegScan | SegFilter) -> None:
        super().__init__(tiling)
        if isinstance(action, SegScan):
            self._carried = [value.prim for value in action.values]
            self.routines = [Routine(partial(_scan_kernel, tiling, action))]
        else:
            self._carried = [Prim.I64]
            self.routines = [Routine(partial(_filter_kernel, tiling, action))]

    def launch(self, device: Device, cut: Cut) -> None:
        board = new_board(device, self._carried, cut.tiles)
        self.routines[0].launch(device, cut.tiles, *cut.args, board)


def _scan_kernel(tiling: Tiling, action: SegScan) -> Kernel:
    tiles = tiling.start_kernel("seg_scan")
    k, operation = tiles.k, tiles.operation
    monoid = safe_combiner(k, operation, action.monoid)
    look_back = LookBack(k, monoid)
    tile = tiles.tile(look_back.tile)
    items = tiles.evaluate(tile, monoid.neutral)
    scanned = tile_scan(k, monoid, items.values, items.heads, look_back)
    tile.store(operation.outputs, scanned[:-1] if action.exclusive else scanned[1:])
    if action.exclusive:
        with k.when(tiles.is_last(tile)):
            k.store_all(operation.outputs, operation.total, scanned[-1])
    return k.finish()


def _filter_kernel(tiling: Tiling, action: SegFilter) -> Kernel:
    tiles = tiling.start_kernel("seg_filter")
    k, operation = tiles.k, tiles.operation
    look_back = LookBack(k, primitive(k, Op.ADD, Prim.I64))
    tile = tiles.tile(look_back.tile)
    elements = tiles.evaluate(tile).elements

    # Ranks within the tile are 32 bits wide. Only the place of the whole tile needs 64.
    counting = primitive(k, Op.ADD, Prim.I32)
    place = k.shared("place", Prim.I64, 2)

    def find_place(total: Values, _: Head) -> Values:
        kept = total[0].cast(Prim.I64)
        (before,) = look_back([kept], None)
        with k.when(tiles.thread.equals(0)):
            k.store_block(place, k.const(0), [before, kept])
        return counting.neutral

    counts = [[element.keep.cast(Prim.I32)] for element in elements]
    ranks = tile_scan(k, counting, counts, None, find_place)
    before, kept = k.load_block(place, k.const(0), 2)
    packed = shared_tuples(k, "packed", elements[0].values, tiles.shape.size)
    for element, (rank,) in zip(elements, ranks, strict=False):
        with k.when(element.keep):
            k.store_all(packed, rank, element.values)
    k.barrier()
    with k.count(tiles.thread, kept.cast(Prim.I32), k.threads) as rank:
        k.store_all(operation.outputs, before + rank.cast(Prim.I64), k.load_all(packed, rank))

    offsets = operation.buffer(action.offsets)
    with k.when(tiles.is_last(tile)):
        k.store(offsets, 0, 0)
        if not tiling.segmented:
            k.store(offsets, 1, before + kept)
    if tiling.segmented:
        stage = Stage(tiles, [Prim.U16])
        stage.put([[rank.cast(Prim.U16)] for (rank,) in ranks])
        with tiles.each_row(tile.first_row, tile.end_row) as row:
            (rank,) = stage.pick(tile, operation.row_start(row + 1))
            k.store(offsets, row + 1, before + rank.cast(Prim.I64))
    return k.finish()
