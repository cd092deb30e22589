"""Stable partitions, by one of two versions that the number of bins decides between.

With a thread of a block for each bin, a partition is one pass by digit (`digit_pass.py`), after a
launch that counts the bins. Both run the scalar code, so nothing is stored in between. With more
bins, the elements are stored and sorted by bin, and each bin then searches for its offset.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from dpc.flatten.segmented import SegOp, SegPartition
from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.digit_counts import SharedCounts, counting_blocks
from dpc.gpu.digit_pass import Board, OrderedTile, digit_starts, fitted
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.lookback import draw_tile
from dpc.gpu.merge_path import last_where
from dpc.gpu.operation import Element
from dpc.gpu.plan import LANES, Argument, Device, Routine
from dpc.gpu.rank import Ranking, rank, striped
from dpc.gpu.shape import Shape, shared_bytes_per_element, too_wide, widest_shape
from dpc.gpu.size import Size, ceiling
from dpc.gpu.sort_radix import radix_sort
from dpc.gpu.sort_rows import Rows
from dpc.gpu.tiles import Tiles
from dpc.gpu.tiling import Tiling
from dpc.lang.prims import Prim

_DIGIT_BYTES = 5  # Of shared memory: a digit and a rank in transit, and the digit in its place.
_SEARCH_THREADS = 256


class PartitionPlan:
    """As in `schedule.Plan`, a small space runs a narrow version, with one element a thread."""

    def __init__(self, op: SegOp, action: SegPartition) -> None:
        self._bins = Size.of(action.bins, op.parameters)
        value_bytes = sum(value.prim.size for value in action.values)
        shape = fitted(widest_shape(op), shared_bytes_per_element(op) + value_bytes + _DIGIT_BYTES)
        if shape.threads < LANES or value_bytes > 1024:
            raise too_wide(op)
        self._tiling = Tiling(op, shape)
        self._wide = _FewBins(self._tiling, action)
        self._narrow = self._wide
        if shape.items > 1:
            self._narrow = _FewBins(Tiling(op, Shape(shape.threads, 1)), action)
        self._many, self._vast = (_ManyBins(self._tiling, action, p) for p in (Prim.U32, Prim.U64))
        versions = self._wide, self._narrow, self._many, self._vast
        self.routines = list(dict.fromkeys(r for version in versions for r in version.routines))

    def launch(self, device: Device, *args: Argument) -> None:
        """Takes the values of `op.parameters`."""
        tiling, threads = self._tiling, self._tiling.shape.threads
        bins = self._bins(args)
        if bins > threads:
            (self._many if bins < 2**32 else self._vast).launch(device, args, bins)
        elif tiling.total(args) > threads * device.multiprocessors:
            self._wide.launch(device, args, bins)
        else:
            self._narrow.launch(device, args, bins)


class _FewBins:
    def __init__(self, tiling: Tiling, action: SegPartition) -> None:
        self._tiling = tiling
        self._counting = Tiling(replace(tiling.op, saves=()), tiling.shape)
        self._counted = [*map(tiling.op.parameters.index, self._counting.op.parameters)]
        self._count = Routine(partial(_count_kernel, self._counting))
        self._move = Routine(partial(_move_kernel, tiling, action))
        self.routines = [*tiling.routines, self._count, self._move]

    def launch(self, device: Device, args: Sequence[Argument], bins: int) -> None:
        tiling = self._tiling
        counted = cut = tiling.cut(device, args)
        # A counter of tiles follows the words of the board. A single tile counts for itself.
        board = device.zeros(Prim.I64, cut.tiles * bins + 1)
        totals = device.zeros(Prim.I64, bins)
        if cut.tiles > 1:
            if tiling.op.saves:
                counted = self._counting.cut(device, [args[at] for at in self._counted])
            blocks, run = counted.runs(counting_blocks(device, counted.tiles))
            self._count.launch(device, blocks, *counted.args, totals, run)
        self._move.launch(device, cut.tiles, *cut.args, totals, board, (bins - 1).bit_length())


def _count_kernel(tiling: Tiling) -> Kernel:
    tiles = tiling.start_kernel("partition_count")
    k = tiles.k
    totals, counts = k.memory_param("totals", Prim.I64, writable=True), SharedCounts(k, 1)
    with k.count(*tiles.run()) as number:
        for element in tiles.evaluate(tiles.tile(number)).elements:
            with k.when(element.keep):
                counts.add(element.index.cast(Prim.I32))
    counts.hand_in(totals, k.const(0))
    return k.finish()


def _move_kernel(tiling: Tiling, action: SegPartition) -> Kernel:
    tiles = tiling.start_kernel("partition")
    k, operation = tiles.k, tiles.operation
    totals = k.memory_param("totals", Prim.I64, writable=False)
    words, bits = k.memory_param("board", Prim.I64, writable=True), k.scalar_param(Prim.I32)
    bins, bin = operation.scalar(action.bins), tiles.thread.cast(Prim.I64)
    number = draw_tile(k, words, tiles.count * bins)
    elements = tiles.evaluate(tiles.tile(number)).elements
    ranking = _rank_items(tiles, elements, bits)
    ordered = OrderedTile(k, ranking, [[e.index.cast(Prim.U8), *e.values] for e in elements])

    def write_offsets() -> Val:
        offsets, total = operation.buffer(action.offsets), Cell(ranking.count.cast(Prim.I64))
        with k.when((tiles.count > 1) & (bin < bins)):
            total.set(k.load(totals, bin))
        start = digit_starts(k, total.get())
        with k.when(bin.equals(0)):
            k.store(offsets, 0, 0)
        with k.when(bin < bins):
            k.store(offsets, bin + 1, start + total.get())
        return start

    board = Board(k, words, bins, k.const(0))
    place = board.place(number, ranking.count, number.equals(0), write_offsets)
    with ordered.each_element(place, lambda digit: digit.cast(Prim.I32)) as (position, values):
        k.store_all(operation.outputs, position, values[1:])
    return k.finish()


def _rank_items(tiles: Tiles, elements: Sequence[Element], bits: Val) -> Ranking:
    """A thread's items are neighbours, so they are dealt out to be ranked, and collected again."""
    k, items = tiles.k, tiles.shape.items
    digits = [element.keep.choose(element.index.cast(Prim.I32), -1) for element in elements]
    if items == 1:
        return rank(k, digits, bits)
    transit, places = k.shared("transit", Prim.I16, tiles.shape.size), striped(k, items)
    k.store_block(transit, tiles.first_item, [digit.cast(Prim.I16) for digit in digits])
    k.barrier()
    ranking = rank(k, [k.load(transit, place).cast(Prim.I32) for place in places], bits)
    for place, found in zip(places, ranking.ranks, strict=True):
        k.store(transit, place, found.cast(Prim.I16))
    k.barrier()
    ranks = [found.cast(Prim.I32) for found in k.load_block(transit, tiles.first_item, items)]
    return replace(ranking, ranks=ranks)


