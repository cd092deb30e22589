"""Tiles whose elements know their rows. All that this takes stays inside the block."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce

from dpc.flatten.segmented import SegOp, SegRed, SegScan, has_checks
from dpc.gpu.block import Values, highest_lane
from dpc.gpu.builder import Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Route
from dpc.gpu.merge_path import Boundaries
from dpc.gpu.row_use import row_variables
from dpc.gpu.shape import Shape
from dpc.gpu.tiles import Slot, Tile, Tiles
from dpc.lang.prims import Prim


class _RowTiles(Tiles):
    def __init__(self, name: str, op: SegOp, shape: Shape) -> None:
        super().__init__(name, op, shape)
        self._variables = row_variables(op)
        self._checks_rows = has_checks(op.per_row)
        self._restarts = isinstance(op.action, SegRed | SegScan) and op.action.segmented

    def _run_items(
        self,
        tile: Tile,
        count: Val,
        slots: Sequence[Slot],
        heads: Values,
        enter: Callable[[int], Values],
    ) -> None:
        """`enter` gives the variables of an item's row. It runs for the first, and for heads."""
        k = self.k
        state = Cells([k.const(0, var.prim) for var in self._variables])
        with k.attempt():
            for item, slot in enumerate(slots):
                with k.when(count > item):
                    if heads:
                        with k.when(heads[item]) if item else nullcontext():
                            state.set(enter(item))
                    self.operation.code.bind(self._variables, state.get())
                    slot.set(self.operation.element(tile.position + item))

    def _regular_row(self, position: Val) -> Val:
        width = self.operation.row_start(self.k.const(1)).max(1)
        return (position.cast(Prim.U64) // width.cast(Prim.U64)).cast(Prim.I64)

    def _boundary(self, number: Val) -> Values:
        """Regular tiles are full: of elements or, if the rows are empty, of as many rows."""
        reach, operation = number * self.shape.size, self.operation
        return self._regular_row(reach).min(operation.row_count), reach.min(operation.total)


class DividedTiles(_RowTiles):
    """Each thread finds its regular rows by division and enters them itself, with no barrier."""

    def _evaluate(self, tile: Tile, slots: Sequence[Slot]) -> list[Val] | None:
        k, operation = self.k, self.operation
        width = operation.row_start(k.const(1))
        if self._checks_rows:
            with (
                k.when(width.equals(0)),
                self.each_row(tile.first_row, tile.end_row) as row,
                k.attempt(),
            ):
                operation.enter_row(row)
        rows = [self._regular_row(tile.position)]
        column = tile.position - rows[0] * width
        heads = [column.equals(0)]
        for _ in slots[1:]:
            heads.append((column + 1).equals(width))
            column = heads[-1].choose(k.const(0), column + 1)
            rows.append(rows[-1] + heads[-1].cast(Prim.I64))

        def enter(item: int) -> Values:
            operation.enter_row(rows[item])
            return operation.scalars(self._variables)

        self._run_items(tile, tile.count, slots, heads, enter)
        return heads if self._restarts else None


class StagedTiles(_RowTiles):
    """A thread enters each row of the tile, once, and tells its elements through shared memory.

    It marks the row's head, and leaves the row's variables there and at the first element of each
    warp that the row reaches into. An element finds them at the nearest such place in its warp.
    """

    def __init__(self, name: str, op: SegOp, shape: Shape) -> None:
        super().__init__(name, op, shape)
        k = self.k
        self._staged = [k.shared(var.name, var.prim, shape.size) for var in self._variables]
        self._failed = k.shared("failed", Prim.I32, 1) if self._checks_rows else None
        if self._failed:
            k.poke(self._failed, k.const(0), 0)

    def _evaluate(self, tile: Tile, slots: Sequence[Slot]) -> list[Val] | None:
        k = self.k
        heads = self._enter_rows(tile) if self._staged or self._failed or self._restarts else []
        # A row's checks may be what keeps its elements' loads in bounds.
        count = (
            k.load(self._failed, 0).equals(0).choose(tile.count, 0) if self._failed else tile.count
        )
        first = self._nearest_variables(heads) if self._staged else self.first_item

        def enter(item: int) -> Values:
            return k.load_all(self._staged, self._place(self.first_item + item if item else first))

        self._run_items(tile, count, slots, heads if self._staged else (), enter)
        return heads if self._restarts else None

    def _enter_rows(self, tile: Tile) -> list[Val]:
        """Gives the heads. The first barrier also ends the reading of the tile before."""
        k, operation, items = self.k, self.operation, self.shape.items
        marks = k.shared("heads", Prim.U16, self.shape.size)
        k.store_block(marks, self.first_item, [k.const(0, Prim.U16)] * items)
        k.barrier()
        with self.each_row(tile.first_row, (tile.end_row + 1).min(operation.row_count)) as row:
            start = operation.row_start(row)
            first = (start.max(tile.start) - tile.start).cast(Prim.I32)
            end = (operation.row_start(row + 1).min(tile.stop) - tile.start).cast(Prim.I32)
            with k.when((start >= tile.start) & (first < end)):
                k.store(marks, first, 1)
            passed = Cell(k.const(False, Prim.BOOL))
            with k.attempt():
                operation.enter_row(row)
                if self._staged:
                    self._leave_variables(first, end)
                passed.set(True)
            if self._failed:
                with k.when(~passed.get()):
                    k.poke(self._failed, k.const(0), 1)
        k.barrier()
        return [mark.differs(0) for mark in k.load_block(marks, self.first_item, items)]

    def _leave_variables(self, first: Val, end: Val) -> None:
        k, element = self.k, Cell(first)
        with k.repeat(lambda: element.get() < end):
            values = self.operation.scalars(self._variables)
            k.store_all(self._staged, self._place(element.get()), values)
            element.set((element.get() | (k.lanes * self.shape.items - 1)) + 1)

    def _nearest_variables(self, heads: Values) -> Val:
        """The element at which the variables of this thread's first item were left."""
        k = self.k
        latest = k.const(0, Prim.I32)
        for item, head in enumerate(heads):
            latest = head.choose(k.const(item, Prim.I32), latest)
        lane = k.locate(Coordinate.LANE, Prim.U32)
        earlier = k.ballot(reduce(Val.__or__, heads)) & ((k.const(1, Prim.U32) << lane) - 1)
        before = k.shuffle(Route.INDEX, self.first_item + latest, highest_lane(k, earlier | 1))
        return (heads[0] | lane.equals(0)).choose(self.first_item, before)

    def _place(self, element: Val) -> Val:
        """Item by item rather than thread by thread, so that lanes read from different banks."""
        items = self.shape.items
        return (element & (items - 1)) * self.shape.threads + (element >> items.bit_length() - 1)


class RaggedTiles(StagedTiles):
    """The next parameter holds the boundaries that the merge-path search found."""

    def __init__(self, name: str, op: SegOp, shape: Shape) -> None:
        super().__init__(name, op, shape)
        self._boundaries = Boundaries(self.operation, self.count)

    def _boundary(self, number: Val) -> Values:
        return self._boundaries.at(number)
