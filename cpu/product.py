"""A reduction whose rows share their loads, in the manner of a fast matrix product.

The lanes are neighbouring j, and each walks along k by itself, so no lanes are ever combined and
the operator need not commute. What depends on j and k but not on i is packed into a *panel* on
the stack, a block of k at a time. A *register tile* of several i then shares each load from it.
"""

from collections.abc import Sequence

from dpc.cpu.target import Target
from dpc.cpu.tiles import block_number, start_kernel
from dpc.flatten import segmented as seg
from dpc.gpu.builder import Cells, Val
from dpc.gpu.kernel import Kernel
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import ScalarCode
from dpc.gpu.warp import combiner
from dpc.lang.prims import Prim, i64

_PANEL_BYTES = 1 << 14  # Half of a small L1 cache.
_SPARE_REGISTERS = 4  # For the panel's values and the work on them.


def register_tile(product: seg.Product, target: Target) -> tuple[int, int]:
    """The lanes, which are two registers' worth, and the number of i that are summed together."""
    sizes = [max(4, value.prim.size) for value in product.values]
    lanes = min(16, 2 * target.vector_bytes // max(sizes))
    for_each_i = max(1, lanes * sum(sizes) // target.vector_bytes)
    height = min(8, (target.registers - _SPARE_REGISTERS) // for_each_i)
    return lanes, 1 if product.counts[1] == i64(1) else max(1, height)


def product_kernel(op: seg.SegOp, lanes: int, height: int) -> Kernel:
    """After the operation's parameters, it takes the number of i in a block's band."""
    action, product = op.action, op.product
    assert product and isinstance(action, seg.SegRed)
    team, from_column = start_kernel("Product", lanes), product.taken_from(product.by_jk)
    k, (batch_var, i_var, j_var, k_var) = team.k, product.indices
    operation, band = Operation(k, op), k.scalar_param(Prim.I64)
    code, monoid = operation.code, combiner(operation, action.monoid)
    _, rows, columns, steps = code.scalars(product.counts)
    panels, bands = (columns + (lanes - 1)) // lanes, (rows + band - 1) // band
    first_column = block_number(k) % panels * lanes
    first_row, batch = block_number(k) // panels % bands * band, block_number(k) // panels // bands
    # Beyond an edge, the last row or column is computed again.
    code.bind([batch_var, j_var], [batch, (first_column + team.rank).min(columns - 1)])
    code.run(product.by_j)
    depth = max(1, _PANEL_BYTES // lanes // max(1, sum(var.prim.size for var in from_column)))
    panel = [k.shared("panel", var.prim, depth * lanes) for var in from_column]

    def sum_tile(own: Sequence[ScalarCode], first: Val, stop: Val) -> list[Cells]:
        totals = [Cells(monoid.neutral) for _ in own]
        with k.count(first, stop) as step:
            packed = k.load_all(panel, (step - first) * lanes + team.rank)
            for row, total in zip(own, totals, strict=True):
                row.bind([k_var, *from_column], [step, *packed])
                row.run(product.by_k + product.by_ik + product.by_ijk)
                total.set(monoid.combine(total.get(), row.scalars(product.values)))
        return totals

    def add_to_outputs(i: Val, total: Cells, is_first: Val) -> None:
        index = (batch * rows + i) * columns + first_column + team.rank
        with k.when(i < rows), k.when(first_column + team.rank < columns):
            with k.when(~is_first):
                total.set(monoid.combine(k.load_all(operation.outputs, index), total.get()))
            k.store_all(operation.outputs, index, total.get())

    with k.count(0, steps, depth) as first:
        stop = (first + depth).min(steps)
        with k.count(first, stop) as step:
            code.bind([k_var], [step])
            code.run(product.by_k + product.by_jk)
            k.store_all(panel, (step - first) * lanes + team.rank, code.scalars(from_column))
        with k.count(first_row, (first_row + band).min(rows), height) as i:
            k.poll()
            own = [code.fork() for _ in range(height)]
            for below, row in enumerate(own):
                row.bind([i_var], [(i + below).min(rows - 1)])
                row.run(product.by_ij)
            for below, total in enumerate(sum_tile(own, first, stop)):
                add_to_outputs(i + below, total, first.equals(0))
    return k.finish()