class _ManyBins:
    """An element that is not kept gets the bin after the last, and so ends up behind the rest."""

    def __init__(self, tiling: Tiling, action: SegPartition, key: Prim) -> None:
        self._tiling, self._action = tiling, action
        self._prims = key, *(value.prim for value in action.values)
        self._store = Routine(partial(_store_kernel, tiling, action, self._prims))
        self._sort, self._search = radix_sort(self._prims, False), _offset_search(key)
        self.routines = [*tiling.routines, self._store, *self._sort.routines, self._search]

    def launch(self, device: Device, args: Sequence[Argument], bins: int) -> None:
        given = dict(zip(self._tiling.op.parameters, args, strict=True))
        total, cut = self._tiling.total(args), self._tiling.cut(device, args)
        columns = [device.allocate(prim, total) for prim in self._prims]
        self._store.launch(device, cut.tiles, *cut.args, *columns)
        keys = device.allocate(self._prims[0], total)
        if total:
            outputs = [keys, *(given[output] for output in self._action.outputs)]
            rows = Rows(total, 1, total)
            self._sort.launch(device, rows, total, bins.bit_length(), columns, outputs)
        blocks = ceiling(bins + 1, _SEARCH_THREADS)
        self._search.launch(device, blocks, keys, total, bins, given[self._action.offsets])


def _store_kernel(tiling: Tiling, action: SegPartition, prims: Sequence[Prim]) -> Kernel:
    tiles = tiling.start_kernel("partition_store")
    k, bins = tiles.k, tiles.operation.scalar(action.bins)
    columns = [k.memory_param("column", prim, writable=True) for prim in prims]
    tile = tiles.tile(k.locate(Coordinate.BLOCK, Prim.I64))
    elements = tiles.evaluate(tile).elements
    items = [[e.keep.choose(e.index, bins).cast(prims[0]), *e.values] for e in elements]
    tile.store(columns, items)
    return k.finish()


@cache
def _offset_search(key: Prim) -> Routine:
    return Routine(partial(_offsets_kernel, key))


def _offsets_kernel(key: Prim) -> Kernel:
    k = Builder("partition_offsets", _SEARCH_THREADS, LANES)
    keys = k.memory_param("keys", key, writable=False)
    total, bins = k.scalar_param(Prim.I64), k.scalar_param(Prim.I64)
    offsets = k.memory_param("offsets", Prim.I64, writable=True)
    bin = k.locate(Coordinate.BLOCK, Prim.I64) * k.threads + k.locate(Coordinate.THREAD, Prim.I64)
    with k.when(bin <= bins):
        lower = last_where(k, k.const(0), total, lambda n: k.load(keys, n - 1) < bin.cast(key))
        k.store(offsets, bin, lower)
    return k.finish()
