"""Reductions, in an order that depends only on the sizes and the device, so that they repeat.

A bounded number of blocks each walk a run of tiles with a running total. The block in which a row
finishes writes its own part of the row's result. Each block leaves the total of the row that it
did not finish, and a second launch, of one block, puts those in front. Blocks of one launch never
read each other's results.
"""

from collections.abc import Callable
from functools import partial, reduce

from dpc.flatten.segmented import SegRed
from dpc.gpu.block import RunningTotal, Values, block_scan, safe_combiner, tile_scan
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Kernel, Memory
from dpc.gpu.operation import Operation
from dpc.gpu.plan import LANES, Device, Routine
from dpc.gpu.stage import Stage
from dpc.gpu.tiles import Tiles
from dpc.gpu.tiling import BLOCKS_PER_MULTIPROCESSOR, Cut, Schedule, Tiling
from dpc.gpu.warp import Combiner
from dpc.lang.prims import Prim


class Reduce(Schedule):
    def __init__(self, tiling: Tiling, action: SegRed) -> None:
        super().__init__(tiling)
        self._leftovers = leftover_prims(action)
        self._parameter_count = len(tiling.op.parameters)
        kernels = _reduce_kernel, _fix_up_kernel
        self.routines = [Routine(partial(kernel, tiling, action)) for kernel in kernels]

    def launch(self, device: Device, cut: Cut) -> None:
        main, second = self.routines
        blocks, length = cut.runs(BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors)
        leftovers = [device.allocate(prim, blocks) for prim in self._leftovers]
        main.launch(device, blocks, *cut.args, *leftovers, length)
        if blocks > 1:
            second.launch(device, 1, *cut.args[: self._parameter_count], *leftovers, blocks)


def leftover_prims(action: SegRed) -> list[Prim]:
    """A block leaves the number of its unfinished row, and its total in that row."""
    return [Prim.I64, *(value.prim for value in action.values)]


def leftover_params(k: Builder, action: SegRed, writable: bool) -> list[Memory]:
    return [k.memory_param("leftovers", prim, writable) for prim in leftover_prims(action)]


def _reduce_kernel(tiling: Tiling, action: SegRed) -> Kernel:
    tiles = tiling.start_kernel("seg_red")
    k = tiles.k
    leftovers = leftover_params(k, action, writable=True)
    monoid = safe_combiner(k, tiles.operation, action.monoid)
    row, total = (_reduce_rows if tiling.segmented else _reduce_all)(tiles, monoid)
    with k.when(tiles.thread.equals(0)):
        k.store_all(leftovers, k.locate(Coordinate.BLOCK), [row, *total])
    return k.finish()


def _reduce_rows(tiles: Tiles, monoid: Combiner) -> tuple[Val, Values]:
    k, operation = tiles.k, tiles.operation
    stage = Stage(tiles, [value.prim for value in monoid.neutral])
    running = RunningTotal(monoid)
    unfinished, reached = Cell(k.const(0)), Cell(k.const(0))
    with k.count(*tiles.run()) as number:
        tile = tiles.tile(number)
        items = tiles.evaluate(tile, monoid.neutral)
        stage.put(tile_scan(k, monoid, items.values, items.heads, running))
        with tiles.each_row(tile.first_row, tile.end_row) as row:
            start, stop = operation.row_start(row), operation.row_start(row + 1)
            result = (start < stop).choose_all(stage.pick(tile, stop), monoid.neutral)
            k.store_all(operation.outputs, row, result)
        unfinished.set(tile.end_row)
        reached.set(tile.stop)
    # Until the unfinished row has had an element, the running total is that of an earlier row.
    begun = operation.row_start(unfinished.get()) < reached.get()
    return unfinished.get(), begun.choose_all(running.total.get(), monoid.neutral)


def _reduce_all(tiles: Tiles, monoid: Combiner) -> tuple[Val, Values]:
    """The whole space is row 0, which finishes in the last block."""
    k = tiles.k
    running, own = RunningTotal(monoid), Cells(monoid.neutral)
    first, end = tiles.run()
    with k.count(first, end) as number:
        values = tiles.evaluate(tiles.tile(number), monoid.neutral).values
        if monoid.commutative:
            own.set(reduce(monoid.combine, values, own.get()))
        else:
            block_scan(k, monoid, reduce(monoid.combine, values), carry=running)
    if monoid.commutative:
        block_scan(k, monoid, own.get(), carry=running)
    finished = end.equals(tiles.count)
    with k.when(finished & tiles.thread.equals(0)):
        k.store_all(tiles.operation.outputs, 0, running.total.get())
    return finished.cast(Prim.I64), running.total.get()


def _fix_up_kernel(tiling: Tiling, action: SegRed) -> Kernel:
    k = Builder("seg_red_fix_up", tiling.shape.threads, LANES)
    fix_up(Operation(k, tiling.op), action)
    return k.finish()


def fix_up(
    operation: Operation, action: SegRed, wanted: Callable[[Val], Val] | None = None
) -> None:
    """The next parameters are the leftovers and their number. Rows not `wanted` are left alone."""
    k = operation.k
    rows, *totals = leftover_params(k, action, writable=False)
    last = k.scalar_param(Prim.I64) - 1
    monoid = safe_combiner(k, operation, action.monoid)
    running = RunningTotal(monoid)
    with k.count(0, last, k.threads) as first:
        block = (first + k.locate(Coordinate.THREAD, Prim.I64)).min(last)
        row = k.load(rows, block)
        head = row.differs(k.load(rows, (block - 1).max(0)))
        total = (block < last).choose_all(k.load_all(totals, block), monoid.neutral)
        _, scanned = tile_scan(k, monoid, [total], [head], running)
        finishes = row.differs(k.load(rows, (block + 1).min(last)))
        with k.when(finishes & wanted(row) if wanted else finishes):
            rest = k.load_all(operation.outputs, row)
            k.store_all(operation.outputs, row, monoid.combine(scanned, rest))
