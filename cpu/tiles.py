"""How a block on the CPU walks its share of a space.

Elements and row ends are counted together and cut into equal tiles, so empty rows and giant ones
cost what they should. Within a tile, each row is a run of whole vectors and then one masked
vector. Whatever depends only on the row stays scalar.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from dpc.flatten.segmented import Ragged, Regular, SegOp
from dpc.gpu.builder import Builder, Cell, Cells, Val
from dpc.gpu.kernel import Coordinate, Memory, Pause
from dpc.gpu.operation import Element, Operation
from dpc.lang.prims import Prim


@dataclass(frozen=True, slots=True)
class Step:
    """One vector of elements. If it is the last of its row, only the `present` lanes are real."""

    start: Val
    element: Element
    present: Val | None


class Tile:
    """The tile of the running block. Its parameters are the operation's, then the tile size."""

    def __init__(self, k: Builder, op: SegOp) -> None:
        self.k, self._op = k, op
        self.operation = Operation(k, op)
        size = k.scalar_param(Prim.I64)
        self.block = k.locate(Coordinate.BLOCK, Prim.I64)
        self.lane = k.locate(Coordinate.LANE, Prim.I64)
        rows = self.operation.row_count
        first = self.block * size
        last = (first + size).min(self.operation.total + rows)
        # The rows from `first_row` up to `open_row` end in this tile.
        self.first_row = self._rows_ended(first, k.const(0), rows)
        self.open_row = self._rows_ended(last, self.first_row, rows.min(self.first_row + size))
        self.start, self.stop = first - self.first_row, last - self.open_row

    def _rows_ended(self, items: Val, fewest: Val, most: Val) -> Val:
        """The number of row ends among the first so many items."""
        match self._op.space.rows:
            case Regular(_, width):
                return items // (self.operation.scalar(width) + 1)
            case Ragged():
                low, high = Cell(fewest), Cell(most)
                with self.k.repeat(lambda: low.get() < high.get()):
                    middle = (low.get() + high.get() + 1) >> 1
                    ended = self.operation.row_start(middle) + middle <= items
                    low.set(ended.choose(middle, low.get()))
                    high.set(ended.choose(high.get(), middle - 1))
                return low.get()
        return (items > self.operation.total).cast(Prim.I64)

    @contextmanager
    def rows(self) -> Iterator[tuple[Val, Val, Val]]:
        """Enters each row that the tile touches. Gives it, and the tile's part of its positions."""
        start = Cell(self.start)
        with self.k.count(self.first_row, (self.open_row + 1).min(self.operation.row_count)) as row:
            stop = self.operation.row_start(row + 1).min(self.stop)
            self.operation.enter_row(row)
            yield row, start.get(), stop
            start.set(stop)

    def elements(
        self, start: Val, stop: Val, visit: Callable[[Step], None], blank: Sequence[Val] = ()
    ) -> None:
        """Visits a run of elements, after saving them. Absent lanes have `blank` for values."""

        def step(at: Val, present: Val | None) -> None:
            if present is None:
                element = self.operation.element(at + self.lane)
            else:
                element = self._partial_element(at, present, blank)
            self.write(self.operation.saves, at, element.saved, present)
            visit(Step(at, element, present))

        self._vectors(start, stop, step)

    def each(self, start: Val, stop: Val, visit: Callable[[Val], None]) -> None:
        """Visits every index of a range, a vector at a time."""

        def step(at: Val, present: Val | None) -> None:
            with nullcontext() if present is None else self.k.when(present):
                visit(at + self.lane)

        self._vectors(start, stop, step)

    def _vectors(self, start: Val, stop: Val, visit: Callable[[Val, Val | None], None]) -> None:
        k = self.k
        if k.lanes == 1:
            with k.count(start, stop) as at:
                visit(at, None)
            return
        # A row that fits one vector takes no branch that its length could make unpredictable.
        cursor = Cell(start)
        with k.repeat(lambda: stop - cursor.get() > k.lanes):
            visit(cursor.get(), None)
            cursor.set(cursor.get() + k.lanes)
        visit(cursor.get(), self.lane.cast(Prim.I32) < (stop - cursor.get()).cast(Prim.I32))

    def _partial_element(self, at: Val, present: Val, blank: Sequence[Val]) -> Element:
        k, action = self.k, self._op.action
        saved = Cells([k.const(0, save.value.prim) for save in self._op.saves])
        values = Cells(
            blank or [k.const(0, value.prim) for value in (action.values if action else ())]
        )
        target = Cells([k.const(False, Prim.BOOL), k.const(0)])
        with k.when(present):
            element = self.operation.element(at + self.lane)
            saved.set(element.saved)
            values.set(element.values)
            target.set([element.keep, element.index])
        return Element(saved.get(), values.get(), *target.get())

    def write(
        self,
        memories: Sequence[Memory],
        at: Val,
        values: Sequence[Val],
        present: Val | None,
        shift: int = 0,
    ) -> None:
        """Stores a vector by position. Masked stores are slow, so it spills where it safely can.

        The positions after a row, up to the end of the tile, are written later by the same block.
        """
        k, index = self.k, at + shift + self.lane
        if present is None or not memories:
            return k.store_all(memories, index, values)
        with k.when(at + k.lanes <= self.stop):
            k.store_all(memories, index, values)
        with k.otherwise(), k.when(present):
            k.store_all(memories, index, values)


class Chain:
    """Hands values from each tile to the next, in order, so that results do not depend on timing.

    Blocks start in order, so the one that is waited for is running. One that fails stops without
    publishing, which the others see in the failure record.
    """

    def __init__(self, tile: Tile, prims: Sequence[Prim]) -> None:
        self._k, self._block = tile.k, tile.block
        self._failure = tile.k.memory_param("failure", Prim.I64, True)
        self._ready = tile.k.memory_param("ready", Prim.I64, True)
        self._values = [tile.k.memory_param("handed", prim, True) for prim in prims]

    @contextmanager
    def received(self, first: Sequence[Val]) -> Iterator[list[Val]]:
        """Waits for the values of the tile before. The first tile gets `first`."""
        k, values, is_first = self._k, Cells(first), self._block.equals(0)

        def ready() -> Val:
            return is_first | k.load(self._ready, self._block, ordered=True).equals(1)

        with k.repeat(lambda: ~ready() & k.load(self._failure, 0, ordered=True).equals(0)):
            k.emit(Pause())
        with k.when(ready()):
            with k.when(~is_first):
                values.set(k.load_all(self._values, self._block))
            yield values.get()

    def publish(self, values: Sequence[Val]) -> None:
        self._k.store_all(self._values, self._block + 1, values)
        self._k.store(self._ready, self._block + 1, 1, ordered=True)
