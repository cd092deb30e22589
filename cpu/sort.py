"""Sorts: a block merges the positions of each row that ends in its tile."""

from dpc.cpu.plan import Plan
from dpc.cpu.planning import routine, tiling_of
from dpc.cpu.sort_launches import SortPlan
from dpc.cpu.target import Target
from dpc.cpu.tiles import block_number, tile
from dpc.flatten import segmented as seg
from dpc.gpu.builder import Builder, Cell
from dpc.gpu.kernel import Kernel
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import ScalarCode
from dpc.gpu.sort_keys import ordered_bits
from dpc.lang.prims import Prim


def sort_plan(op: seg.Sort, target: Target) -> Plan:
    size = target.tile_bytes // 8
    return SortPlan(tiling_of(op, size), routine(_merge_kernel, op, size))


def _merge_kernel(op: seg.Sort, size: int) -> Kernel:
    k = Builder("Sort", 1, 1)
    code = ScalarCode(k)
    code.declare(op.parameters, [op.output])
    rows = Operation(k, seg.SegOp(op.space, (), (), (), None, op.span), code)
    orders, stretch = k.memory_param("orders", Prim.I64, True), tile(rows, block_number(k), size)
    with k.count(stretch.first_row, stretch.open_row) as row:
        start, stop = rows.row_start(row), rows.row_start(row + 1)
        with k.count(start, stop) as at:
            k.store(orders, at, at)
        width, side = Cell(k.const(1)), Cell(k.const(0))
        with k.repeat(lambda: width.get() < stop - start):
            with k.count(start, stop, width.get() * 2) as first:
                middle, end = (first + width.get()).min(stop), (first + width.get() * 2).min(stop)
                left, right = Cell(first), Cell(middle)
                with k.count(first, end) as at:
                    a, b = (
                        k.load(orders, side.get() + c.get().min(end - 1)) for c in (left, right)
                    )
                    x, y = (ordered_bits(code.load(op.keys, source)) for source in (a, b))
                    takes_left = (left.get() < middle) & (right.get().equals(end) | (x <= y))
                    k.store(orders, rows.total - side.get() + at, takes_left.choose(a, b))
                    left.set(left.get() + takes_left.cast(Prim.I64))
                    right.set(right.get() + (~takes_left).cast(Prim.I64))
            width.set(width.get() * 2)
            side.set(rows.total - side.get())
        with k.count(start, stop) as at:
            code.store([op.output], at, [code.load(op.values, k.load(orders, side.get() + at))])
    return k.finish()
