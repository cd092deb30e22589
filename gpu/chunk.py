"""Takes a *chunk*, which is some whole rows that fit a tile, through all operations of a chain.

What an operation makes for each position stays in the registers of the position's thread, and what
it makes for each row stays in shared memory. Only outputs that are not private are written too.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from dpc.flatten.segmented import RowChain, SegOp, SegRed, has_checks
from dpc.gpu.block import Attempts, Values, primitive, safe_combiner, tile_scan
from dpc.gpu.builder import Cell, Val
from dpc.gpu.kernel import Coordinate
from dpc.gpu.operation import Element, Operation
from dpc.gpu.row_use import row_variables
from dpc.gpu.scalar_code import Place, ScalarCode
from dpc.gpu.shape import Shape, operator_code
from dpc.gpu.tiles import Slot, Tile, share_rows
from dpc.lang.core import Var
from dpc.lang.prims import Op, Prim

_ROW_BYTES = 24 * 1024  # Of shared memory, for all the rows of a chunk.


def most_rows(chain: RowChain, shape: Shape) -> int:
    kept = [var for op in chain.ops for var in (*_row_outputs(op), *_staged(op))]
    return max(1, min(shape.size, _ROW_BYTES // max(1, sum(var.prim.size for var in kept))))


def _row_outputs(op: SegOp) -> Sequence[Var]:
    if not op.space.rows:
        return op.outputs
    return op.action.outputs if op.action else ()


def _staged(op: SegOp) -> list[Var]:
    return [var for var in row_variables(op) if op.space.rows and var is not op.space.row]


def unaligned_tile(shape: Shape, first_row: Val, end_row: Val, start: Val, stop: Val) -> Tile:
    """The first thread takes the elements up to an aligned position, so the rest move blocks."""
    k = start.builder
    own = (start & -shape.items) + k.locate(Coordinate.THREAD, Prim.I64) * shape.items
    position = own.max(start)
    count = ((own + shape.items).min(stop) - position).cast(Prim.I32)
    return Tile(k.const(0), first_row, end_row, start, stop, position, count)


class Chunk:
    """Its rows are numbered from 1. So 0 is no row, and may be written to for nothing."""

    def __init__(
        self, chain: RowChain, code: ScalarCode, shape: Shape, tile: Tile, attempt: Attempts
    ) -> None:
        self._k = k = tile.start.builder
        self._private = chain.private
        self._shape, self._tile, self._attempt = shape, tile, attempt
        self._room = most_rows(chain, shape) + 1
        self._outside, self._code = code.places, code.fork()
        self._code.places = dict(code.places)
        self._operations = [Operation(k, op, self._code) for op in chain.ops]
        self._thread = k.locate(Coordinate.THREAD)
        self._held: list[dict[Var, Val]] = [{} for _ in range(shape.items)]
        self._heads, self._numbers = self._find_rows()

    def run(self) -> None:
        """All threads must take part. Each operation ends with a barrier."""
        for operation in self._operations:
            for var in _row_outputs(operation.op):
                self._code.places[var] = self._row_array(var)
            if operation.op.space.rows:
                self._pass_over_elements(operation)
            else:
                self._map_rows(operation)
            self._k.barrier()
            if public := [var for var in _row_outputs(operation.op) if var not in self._private]:
                with self._attempt(), self._each_row() as row:
                    for var in public:
                        self._outside[var].store(row, self._code.load(var, row))

    def _row_array(self, var: Var) -> Place:
        k = self._k
        return Place(k.shared(var.name, var.prim, self._room), k.const(1) - self._tile.first_row)

    def _each_row(self) -> AbstractContextManager[Val]:
        return share_rows(self._thread, self._tile.first_row, self._tile.end_row)

    def _find_rows(self) -> tuple[list[Val], list[Val]]:
        """Gives the heads, and the number of the row before this thread's items and at each."""
        k, tile, items = self._k, self._tile, self._shape.items
        marks, first_item = k.shared("heads", Prim.U16, self._shape.size), self._thread * items
        k.store_block(marks, first_item, [k.const(0, Prim.U16)] * items)
        k.barrier()
        with self._each_row() as row:
            start, stop = (self._operations[0].row_start(r) for r in (row, row + 1))
            with k.when(start < stop):
                aligned = (start - (tile.start & -items)).cast(Prim.I32)
                slot = (aligned < items).choose((start - tile.start).cast(Prim.I32), aligned)
                k.store(marks, slot, (row - tile.first_row + 1).cast(Prim.U16))
        k.barrier()
        found = [[mark.cast(Prim.I32)] for mark in k.load_block(marks, first_item, items)]
        latest = tile_scan(k, primitive(k, Op.MAX, Prim.I32), found, None)
        return [mark.differs(0) for (mark,) in found], [number for (number,) in latest]

    def _map_rows(self, operation: Operation) -> None:
        with self._attempt():
            operation.enter_row(self._k.const(0))
            with self._each_row() as row:
                self._code.store(operation.op.outputs, row, operation.element(row).saved)

    def _pass_over_elements(self, operation: Operation) -> None:
        k, op, action = self._k, operation.op, operation.op.action
        staged = {var: self._row_array(var) for var in _staged(op)}
        neutral = operation.scalars(action.monoid.neutral) if isinstance(action, SegRed) else []
        if op.per_row or action:
            with self._attempt(), self._each_row() as row:
                operation.enter_row(row)
                for var, place in staged.items():
                    place.store(row, operation.scalar(var))
                self._code.store(_row_outputs(op), row, neutral)
            k.barrier()
        elements = self._evaluate(operation, staged, neutral)
        for held, element in zip(self._held, elements, strict=True):
            held.update(zip((save.output for save in op.saves), element.saved, strict=True))
        public = [save.output for save in op.saves if save.output not in self._private]
        memories = [self._outside[var].memory for var in public]
        self._tile.store(memories, [[held[var] for var in public] for held in self._held])
        if isinstance(action, SegRed):
            self._reduce(operation, action, [element.values for element in elements])

    def _evaluate(
        self, operation: Operation, staged: Mapping[Var, Place], padding: Values
    ) -> list[Element]:
        k, tile, code = self._k, self._tile, self._code
        slots = [Slot(k, operation.op, padding) for _ in self._held]
        with self._attempt():
            for item, slot in enumerate(slots):
                with k.when(tile.count > item):
                    number = self._numbers[item + 1]
                    row = tile.first_row + (number - 1).cast(Prim.I64)
                    values = k.load_all([place.memory for place in staged.values()], number)
                    code.bind([operation.op.space.row, *staged], [row, *values])
                    code.cells = {var: Cell(value) for var, value in self._held[item].items()}
                    slot.set(operation.element(tile.position + item))
        code.cells = {}
        return [slot.get() for slot in slots]

    def _reduce(self, operation: Operation, action: SegRed, values: Sequence[Values]) -> None:
        """A head, or the end of the tile, comes after the total of the row before it."""
        k = self._k
        monoid = safe_combiner(k, operation, action.monoid, self._attempt)
        scanned = tile_scan(k, monoid, values, self._heads)
        ends = [*self._heads, self._thread.equals(k.threads - 1)]
        for end, number, total in zip(ends, self._numbers, scanned, strict=True):
            with k.when(end):
                k.store_all(operation.outputs, number, total)


def may_fail(chain: RowChain) -> bool:
    return any(has_checks(op.per_row + op.per_element + operator_code(op)) for op in chain.ops)
