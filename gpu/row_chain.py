"""A chain of operations over the same rows, which reads memory once where rows fit a tile.

The block in whose tile such a row finishes takes it through the whole chain, in a chunk. A *long*
row goes through the operations a launch at a time, as in `seg_red.py`, and the first of these
launches is also the one that does the chunks. A tile has at most two *pieces* of long rows: the end
of one, and a part of the row that it leaves open. Blocks of one launch never read each other's
results.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import takewhile

from dpc.flatten.segmented import Ragged, Regular, RowChain, SegOp, SegRed
from dpc.gpu import merge_path
from dpc.gpu.block import Attempts, RunningTotal, Values, block_scan, safe_combiner
from dpc.gpu.builder import Builder, Cell, Val
from dpc.gpu.chunk import Chunk, may_fail, most_rows, unaligned_tile
from dpc.gpu.kernel import Coordinate, Kernel
from dpc.gpu.operation import Element, Operation
from dpc.gpu.plan import LANES, Argument, Device, Routine
from dpc.gpu.scalar_code import ScalarCode
from dpc.gpu.seg_red import fix_up, leftover_params, leftover_prims
from dpc.gpu.shape import Shape
from dpc.gpu.size import Size, ceiling
from dpc.gpu.tiles import Slot, Tile, run_of_tiles
from dpc.gpu.tiling import BLOCKS_PER_MULTIPROCESSOR, Cut
from dpc.lang.prims import Prim


class RegularChain:
    """All rows fit a tile or none does, so a block has one chunk."""

    def __init__(self, chain: RowChain, rows: Regular, shape: Shape) -> None:
        self._shape, self._most_rows = shape, most_rows(chain, shape)
        self._count, self._width = (Size.of(x, chain.parameters) for x in (rows.count, rows.width))
        self.routines = [Routine(partial(_regular_kernel, chain, shape))]

    def launch(self, device: Device, args: Sequence[Argument]) -> bool:
        """Whether the rows fit."""
        width, shape = self._width(args), self._shape
        room = shape.size - (shape.items - 1 if width % shape.items else 0)
        if rows := min(self._most_rows, room // max(1, width)):
            self.routines[0].launch(device, max(1, ceiling(self._count(args), rows)), *args, rows)
        return rows > 0


class RaggedChain:
    def __init__(self, chain: RowChain, rows: Ragged, shape: Shape) -> None:
        self._shape = shape
        self._offsets = chain.parameters.index(rows.offsets)
        self._count = Size.of(rows.count, chain.parameters)
        self._total = Size.of(chain.space.total, chain.parameters)
        self._passes = [_Pass(chain, shape, op) for op in chain.ops if op.space.rows]
        self.routines = [merge_path.search(shape), *(r for p in self._passes for r in p.routines)]

    def launch(self, device: Device, args: Sequence[Argument]) -> bool:
        rows = args[self._offsets], self._count(args), self._total(args)
        tiles, boundaries = merge_path.find_boundaries(device, self._shape, *rows)
        cut = Cut(tiles, (*args, tiles, boundaries))
        if self._total(args) <= self._shape.size:
            self._passes[0].launch(device, cut, args, has_long_rows=False)
        else:
            for each in self._passes:
                each.launch(device, cut, args)
        return True


class _Pass:
    """The launches of one operation over the elements."""

    def __init__(self, chain: RowChain, shape: Shape, op: SegOp) -> None:
        self.routines = [Routine(partial(_ragged_kernel, chain, shape, op))]
        self._leftovers = []
        if isinstance(op.action, SegRed):
            self._leftovers = leftover_prims(op.action)
            self.routines.append(Routine(partial(_fix_up_kernel, chain, shape, op, op.action)))

    def launch(
        self, device: Device, cut: Cut, args: Sequence[Argument], has_long_rows: bool = True
    ) -> None:
        blocks, length = cut.runs(BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors)
        leftovers = [device.allocate(prim, blocks) for prim in self._leftovers]
        self.routines[0].launch(device, blocks, *cut.args, *leftovers, length)
        if leftovers and has_long_rows:
            self.routines[1].launch(device, 1, *args, *leftovers, blocks)


def _row_maps_before(chain: RowChain, op: SegOp) -> list[SegOp]:
    """Those since the last pass. They have no launch: each thread of a piece runs them itself."""
    maps: list[SegOp] = []
    for link in takewhile(lambda link: link is not op, chain.ops):
        maps = [] if link.space.rows else [*maps, link]
    return maps


def _start_kernel(name: str, chain: RowChain, shape: Shape, op: SegOp) -> Operation:
    """What earlier launches made is read-only, so that it can be loaded in blocks."""
    code = ScalarCode(k := Builder(name, shape.threads, LANES))
    written = [var for link in (*_row_maps_before(chain, op), op) for var in link.outputs]
    code.declare(chain.parameters, chain.sizes if op is chain.ops[0] else written)
    return Operation(k, op, code)


def _regular_kernel(chain: RowChain, shape: Shape) -> Kernel:
    operation = _start_kernel("row_chain", chain, shape, chain.ops[0])
    k = operation.k
    rows = k.scalar_param(Prim.I64)
    first = k.locate(Coordinate.BLOCK, Prim.I64) * rows
    end = (first + rows).min(operation.row_count)
    tile = unaligned_tile(shape, first, end, *map(operation.row_start, (first, end)))
    Chunk(chain, operation.code, shape, tile, Attempts(k, may_fail(chain))).run()
    return k.finish()


def _fit(operation: Operation, shape: Shape, first: Val, end: Val) -> Val:
    return operation.row_start(end) - (operation.row_start(first) & -shape.items) <= shape.size


def _is_long(operation: Operation, shape: Shape, row: Val) -> Val:
    """False of the row after the last."""
    return ~_fit(operation, shape, row, (row + 1).min(operation.row_count))


def _ragged_kernel(chain: RowChain, shape: Shape, op: SegOp) -> Kernel:
    is_first = op is chain.ops[0]
    operation = _start_kernel("row_chain" if is_first else "long_rows", chain, shape, op)
    k = operation.k
    count = k.scalar_param(Prim.I64)
    boundaries = merge_path.Boundaries(operation, count)
    long_rows = _LongRows(chain, shape, operation)
    attempt = Attempts(k, is_first and may_fail(chain))
    first, end = run_of_tiles(count)
    with k.count(first, end) as number:
        (first_row, start), (end_row, stop) = boundaries.at(number), boundaries.at(number + 1)
        if is_first:
            with _each_chunk(chain, shape, operation, first_row, end_row) as tile:
                Chunk(chain, operation.code, shape, tile, attempt).run()
        with k.count(0, (first_row < end_row).cast(Prim.I32) + 1) as side:
            row = side.equals(0).choose(first_row, end_row)
            with k.when(_is_long(operation, shape, row)):
                ends = operation.row_start(row).max(start), operation.row_start(row + 1).min(stop)
                long_rows.run(unaligned_tile(shape, row, (row + 1).min(end_row), *ends))
    long_rows.leave(boundaries.at(end)[0])
    return k.finish()


@contextmanager
def _each_chunk(
    chain: RowChain, shape: Shape, operation: Operation, first_row: Val, end_row: Val
) -> Iterator[Tile]:
    """Only the first row may have begun before the tile, so all the others fit together."""
    k = operation.k
    row = Cell(first_row + _is_long(operation, shape, first_row).cast(Prim.I64))
    with k.repeat(lambda: row.get() < end_row):
        first = row.get()
        end = (first + most_rows(chain, shape)).min(end_row)
        end = _fit(operation, shape, first, end).choose(end, first + 1)
        yield unaligned_tile(shape, first, end, *map(operation.row_start, (first, end)))
        row.set(end)


class _LongRows:
    """One operation over pieces. That of a reduction declares the leftovers as parameters."""

    def __init__(self, chain: RowChain, shape: Shape, operation: Operation) -> None:
        self._k, self._shape, self._operation = operation.k, shape, operation
        k, action = operation.k, operation.op.action
        self._row_maps = _row_maps_before(chain, operation.op)
        self._monoid = None
        if isinstance(action, SegRed):
            self._leftovers = leftover_params(k, action, writable=True)
            self._monoid = safe_combiner(k, operation, action.monoid)
            self._running = RunningTotal(self._monoid)
        self._leads = k.locate(Coordinate.THREAD).equals(0)

    def run(self, piece: Tile) -> None:
        k, operation, monoid = self._k, self._operation, self._monoid
        finishes = piece.first_row < piece.end_row
        elements = self._evaluate(piece, finishes, monoid.neutral if monoid else [])
        piece.store(operation.saves, [element.saved for element in elements])
        if monoid:
            own = reduce(monoid.combine, (element.values for element in elements))
            block_scan(k, monoid, own, carry=self._running)
            with k.when(finishes):
                with k.when(self._leads):
                    k.store_all(operation.outputs, piece.first_row, self._running.total.get())
                self._running.total.set(monoid.neutral)

    def leave(self, open_row: Val) -> None:
        k = self._k
        if self._monoid:
            with k.when(self._leads):
                left = [open_row, *self._running.total.get()]
                k.store_all(self._leftovers, k.locate(Coordinate.BLOCK), left)

    def _evaluate(self, piece: Tile, finishes: Val, padding: Values) -> list[Element]:
        k, row, code = self._k, piece.first_row, self._operation.code.fork()
        operation = Operation(k, self._operation.op, code)
        slots = [Slot(k, operation.op, padding) for _ in range(self._shape.items)]
        with k.attempt():
            for op in self._row_maps:
                (row_map := Operation(k, op, code)).enter_row(k.const(0))
                saved = row_map.element(row).saved
                with k.when(finishes & self._leads):
                    k.store_all(row_map.saves, row, saved)
                code.cells.update(zip(op.outputs, map(Cell, saved), strict=True))
            operation.enter_row(row)
            for item, slot in enumerate(slots):
                with k.when(piece.count > item):
                    slot.set(operation.element(piece.position + item))
        return [slot.get() for slot in slots]


def _fix_up_kernel(chain: RowChain, shape: Shape, op: SegOp, action: SegRed) -> Kernel:
    operation = _start_kernel("long_rows_fix_up", chain, shape, op)
    fix_up(operation, action, partial(_is_long, operation, shape))
    return operation.k.finish()
