"""Reductions whose rows may cross tiles.

The tile in which a row ends stores its own part of the result. Each tile leaves its part of the row
that is still open, and one block then puts those in front, in order.
"""

from dpc.cpu.tiles import block_number
from dpc.flatten import segmented as seg
from dpc.gpu.block import Values
from dpc.gpu.builder import Builder, Cells, Val
from dpc.gpu.kernel import Kernel, Memory
from dpc.gpu.operation import Operation
from dpc.gpu.sweep import Stretch
from dpc.gpu.warp import combiner
from dpc.lang.prims import Prim

_NO_ROW = -1


def partial_prims(action: seg.SegRed) -> tuple[Prim, ...]:
    """A tile leaves the number of its open row, and its total in that row."""
    return Prim.I64, *(value.prim for value in action.values)


def _partials(k: Builder, action: seg.SegRed) -> list[Memory]:
    return [k.memory_param("partial", prim, True) for prim in partial_prims(action)]


def leave(operation: Operation, action: seg.SegRed, stretch: Stretch, total: Values) -> None:
    """Declares the partials as the next parameters. If not segmented, all rows count as row 0."""
    k, row = operation.k, stretch.open_row
    is_open: Val = row < operation.row_count
    if action.segmented:
        is_open = operation.row_start(row) < stretch.stop
    else:
        row = k.const(0)
        with k.when(~is_open):
            k.store_all(operation.outputs, 0, total)
    k.store_all(_partials(k, action), block_number(k), [is_open.choose(row, _NO_ROW), *total])


def finish_kernel(k: Builder, operation: Operation, action: seg.SegRed) -> Kernel:
    tiles = k.scalar_param(Prim.I64)
    rows, *totals = _partials(k, action)
    monoid = combiner(operation, action.monoid)
    carried = Cells(k.load_all(totals, 0))
    with k.count(1, tiles) as tile:
        row, own = k.load(rows, tile - 1), k.load_all(totals, tile)
        with k.when(row.equals(k.load(rows, tile))):
            carried.set(monoid.combine(carried.get(), own))
        with k.otherwise():
            with k.when(row.differs(_NO_ROW)):
                whole = monoid.combine(carried.get(), k.load_all(operation.outputs, row))
                k.store_all(operation.outputs, row, whole)
            carried.set(own)
    return k.finish()
