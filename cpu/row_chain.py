"""A chain of operations over the same rows, which reads memory once where rows fit a tile.

One kernel takes the rows that lie wholly in its tile through all the operations, with the private
buffers on its stack. Each operation then has a kernel for what is left at the edges of the tiles.
That is next to nothing for short rows, and the usual schedule for giant ones.
"""

from collections.abc import Collection

from dpc.cpu.seg_red import leave
from dpc.cpu.sweeping import Sweeper
from dpc.cpu.tiles import block_number, start_kernel, tile
from dpc.flatten import segmented as seg
from dpc.gpu.block import Values
from dpc.gpu.builder import Builder, Cells
from dpc.gpu.kernel import Kernel
from dpc.gpu.operation import Operation
from dpc.gpu.scalar_code import Place, ScalarCode
from dpc.gpu.sweep import Stretch, Sweep
from dpc.lang.core import Var


def operations(k: Builder, chain: seg.RowChain) -> list[Operation]:
    """Declares the chain's parameters."""
    code = ScalarCode(k)
    code.declare(chain.parameters, chain.sizes)
    return [Operation(k, op, code) for op in chain.ops]


def _interior(first: Operation, whole: Stretch) -> Stretch:
    """The rows that both start and end in a tile."""
    began_before = first.row_start(whole.first_row) < whole.start
    row = began_before.choose(whole.first_row + 1, whole.first_row).min(whole.open_row)
    start, stop = (first.row_start(r).max(whole.start) for r in (row, whole.open_row))
    return Stretch(row, whole.open_row, whole.open_row, start, stop)


def _run(sweeper: Sweeper, operation: Operation) -> Values:
    """Gives a reduction's total in the open row."""
    action, stretch, zero = operation.op.action, sweeper.stretch, operation.k.const(0)
    if not operation.op.space.rows:
        rows = Stretch(zero, zero, zero + 1, stretch.first_row, stretch.open_row)
        Sweep(sweeper.team, operation, rows).map()
    elif isinstance(action, seg.SegRed):
        return sweeper.reduce(operation)
    else:
        sweeper.sweep(operation, lambda sweep: sweep.map())
    return ()


def interior_kernel(
    chain: seg.RowChain, lanes: int, size: int, streams: Collection[Var] = (), alone: bool = False
) -> Kernel:
    """If the tile is `alone`, all rows are in it."""
    team = start_kernel("RowChain", lanes)
    k, links = team.k, operations(team.k, chain)
    first, zero = links[0], k.const(0)
    stretch = Stretch(zero, first.row_count, first.row_count, zero, first.total)
    if not alone:
        stretch = _interior(first, tile(first, block_number(k), size))
    for op in chain.ops:
        by_position = [save.output for save in op.saves if op.space.rows]
        for output in (var for var in op.outputs if var in chain.private):
            base = stretch.start if output in by_position else stretch.first_row
            first.code.places[output] = Place(k.shared("private", output.prim, size), zero - base)
    sweeper = Sweeper(team, stretch, None if alone else size, streams)
    for operation in links:
        _run(sweeper, operation)
    return k.finish()


def edge_kernel(
    chain: seg.RowChain, link: int, lanes: int, size: int, streams: Collection[Var] = ()
) -> Kernel:
    """Sweeps the end of a row that began in an earlier tile, and the row that is left open."""
    team = start_kernel("RowChainEdges", lanes)
    k, links = team.k, operations(team.k, chain)
    first, operation, action = links[0], links[link], chain.ops[link].action
    whole = tile(first, block_number(k), size)
    inner = _interior(first, whole)
    left = Cells(operation.scalars(action.monoid.neutral) if isinstance(action, seg.SegRed) else [])
    open_end = (inner.stop < whole.stop).choose(whole.open_row + 1, whole.open_row)
    head = whole.first_row, inner.first_row, inner.first_row, whole.start, inner.start
    tail = whole.open_row, whole.open_row, open_end, inner.stop, whole.stop
    with k.count(0, k.const(2)) as side:
        piece = Stretch(*side.equals(0).choose_all(head, tail))
        left.set(_run(Sweeper(team, piece, None, streams), operation))
    if isinstance(action, seg.SegRed):
        leave(operation, action, whole, left.get())
    return k.finish()
