"""Sorts. A block takes the rows that end in its tile, and reports any that is too long for it.

Those are split, by all threads together, into buckets that the same kernel then takes as rows.
"""

from dpc.cpu import sort_split
from dpc.cpu.partition_runs import most_bins
from dpc.cpu.partition_steps import word_lanes
from dpc.cpu.plan import Plan
from dpc.cpu.planning import routine, tiling_of
from dpc.cpu.sort_in_cache import LEAF_VECTORS, Buffers, InCacheSort
from dpc.cpu.sort_launches import SortPlan, Splitting
from dpc.cpu.sort_words import word_prim
from dpc.cpu.target import Target
from dpc.cpu.tiles import block_number, start_kernel, tile
from dpc.flatten import segmented as seg
from dpc.gpu.builder import Cell, Cells, Val
from dpc.gpu.kernel import Kernel
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import ScalarCode
from dpc.lang.prims import Prim

_TILES_PER_SIDE = 3  # In bytes, for the longest row.
_TILES_IN_LONGEST_ROW = 4


def sort_plan(op: seg.Sort, target: Target) -> Plan:
    moved = list(dict.fromkeys([op.keys, op.values]))
    prims, lanes = [buffer.prim for buffer in moved], word_lanes(target)
    width = word_prim(op.keys.prim).size + sum(prim.size for prim in prims[1:])
    longest = max(2 * LEAF_VECTORS * lanes, _TILES_PER_SIDE * target.tile_bytes // width)
    size = longest // _TILES_IN_LONGEST_ROW
    most_bits = max(4, most_bins(prims, target).bit_length() - 1)
    splitting = Splitting(
        most_bits,
        routine(sort_split.survey_kernel, op.keys.prim, lanes),
        routine(sort_split.count_kernel, op.keys.prim, lanes),
        routine(sort_split.starts_kernel),
        routine(sort_split.place_kernel, prims, lanes, 1 << most_bits),
    )
    rows = routine(_rows_kernel, op, lanes, size, longest)
    places = tuple(map(op.parameters.index, moved))
    return SortPlan(tiling_of(op, size), longest, places, rows, splitting)


def _rows_kernel(op: seg.Sort, lanes: int, size: int, longest: int) -> Kernel:
    """`spans` has a span for each block: its one row if `listed`, or else it reports its first."""
    team = start_kernel("Sort", lanes)
    k, code = team.k, ScalarCode(team.k)
    code.declare(op.parameters, [op.output])
    listed, spans = k.scalar_param(Prim.BOOL), k.memory_param("spans", Prim.I64, True)
    space, own = Operation(k, seg.SegOp(op.space, (), (), (), None, op.span), code), block_number(k)

    def row_start(row: Val) -> Val:
        start = Cell(k.const(0))
        with k.when(listed):
            start.set(k.load(spans, row))
        with k.otherwise():
            start.set(space.row_start(row))
        return start.get()

    rows = Cells([own * 2, own * 2 + 1])
    with k.when(~listed):
        # Only the first row can be longer than the tile.
        stretch = tile(space, own, size)
        first, end = stretch.first_row, stretch.open_row
        start, stop = space.row_start(first), space.row_start((first + 1).min(end))
        k.store(spans, own * 2, start)
        k.store(spans, own * 2 + 1, stop)
        rows.set([first + (stop - start > longest).cast(Prim.I64), end])
    first, end = rows.get()
    buffers = Buffers(*map(space.buffer, (op.keys, op.values, op.output)))
    sort = InCacheSort(team, buffers, row_start(first), row_start(end), longest + size)
    with k.count(first, end) as row:
        sort.sort_row(row_start(row + 1))
    return k.finish()
